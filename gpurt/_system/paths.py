"""The patterns that say where a library may lie."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator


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
