"""What counts as a number in an argument."""


def is_bool(value: object) -> bool:
    """PyTorch's bools, and NumPy's before 2.3, pass for integers as Python's do."""
    dtype = getattr(value, "dtype", "")
    if kind := getattr(dtype, "kind", None):  # NumPy takes microseconds to spell a dtype
        return bool(kind == "b")
    return isinstance(value, bool) or str(dtype).endswith("bool")


def as_integer(value: object) -> int | None:
    """The value of any integer type, or None for a bool or anything else."""
    try:
        return None if is_bool(value) else int(value.__index__())  # type: ignore[attr-defined]
    except (AttributeError, TypeError):
        return None


def parse_index(text: str) -> int | None:
    """Up to nine plain digits, without the signs, spaces and other scripts that `int` accepts."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None
