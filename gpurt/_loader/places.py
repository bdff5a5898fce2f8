"""Where libraries lie: in this process, in folders, and in the linker's cache."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

WINDOWS = sys.platform == "win32"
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


def in_process(names: tuple[str, ...]) -> list[str]:
    """The copies that are loaded already, under whatever file name a wheel gave them."""
    if sys.platform == "win32":
        from ctypes import WinDLL, c_void_p

        find = WinDLL("kernel32").GetModuleHandleW
        find.restype = c_void_p
        return [name for name in names if find(name)]
    maps = _read("/proc/self/maps")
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


def search_path() -> list[str]:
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


def in_linker_cache(names: tuple[str, ...]) -> Iterator[str]:
    """Paths that `ldconfig` recorded. Every format of its cache keeps them as C strings."""
    cache = _read(LINKER_CACHE)
    for name in names:
        ending = b"/" + name.encode() + b"\0"
        at = cache.find(ending)
        while at >= 0:
            path = os.fsdecode(cache[cache.rfind(b"\0", 0, at) + 1 : at + len(ending) - 1])
            if os.path.lexists(path):
                yield path
            at = cache.find(ending, at + 1)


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


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
