"""What runs in the child process. It answers in lines on what was its standard output."""

from __future__ import annotations

import marshal
import os
import sys

from .._core.platforms import PLATFORMS
from .._report.machine import PlatformReport
from .._runtime.devices.registry import runtime_for
from .driver_report import ask_here, one_line

MARKER = b"gpurt-answer "
LAST = b" last\n"


def main(name: str, seconds: str, loaded_in_parent: str, *search_path: str) -> None:
    channel = os.dup(1)
    os.dup2(2, 1)  # whatever the driver prints is now just noise

    def send(report: PlatformReport, ending: bytes = b" so-far\n") -> None:
        fields = {**vars(report), "devices": [device.as_dict() for device in report.devices]}
        line = b"\n" + MARKER + marshal.dumps(fields).hex().encode() + ending
        while line:
            line = line[os.write(channel, line) :]

    send(PlatformReport("crashed"))
    _limit_own_life(float(seconds))
    try:
        runtime = runtime_for(PLATFORMS[name])
        _import_first(PLATFORMS[name].driver_module, loaded_in_parent)
        sys.path += search_path  # the loader looks for wheels there
        if driver := runtime.open():
            send(PlatformReport("crashed", library=one_line(driver.library_path())))
        send(ask_here(runtime), LAST)
    except Exception as error:
        send(PlatformReport("error", detail=f"gpurt failed while asking: {one_line(repr(error))}"), LAST)
    os._exit(0)  # a driver's exit handlers can hang too


def _import_first(driver_module: str, loaded_in_parent: str) -> None:
    """Import what is needed while the path holds only Python's own folders, and load the parent's copy."""
    import ctypes

    __import__(driver_module)
    if loaded_in_parent:
        try:
            ctypes.CDLL(loaded_in_parent)
        except OSError:
            pass  # the loader makes its own choice


def _limit_own_life(seconds: float) -> None:
    """Leave no core file, and no hung process if the parent is killed first."""
    if sys.platform == "win32":
        import ctypes

        ctypes.WinDLL("kernel32").SetErrorMode(0x8003)  # no dialog for a crash or a missing file
        return
    import _signal  # type: ignore[import-not-found]  # `signal` costs as much as the rest of this child
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _signal.signal(_signal.SIGALRM, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGALRM])
    _signal.alarm(int(seconds) + 2)
