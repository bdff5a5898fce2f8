"""What a vendor implements to compile text at run time."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from .._core.errors import CompileError
from .._core.properties import Properties
from .._core.record import Record
from .._core.text import printable


class Destination(Record):
    """The device that must run the code, and the driver that must load it."""

    device: Properties
    api_version: tuple[int, ...]
    library: str


class Job(Record):
    """One compilation. Its options are in the compiler's own spelling, and name no architecture."""

    name: str  # what diagnostics call the source
    source: str
    headers: Mapping[str, str]
    include_dirs: Sequence[str]
    options: Sequence[str]
    names: Sequence[str]


class Built(Record):
    image: bytes
    symbols: Sequence[str]  # one for each of the job's names
    log: str


class Rtc:
    """A platform's own compiler. This base has none, which leaves the work to the SDK's."""

    language = "cuda"
    title = "compiler"
    remedy = ""  # what to install
    variables: tuple[str, ...] = ()  # those that change its output

    def find(self, destination: Destination) -> Sequence[str]:
        """The copies that may serve, best first. Looking loads none of them."""
        return ()

    def identity(self, copy: str) -> object:
        """Whatever changes when that copy is replaced."""
        return stamp(copy)

    def include_dirs(self, copy: str) -> Sequence[str]:
        """Where that copy's own headers are."""
        return ()

    def build(self, copies: Sequence[str], destination: Destination, job: Job) -> Built:
        raise NotImplementedError


def stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return path
    return path, status.st_size, status.st_mtime_ns, status.st_ino


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def write_files(folder: str, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(to_bytes(text))


def readable(log: str) -> str:
    """A log quotes the user's text, which must not drive a terminal."""
    return "\n".join(map(printable, log.expandtabs().splitlines())).rstrip()


def failed(compiler: str, log: str, *notes: str) -> CompileError:
    log = readable(log)
    return CompileError("\n".join([f"{compiler} could not compile the source:", log, *notes]), log)
