def _unused(*arguments):
    """The made-up digits are normalised tensors already."""


Compose = Normalize = ToTensor = _unused
