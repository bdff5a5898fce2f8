"""Reads a shared library's file, without loading it."""

from collections.abc import Iterator
from pathlib import Path

from elftools.dwarf.die import DIE
from elftools.elf.elffile import ELFFile

from tests.headers import shapes


def debug_entries(library: Path, tag: str) -> Iterator[tuple[str, DIE]]:
    """The named entries of one kind in the library's first source file."""
    with library.open("rb") as file:
        unit = next(ELFFile(file).get_dwarf_info().iter_CUs())
        for entry in unit.iter_DIEs():
            if entry.tag == tag and "DW_AT_name" in entry.attributes:
                yield shapes.name_of(entry), entry


def initial_bytes(library: Path, variable: str) -> bytes:
    """What an exported variable holds before the library is loaded."""
    with library.open("rb") as file:
        elf = ELFFile(file)
        (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name(variable)
        (offset,) = elf.address_offsets(symbol["st_value"])
        file.seek(offset)
        return file.read(symbol["st_size"])


def exports(library: Path) -> set[str]:
    """The functions that a library offers to dlsym, read without loading it."""
    with library.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        return {
            s.name for s in symbols if s["st_info"]["type"] == "STT_FUNC" and s["st_shndx"] != "SHN_UNDEF"
        }
