"""Finds and opens a vendor's library, and records why each candidate failed. It starts no process."""

from __future__ import annotations

import ctypes
import os
import sys

from .._core.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

WINDOWS = sys.platform == "win32"
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
_RTLD_DI_LINKMAP = 2


class LibrarySpec(Record):
    """What to look for. `folders` explains the patterns."""

    linux_names: tuple[str, ...]
    windows_names: tuple[str, ...]
    required_symbol: str | None
    remedy: str = ""
    first_folders: tuple[str, ...] = ()  # these outrank the system's own search
    folders: tuple[str, ...] = ()
    objection: Callable[[Library], str | None] | None = None
    # Windows keeps several majors of some libraries, and only one of them may see the card.
    coexists_on_windows: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        if sys.platform == "darwin":
            return ()
        return self.windows_names if WINDOWS else self.linux_names

    @property
    def plain_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if "*" not in name)


class Library:
    """An open library. It stays loaded for the life of the process, unless `close` rejects it."""

    def __init__(self, name: str, *, only_if_loaded: bool = False) -> None:
        self._name = name
        self._blocking = ctypes.CDLL(name, os.RTLD_NOLOAD if only_if_loaded and os.name != "nt" else 0)
        self.handle: int = self._blocking._handle
        self._quick = ctypes.PyDLL(name, handle=self.handle)

    def function(self, symbol: str, *, hold_gil: bool = False) -> Any:
        """A new ctypes function, or None. Holding the GIL is faster, but only for calls that cannot block."""
        try:
            return (self._quick if hold_gil else self._blocking)[symbol]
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
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(self.handle))


class Search:
    """One pass over the candidates for a library. With `variable` set, its value is the only one."""

    def __init__(self, spec: LibrarySpec, variable: str = "") -> None:
        self.spec = spec
        self.failures: dict[str, str] = {}
        self.variable = variable
        self.override = os.environ.get(variable, "")

    def libraries(self) -> Iterator[Library]:
        """The usable libraries, best first. Each is loaded only when it is asked for."""
        handles = set()
        for library in self._attempts():
            if library and library.handle not in handles:
                handles.add(library.handle)
                yield library
                if not (self.spec.coexists_on_windows and WINDOWS):
                    return

    def _attempts(self) -> Iterator[Library | None]:
        if self.override:
            yield self._open(self.override)
        if self.override or not self.spec.names:
            return
        plain_names = self.spec.plain_names
        for name in in_process(plain_names):
            yield self._open(name, only_if_loaded=True)
        yield from map(self._open, early_files(self.spec))
        # The system's search would run into the files that failed already, and a cut-off one crashes it.
        failed = {os.path.basename(path) for path in self.failures}
        yield from (self._open(name) for name in plain_names if name not in failed)
        from .fallbacks import late_files

        yield from map(self._open, late_files(self.spec))

    def _open(self, name: str, *, only_if_loaded: bool = False) -> Library | None:
        is_path = os.path.basename(name) != name
        if is_path:
            name = os.path.abspath(name)
        if name in self.failures:
            return None
        if is_path and not only_if_loaded and (reason := damage(name)):
            self.failures[name] = reason
            return None
        try:
            library = Library(name, only_if_loaded=only_if_loaded)
        except (OSError, UnicodeError) as error:
            if not only_if_loaded and (is_path or self.override or not _is_absent(name, str(error))):
                self.failures[name] = f"it was found but would not load: {error}" if is_path else str(error)
            return None
        if reason := self._objection(library):
            self.failures[library.path] = reason
            library.close()
            return None
        return library

    def _objection(self, library: Library) -> str | None:
        if self.spec.required_symbol and not library.function(self.spec.required_symbol):
            return f"it is some other library: it lacks {self.spec.required_symbol}"
        return self.spec.objection(library) if self.spec.objection else None


def open_optional(*specs: LibrarySpec) -> Library | None:
    """The first usable library of a kind that gpurt can do without."""
    return next((library for spec in specs for library in Search(spec).libraries()), None)


def early_files(spec: LibrarySpec) -> Iterator[str]:
    return files([*folders(spec.first_folders), *_search_path()], spec.names)


def _is_absent(name: str, complaint: str) -> bool:
    """Whether the system found no file of that name. A missing dependency is told by its own name."""
    return complaint.startswith(
        (f"{name}: cannot open", f"Error loading shared library {name}:", f"Could not find module '{name}'")
    )


def in_process(names: tuple[str, ...]) -> list[str]:
    """The copies that are loaded already, under whatever file name a wheel gave them."""
    if sys.platform == "win32":
        from ctypes import WinDLL, c_void_p

        find = WinDLL("kernel32").GetModuleHandleW
        find.restype = c_void_p
        return [name for name in names if find(name)]
    maps = read("/proc/self/maps")
    if not maps:
        return list(names)
    stem = b"/" + names[0].partition(".so")[0].encode()
    if stem not in maps:
        return []
    paths = (line.split(None, 5)[5] for line in maps.split(b"\n") if stem in line)
    copies = [
        path
        for path in dict.fromkeys(paths)
        if path.startswith((stem + b".so", stem + b"-"), path.rfind(b"/"))
    ]
    # An upgrade may have deleted the file since. Its soname still finds it.
    return [*map(os.fsdecode, copies), *names] if copies else []


def _search_path() -> list[str]:
    """The user's own folders, but never the current one, which an empty entry would mean."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    return [os.path.abspath(folder) for folder in folders if folder and not WINDOWS]


def folders(patterns: Iterable[str]) -> Iterator[str]:
    """Expand `$SITE` (the import path), `$PREFIX` or another variable at the start, and one `*`."""
    for pattern in patterns:
        if not pattern.startswith("$"):
            yield from _matches("", pattern)
            continue
        variable, _, rest = pattern[1:].partition("/")
        special = {"SITE": sys.path, "PREFIX": [sys.prefix]}
        for root in special.get(variable) or [os.environ.get(variable, "")]:
            if isinstance(root, str) and os.path.isabs(root):
                yield from _matches(root, rest)


def files(searched: Iterable[str], names: tuple[str, ...]) -> Iterator[str]:
    """The files of those names, folder by folder. Dangling links count, so that they can be reported."""
    for folder in searched:
        if os.path.isdir(folder):
            for name in names:
                yield from filter(os.path.lexists, _matches(folder, name))


def _matches(root: str, pattern: str) -> list[str]:
    """The paths that fit a pattern with at most one `*`, the highest version first."""
    before, star, after = pattern.partition("*")
    if not star:
        return [os.path.join(root, pattern)]
    parent, start = os.path.split(os.path.join(root, before))
    try:
        entries = [entry for entry in os.listdir(parent) if entry.startswith(start)]
    except OSError:
        return []
    entries.sort(key=_numbers, reverse=True)
    return [os.path.join(parent, entry) + after for entry in entries]


def _numbers(name: str) -> list[int]:
    return [int(part) for part in "".join(char if char in "0123456789" else " " for char in name).split()]


def read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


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
