"""The operating system, with no vendor in it. `native` is this system's version of the same functions."""

import sys

if sys.platform == "win32":
    from . import windows as native
else:
    from . import posix as native

WINDOWS = sys.platform == "win32"

__all__ = ["WINDOWS", "native"]
