"""Opening one shared library, or saying why it cannot be used."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
_RTLD_DI_LINKMAP = 2


class Library:
    """An open library. It stays loaded for the life of the process, unless `close` rejects it."""

    def __init__(self, name: str, *, only_if_loaded: bool = False) -> None:
        self._name = name
        mode = getattr(os, "RTLD_NOLOAD", 0) if only_if_loaded else ctypes.DEFAULT_MODE
        self._releasing_gil = ctypes.CDLL(name, mode=mode)
        self.handle = self._releasing_gil._handle
        self._holding_gil = ctypes.PyDLL(name, handle=self.handle)

    def function(self, symbol: str, *, hold_gil: bool = False) -> Any:
        """A new ctypes function, or None. Holding the GIL is faster, but only for calls that cannot block."""
        try:
            return (self._holding_gil if hold_gil else self._releasing_gil)[symbol]
        except AttributeError:
            return None

    @property
    def path(self) -> str:
        """The file that the system's loader chose."""
        if os.path.isabs(self._name):
            return self._name
        handle = ctypes.c_void_p(self.handle)
        if sys.platform == "win32":
            text = ctypes.create_unicode_buffer(32768)
            ctypes.WinDLL("kernel32").GetModuleFileNameW(handle, text, len(text))
            return text.value or self._name
        link_map = ctypes.POINTER(ctypes.c_char_p)()  # its second word is the path
        dlinfo = getattr(ctypes.CDLL(None), "dlinfo", None)
        if dlinfo is None or dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(link_map)):
            return self._name
        return os.fsdecode(link_map[1])

    def close(self) -> None:
        """Unload it: a stub left loaded would answer every later open of the real library's name."""
        if sys.platform == "win32":
            _ctypes.FreeLibrary(self.handle)
        else:
            _ctypes.dlclose(self.handle)


def damage(path: str) -> str | None:
    """What is wrong with a library's file. The system's loader would say little, or crash on it."""
    if not os.path.isfile(path):
        if os.path.exists(path):
            return "it is not a file"
        return "it is a dangling link" if os.path.islink(path) else "there is no such file"
    try:
        with open(path, "rb", buffering=0) as file:
            head, size = file.read(4096), os.fstat(file.fileno()).st_size
    except OSError as error:
        return f"it cannot be read ({error.strerror})"
    if not size:
        return "the file is empty, as placeholders in container images are"
    return _elf_damage(head, size) if head.startswith(b"\x7fELF") and sys.maxsize > 1 << 32 else None


def _elf_damage(head: bytes, size: int) -> str | None:
    def number(offset: int, width: int) -> int:
        return int.from_bytes(head[offset : offset + width], sys.byteorder)

    cut_off = "the file is cut off"
    if number(4, 1) == 1:
        return "it is built for the wrong architecture (32-bit)"
    if size < 64:
        return cut_off
    if sys.platform != "win32" and number(18, 2) != _ELF_MACHINES.get(os.uname().machine, number(18, 2)):
        return "it is built for the wrong architecture (another processor)"
    table, entry_size, count = number(32, 8), number(54, 2), number(56, 2)
    segments = (table + position * entry_size for position in range(count))
    return cut_off if any(number(at + 8, 8) + number(at + 32, 8) > size for at in segments) else None
