"""The few ctypes names that the first query needs, built straight on `_ctypes`, the C half of ctypes.

Importing the Python half would take longer than gpurt's whole search for a driver. These types are not
ctypes' own, so a pointer type from here takes only values from here.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p, create_string_buffer
    from typing import Any

    BlockingFunction: Any
    QuickFunction: Any
else:
    from _ctypes import FUNCFLAG_CDECL, FUNCFLAG_PYTHONAPI, CFuncPtr, _Pointer, _SimpleCData, byref

    def _simple(name, code):
        return type(name, (_SimpleCData,), {"_type_": code})

    c_char = _simple("c_char", "c")
    c_char_p = _simple("c_char_p", "z")
    c_int = _simple("c_int", "i")
    c_size_t = _simple("c_size_t", "Q" if sys.maxsize > 1 << 32 else "I")
    c_uint = _simple("c_uint", "I")
    c_void_p = _simple("c_void_p", "P")
    _pointers = {}

    def POINTER(target):
        return _pointers.get(target) or _pointers.setdefault(
            target, type("Pointer", (_Pointer,), {"_type_": target})
        )

    def create_string_buffer(size):
        return (c_char * size)()

    class BlockingFunction(CFuncPtr):
        """It releases the GIL, as those of a `ctypes.CDLL` do."""

        _flags_, _restype_ = FUNCFLAG_CDECL, c_int

    class QuickFunction(CFuncPtr):
        """It holds the GIL, as those of a `ctypes.PyDLL` do."""

        _flags_, _restype_ = FUNCFLAG_CDECL | FUNCFLAG_PYTHONAPI, c_int


if sys.platform == "win32":
    from _ctypes import FreeLibrary as close_library
    from ctypes import CDLL

    def open_library(name: str, only_if_loaded: bool) -> int:
        return CDLL(name)._handle  # it knows which folders Windows may safely search

else:
    from _ctypes import dlclose as close_library
    from _ctypes import dlopen

    def open_library(name: str, only_if_loaded: bool) -> int:
        return dlopen(name, os.RTLD_NOLOAD if only_if_loaded else os.RTLD_LOCAL)


__all__ = [
    "POINTER",
    "BlockingFunction",
    "QuickFunction",
    "byref",
    "c_char_p",
    "c_int",
    "c_size_t",
    "c_uint",
    "c_void_p",
    "close_library",
    "create_string_buffer",
    "open_library",
]
