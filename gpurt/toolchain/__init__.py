"""Build one CUDA source with nvcc, hipcc or mcc."""

import typing as _typing

from ._compiler import arch_flags, find_compiler, parse_version
from ._flags import translate_flags
from ._image import compile_image
from ._source import translate_source

__all__ = [
    "BuildExtension",
    "Extension",
    "arch_flags",
    "compile_image",
    "find_compiler",
    "parse_version",
    "translate_flags",
    "translate_source",
]

if _typing.TYPE_CHECKING:
    from ._extension import BuildExtension, Extension
else:

    def __getattr__(name):
        if name not in ("BuildExtension", "Extension"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from . import _extension
        except ModuleNotFoundError as error:
            raise ImportError(f"{name} needs setuptools ({error}): pip install setuptools") from error
        return getattr(_extension, name)

    def __dir__():
        return sorted({*globals(), *__all__})
