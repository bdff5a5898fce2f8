"""Python objects as C sees them: handles, addresses of buffers, and values of kernel arguments."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_char, c_int, c_void_p, py_object
from typing import Any

# Prototypes of our own, since other libraries share and may alter those of `ctypes.pythonapi`.
_get_buffer = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p, c_int)(("PyObject_GetBuffer", ctypes.pythonapi))
_release_buffer = ctypes.PYFUNCTYPE(None, c_void_p)(("PyBuffer_Release", ctypes.pythonapi))
_PyBuffer = c_void_p * 16  # roomy; the first word is the address
_AnyLength = c_char * (sys.maxsize // 2)  # one type for all sizes, since making a type is slow

VALUE_TYPES = (ctypes._SimpleCData, ctypes.Structure, ctypes.Union, ctypes.Array, ctypes._Pointer)
pointer_value = c_void_p
size_of = ctypes.sizeof
fill = ctypes.memset


def created(call: Callable[..., object], *leading: Any) -> int:
    """The handle that `call` writes through its last argument."""
    handle = c_void_p()
    call(*leading, handle)
    return handle.value or 0


def made(call: Any, *trailing: Any, kind: Any = c_void_p) -> int:
    """The handle that `call` writes through its first argument."""
    handle = kind()
    call(handle, *trailing)
    return handle.value or 0


def address_of(view: memoryview) -> int:
    """Where a contiguous view's bytes lie. ctypes alone would have to copy a read-only one."""
    buffer = _PyBuffer()
    _get_buffer(view, buffer, 0)
    address = buffer[0] or 0
    _release_buffer(buffer)
    return address


def bytes_value(view: memoryview) -> Any:
    return (c_char * view.nbytes).from_buffer_copy(view)


def exposed(address: int, nbytes: int, keeper: object) -> memoryview:
    """A writable view of raw host memory, which holds `keeper` for as long as anything holds it."""
    if not nbytes:
        return memoryview(bytearray())
    array: Any = _AnyLength.from_address(address)
    array.keeper = keeper
    return memoryview(array).cast("B")[:nbytes]
