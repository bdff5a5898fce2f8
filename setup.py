"""Adds the optional compiled module to what pyproject.toml describes. A failure to compile is no error."""

import os
import sys
import sysconfig
from binascii import crc32
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = "gpurt/_speedups.c"


def is_wanted():
    return (
        os.environ.get("GPURT_PURE", "").strip() in ("", "0")
        and sys.implementation.name == "cpython"
        and sys.version_info >= (3, 11)
        and not sysconfig.get_config_var("Py_GIL_DISABLED")
        and sys.maxsize > 2**32
    )


class BuildSmall(build_ext):
    def build_extension(self, extension):
        if self.compiler.compiler_type == "unix" and not self.debug:
            # Python's own flags ask for debug information, which would be most of the file.
            extension.extra_compile_args = ["-O2", "-g0", *["-fno-plt"] * (sys.platform == "linux")]
            extension.extra_link_args = ["-s"] * (sys.platform == "linux")
        # If this build fails, an older one must not be shipped in its place.
        Path(self.get_ext_fullpath(extension.name)).unlink(missing_ok=True)
        super().build_extension(extension)


speedups = Extension(
    "gpurt._speedups",
    [SOURCE],
    define_macros=[("SOURCE_CHECKSUM", str(crc32(Path(SOURCE).read_bytes())))],
    py_limited_api=True,
    optional=True,
)

setup(
    ext_modules=[speedups] if is_wanted() else [],
    cmdclass={"build_ext": BuildSmall},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if is_wanted() else {},
)
