"""`gpurt.torch.redirect()`, as one import."""

from ._redirect import redirect as _redirect

_redirect()
