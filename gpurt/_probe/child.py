"""Asking drivers in child processes, side by side and under one deadline."""

from __future__ import annotations

import marshal
import os
import select
import signal
import subprocess
import sys
import time

import gpurt

from .._core.properties import Properties
from .._core.text import printable
from .._report.machine import PlatformReport
from .child_main import LAST, MARKER
from .libraries import loaded_copy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._core.platforms import Platform

    # A platform, and the whole environment in which to ask it.
    Question = tuple[Platform, dict[str, str]]

# `-c` puts the current folder first on the path. gpurt's own folder goes last and only for one import, so
# that nothing beside the package can stand in for a standard module.
_BOOTSTRAP = """\
import sys
sys.path[:] = [*filter(None, sys.path), sys.argv[1]]
import gpurt
del sys.path[-1]
from gpurt._probe.child_main import main
main(*sys.argv[2:])
"""
# These would bring in foreign modules, or change how the child starts and ends.
_DROPPED = ("PYTHONPATH", "PYTHONINSPECT", "PYTHONVERBOSE", "PYTHONWARNINGS", "PYTHONPROFILEIMPORTTIME")
_MAX_ANSWER = 1 << 22
_MAX_NOISE = 1 << 12
# How often to look for a child that has died while a process of its own holds its pipes open.
_POLL_SECONDS = 0.02
_MAX_REAP_SECONDS = 2.0
# Children stuck in a kernel driver, which no signal ends. A later probe collects those that came free.
_unreaped: list[subprocess.Popen[bytes]] = []


def find_interpreter() -> str | None:
    """A Python like this one. In a frozen or embedding program, `sys.executable` is that program."""
    if getattr(sys, "frozen", False) or not sys.executable:
        return None
    if (
        os.path.basename(os.path.realpath(sys.executable))
        .lower()
        .startswith(("python", "pypy", "platform-python"))
    ):
        return sys.executable
    name = "python.exe" if sys.platform == "win32" else "bin/python{}.{}".format(*sys.version_info)
    path = os.path.join(sys.base_exec_prefix, name)
    return path if os.path.isfile(path) else None


def ask(questions: Sequence[Question], seconds: float) -> list[PlatformReport]:
    """Each driver's answer, within `seconds` in all."""
    margin = min(0.25, seconds / 5)  # most of it for the killed to die, the rest for the caller to finish
    patience = time.monotonic() + seconds - margin
    deadline = patience + margin * 0.7
    children: list[_Child] = []
    try:
        for platform, environ in questions:
            children.append(_Child(platform, environ, seconds))
        while waiting := [child for child in children if child.is_busy()]:
            left = patience - time.monotonic()
            if left <= 0:
                break
            _wait_for_output([pipe for child in waiting for pipe in child.pipes], min(left, _POLL_SECONDS))
        return [child.report(seconds) for child in children]
    finally:
        for child in children:
            child.kill()
        _reap(min(deadline, time.monotonic() + _MAX_REAP_SECONDS), children)


def _reap(deadline: float, children: list[_Child]) -> None:
    dying = [child.process for child in children if child.process]
    pause = 0.0002
    while (dying := [process for process in dying if process.poll() is None]) and time.monotonic() < deadline:
        time.sleep(max(0, min(pause, deadline - time.monotonic())))
        pause = min(pause * 1.5, _POLL_SECONDS)
    _unreaped[:] = [process for process in _unreaped if process.poll() is None] + dying


class _Child:
    def __init__(self, platform: Platform, environ: dict[str, str], seconds: float) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.pipes: list[int] = []  # those still open
        self._answer = self._noise = b""
        self._not_started = "there is no Python interpreter to ask the driver in"
        interpreter = find_interpreter()
        if interpreter is None:
            return
        home = os.path.dirname(os.path.dirname(os.path.abspath(gpurt.__file__)))
        search_path = [entry for entry in sys.path if isinstance(entry, str) and os.path.isabs(entry)]
        arguments = [home, platform.name, str(seconds), loaded_copy(platform) or "", *search_path]
        try:
            self.process = subprocess.Popen(
                [interpreter, "-S", "-c", _BOOTSTRAP, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={name: value for name, value in environ.items() if name not in _DROPPED},
                start_new_session=True,  # so that what the driver starts can be ended with it
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except (OSError, ValueError, RuntimeError) as error:
            self._not_started = (
                f"no child process could be started to ask the driver: {printable(str(error))}"
            )
            return
        self._streams = [stream for stream in (self.process.stdout, self.process.stderr) if stream]
        self.pipes = [stream.fileno() for stream in self._streams]

    def is_busy(self) -> bool:
        """Take in what the child has written, and say whether more is to come."""
        if self.process is None:
            return False
        exited = self.process.poll() is not None
        for pipe in list(self.pipes):
            chunk = _read_ready(pipe)
            if chunk == b"":
                self.pipes.remove(pipe)
            elif chunk and pipe == self._streams[0].fileno():
                self._answer = (self._answer + chunk)[-_MAX_ANSWER:]
            elif chunk:
                self._noise = (self._noise + chunk)[-_MAX_NOISE:]
        return not exited and not self._answer.endswith(LAST)

    def report(self, seconds: float) -> PlatformReport:
        if self.process is None:
            return PlatformReport("skipped", detail=self._not_started)
        latest = _latest_answer(self._answer)
        if latest and latest.status != "crashed":
            return latest
        code = self.process.poll()
        if code is None:
            status, detail = "timeout", f"the driver did not answer within {seconds:.3g} s"
        elif latest is None:
            status, detail = "skipped", f"the child interpreter {_ending(code)} before it could run gpurt"
        else:
            status, detail = "crashed", f"the process that asked the driver {_ending(code)}"
        last_words = " ".join(self._noise.decode(errors="replace").split())[-300:]
        if last_words:
            detail += f"; it last printed: {printable(last_words)}"
        return PlatformReport(status, library=latest.library if latest else None, detail=detail)

    def kill(self) -> None:
        if self.process is None:
            return
        try:
            if sys.platform == "win32":
                self.process.kill()
            else:
                os.killpg(self.process.pid, signal.SIGKILL)
        except OSError:
            pass  # they have all gone
        for stream in self._streams:
            stream.close()


def _latest_answer(output: bytes) -> PlatformReport | None:
    """The last whole line of `child_main`'s. A launcher script may have printed others."""
    for line in reversed(output.split(b"\n")[:-1]):
        try:
            fields = marshal.loads(bytes.fromhex(line.partition(MARKER)[2].partition(b" ")[0].decode()))
            return PlatformReport(
                **{**fields, "devices": tuple(Properties(**row) for row in fields["devices"])}
            )
        except (ValueError, EOFError, TypeError, KeyError):
            continue
    return None


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code if code < 256 else hex(code)}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


if sys.platform == "win32":
    import _winapi
    import msvcrt

    def _wait_for_output(pipes: list[int], seconds: float) -> None:
        time.sleep(seconds)  # Windows cannot wait on anonymous pipes

    def _read_ready(pipe: int) -> bytes | None:
        try:
            size = _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0]
        except OSError:
            return b""
        return os.read(pipe, size) if size else None

else:

    def _wait_for_output(pipes: list[int], seconds: float) -> bool:
        poller = select.poll()  # unlike `select`, it takes descriptors past 1023
        for pipe in pipes:
            poller.register(pipe, select.POLLIN)
        return bool(poller.poll(seconds * 1000))

    def _read_ready(pipe: int) -> bytes | None:
        """What is waiting in the pipe: empty at its end, None if nothing yet."""
        return os.read(pipe, 1 << 20) if _wait_for_output([pipe], 0) else None
