"""Reading a module's image, and refusing one that is cut off.

CUDA and HIP are given an image with no length, and believe the offsets inside it.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator

_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_BUNDLE = b"CCOB"
_ELF = b"\x7fELF"
_FATBIN = b"\x50\xed\x55\xba"
_FATBIN_WRAPPER = b"\xb1\x43\x62\x46"
_NOBITS_SECTION = 8
_FIRST_VENDOR_SECTION = 0x70000000  # some of NVIDIA's take no room in the file either


def read_image(image: object) -> bytes:
    if isinstance(image, str) and "\n" in image:
        raise ValueError("text names a file: to load PTX source, pass it as bytes, with .encode()")
    if isinstance(image, str | os.PathLike):
        with open(image, "rb") as file:
            data = file.read()
    else:
        try:
            data = image if type(image) is bytes else memoryview(image).tobytes()  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(f"an image is bytes or a file's path, not {type(image).__name__}") from None
    if len(data) < 8:
        raise ValueError(f"the image has {len(data)} bytes, too few to hold a module: build it again")
    if data.startswith(_FATBIN_WRAPPER):
        raise ValueError("the image is a fatbin's wrapper, which holds an address: pass the fatbin itself")
    try:
        is_whole = all(end <= len(data) for end in _ends(memoryview(data)))
    except (struct.error, OverflowError):
        is_whole = False
    if not is_whole:
        raise ValueError(
            f"the image is cut off or corrupt: it refers past its {len(data):,} bytes. Build it again."
        )
    return data


def _ends(data: memoryview) -> Iterator[int]:
    """Where each part that the image's headers describe would end."""
    if data[:4] == _ELF:
        yield from _elf_ends(data)
    elif data[:4] == _FATBIN:
        yield sum(struct.unpack_from("<HQ", data, 6))
    elif data[:4] == _COMPRESSED_BUNDLE:  # its first version has no total size
        version = struct.unpack_from("<H", data, 4)[0]
        yield struct.unpack_from("<I" if version == 2 else "<Q", data, 8)[0] if version > 1 else 20
    elif data[: len(_BUNDLE)] == _BUNDLE:
        position = len(_BUNDLE) + 8
        for _ in range(struct.unpack_from("<Q", data, len(_BUNDLE))[0]):
            offset, size, name_length = struct.unpack_from("<3Q", data, position)
            position += 24 + name_length
            yield max(position, offset + size)
            if data[offset : offset + size][:4] == _ELF:
                yield from (offset + end for end in _elf_ends(data[offset : offset + size]))


def _elf_ends(data: memoryview) -> Iterator[int]:
    segments, sections, segment_size, segment_count, section_size, section_count = struct.unpack_from(
        "<QQ6x4H2x", data, 32
    )
    yield segments + segment_size * segment_count
    yield sections + section_size * section_count
    for number in range(section_count):
        kind, offset, size = struct.unpack_from("<4xI16xQQ", data, sections + number * section_size)
        if kind != _NOBITS_SECTION and kind < _FIRST_VENDOR_SECTION:
            yield offset + size
