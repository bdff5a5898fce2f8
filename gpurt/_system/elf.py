"""What is wrong with a library's file, told without loading it."""

import os
import sys

from . import native

_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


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
    if number(18, 2) != _ELF_MACHINES.get(native.cpu_name(), number(18, 2)):
        return "it is built for the wrong architecture (another processor)"
    table, entry_size, count = number(32, 8), number(54, 2), number(56, 2)
    segments = (table + position * entry_size for position in range(count))
    return cut_off if any(number(at + 8, 8) + number(at + 32, 8) > size for at in segments) else None
