"""Finds and opens a vendor's library, and records why each candidate failed. It starts no process."""

from __future__ import annotations

import os
import sys

from gpurt._loader import places
from gpurt._loader.library import Library, damage
from gpurt._record import Record
from gpurt._text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator


class LibrarySpec(Record):
    """What to look for. `places.folders` explains the patterns."""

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
        return self.windows_names if places.WINDOWS else self.linux_names


class Search:
    """One pass over the candidates for a library. With `variable` set, its value is the only one."""

    def __init__(self, spec: LibrarySpec, variable: str = "") -> None:
        self.spec = spec
        self.failures: dict[str, str] = {}
        self._variable = variable
        self._override = os.environ.get(variable, "")

    def libraries(self) -> Iterator[Library]:
        """The usable libraries, best first. Each is loaded only when it is asked for."""
        handles = set()
        for library in self._attempts():
            if library and library.handle not in handles:
                handles.add(library.handle)
                yield library
                if not (self.spec.coexists_on_windows and places.WINDOWS):
                    return

    def _attempts(self) -> Iterator[Library | None]:
        if self._override:
            yield self._open(self._override)
        if self._override or not self.spec.names:
            return
        plain_names = tuple(name for name in self.spec.names if "*" not in name)
        for name in places.in_process(plain_names):
            yield self._open(name, only_if_loaded=True)
        yield from map(self._open, _early_files(self.spec))
        # The system's search would run into the files that failed already, and a cut-off one crashes it.
        failed = {os.path.basename(path) for path in self.failures}
        yield from (self._open(name) for name in plain_names if name not in failed)
        yield from map(self._open, _late_files(self.spec))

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
            if not only_if_loaded and (is_path or self._override or not _is_absent(name, str(error))):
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

    def explain(self) -> str:
        """Why there is no usable library, and what to do."""
        tried = "; ".join(f"{name}: {reason}" for name, reason in self.failures.items())
        if self._override:
            return printable(f"cannot use {tried}. Correct or unset {self._variable}, which names it.")
        if not self.spec.names:
            return "this vendor has no driver for this operating system."
        cause = (
            f"cannot use {tried}" if tried else f"no library was found (tried {', '.join(self.spec.names)})"
        )
        return printable(f"{cause}. {self.spec.remedy}, or set {self._variable} to the library's path.")


def files_on_disk(spec: LibrarySpec, variable: str = "") -> list[str]:
    """The files that a search could try, with none of them loaded."""
    if override := os.environ.get(variable):
        return [override]
    return list(dict.fromkeys([*_early_files(spec), *_late_files(spec)]))


def open_optional(*specs: LibrarySpec) -> Library | None:
    """The first usable library of a kind that gpurt can do without."""
    return next((library for spec in specs for library in Search(spec).libraries()), None)


def _early_files(spec: LibrarySpec) -> Iterator[str]:
    return places.files([*places.folders(spec.first_folders), *places.search_path()], spec.names)


def _late_files(spec: LibrarySpec) -> Iterator[str]:
    yield from places.in_linker_cache(spec.names)
    yield from places.files(places.folders(spec.folders + places.SYSTEM_FOLDERS), spec.names)


def _is_absent(name: str, complaint: str) -> bool:
    """Whether the system found no file of that name. A missing dependency is told by its own name."""
    return complaint.startswith(
        (f"{name}: cannot open", f"Error loading shared library {name}:", f"Could not find module '{name}'")
    )
