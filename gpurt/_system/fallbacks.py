"""Where to look when the system's own search finds nothing, and what to say when nothing is there."""

from __future__ import annotations

import os

from .._core.text import printable
from .loader import WINDOWS, LibrarySpec, Search, early_files, files, folders, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

LINKER_CACHE = "/etc/ld.so.cache"
SYSTEM_FOLDERS = (
    ("$SystemRoot/System32", "$PREFIX/Library/bin")
    if WINDOWS
    else (
        "$PREFIX/lib",
        "/usr/lib/x86_64-linux-gnu",
        "/usr/lib/aarch64-linux-gnu",
        "/usr/lib64",
        "/usr/lib",
        "/usr/local/lib",
        "/run/opengl-driver/lib",  # NixOS
    )
)


def late_files(spec: LibrarySpec) -> Iterator[str]:
    yield from _in_linker_cache(spec.names)
    yield from files(folders(spec.folders + SYSTEM_FOLDERS), spec.names)


def _in_linker_cache(names: tuple[str, ...]) -> Iterator[str]:
    """Paths that `ldconfig` recorded. Every format of its cache keeps them as C strings."""
    cache = read(LINKER_CACHE)
    for name in names:
        ending = b"/" + name.encode() + b"\0"
        at = cache.find(ending)
        while at >= 0:
            path = os.fsdecode(cache[cache.rfind(b"\0", 0, at) + 1 : at + len(ending) - 1])
            if os.path.lexists(path):
                yield path
            at = cache.find(ending, at + 1)


def files_on_disk(spec: LibrarySpec, variable: str = "") -> list[str]:
    """The files that a search could try, with none of them loaded."""
    if override := os.environ.get(variable):
        return [override]
    return list(dict.fromkeys([*early_files(spec), *late_files(spec)]))


def explain(search: Search) -> str:
    """Why there is no usable library, and what to do."""
    tried = "; ".join(f"{name}: {reason}" for name, reason in search.failures.items())
    if search.override:
        return printable(f"cannot use {tried}. Correct or unset {search.variable}, which names it.")
    if not search.spec.names:
        return "this vendor has no driver for this operating system."
    cause = f"cannot use {tried}" if tried else f"no library was found (tried {', '.join(search.spec.names)})"
    return printable(f"{cause}. {search.spec.remedy}, or set {search.variable} to the library's path.")
