"""The two names that need setuptools, which is imported only for them."""

from .._core.lazy import importing

NAMES = ("BuildExtension", "Extension")


def find(name: str) -> object:
    if name not in NAMES:
        raise AttributeError(f"module {__package__!r} has no attribute {name!r}")
    try:
        with importing:
            from . import _extension
    except ModuleNotFoundError as error:
        raise ImportError(f"{name} needs setuptools ({error}): pip install setuptools") from error
    return getattr(_extension, name)
