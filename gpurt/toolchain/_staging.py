"""Translated copies of a user's files, and plain names for awkward paths."""

import codecs
import hashlib
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from .._system import WINDOWS
from . import _source


def is_awkward(path: str) -> bool:
    """Whether the shell inside nvcc and hipcc, or nvcc's list syntax, would misread the path."""
    return bool(re.search(r"[^\w./+-]", path)) and not WINDOWS


def plain_name(path: str) -> str:
    """A file name that is safe anywhere, and differs for each path."""
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:10]
    return f"{digest}-{re.sub(r'[^A-Za-z0-9_.]', '_', os.path.basename(path))[-100:]}"


def write_if_changed(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


class Stage:
    """One flat folder of copies. Each includes the other copies, and names its original for diagnostics."""

    def __init__(self, folder: Path, platform: str, include_dirs: Sequence[str]) -> None:
        self.folder = folder
        self.platform = platform
        self.include_dirs = include_dirs
        self.untranslated: dict[str, tuple[_source.Untranslated, ...]] = {}
        self._names: dict[str, str] = {}
        self._waiting: list[str] = []

    def add(self, path: str) -> str:
        """Copies a file and the local headers that it includes. Gives the copy's name."""
        name = self._name(path)
        while self._waiting:
            self._copy(self._waiting.pop())
        return name

    def find(self, header: str, beside: str | None) -> str | None:
        folders = self.include_dirs if beside is None else (beside, *self.include_dirs)
        return next(filter(os.path.isfile, (os.path.join(folder, header) for folder in folders)), None)

    def _name(self, path: str) -> str:
        real = os.path.realpath(path)  # one copy for all of a header's names keeps #pragma once working
        if real not in self._names:
            self._names[real] = plain_name(real)
            self._waiting.append(path)
        return self._names[real]

    def _local_header(self, beside: str, header: str, quoted: bool) -> str | None:
        path = self.find(header, beside if quoted else None)
        return path and self._name(path)

    def _copy(self, path: str) -> None:
        original = Path(path).read_bytes()
        body = original.removeprefix(codecs.BOM_UTF8)
        result = _source.translate(body, self.platform, partial(self._local_header, os.path.dirname(path)))
        self.untranslated[path] = result.untranslated
        literal = re.sub(
            rb'["\\\x00-\x1f]', lambda byte: b"\\%03o" % byte[0][0], os.fsencode(os.path.abspath(path))
        )
        mark = original[: len(original) - len(body)] + b'#line 1 "' + literal + b'"\n'
        write_if_changed(self.folder / self._name(path), mark + result.text)
