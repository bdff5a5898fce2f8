"""Starting a driver in this process and writing down what it says."""

from __future__ import annotations

from .._core.errors import Error
from .._core.text import printable
from .._report.records import PlatformReport, failed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._runtime.devices.runtime import Runtime


def one_line(text: object) -> str:
    return printable(" ".join(line.strip() for line in str(text).splitlines()))


def ask_here(runtime: Runtime) -> PlatformReport:
    """The driver is started, unless that has been tried already."""
    if runtime.open() is None:
        return failed("no-library", runtime.no_library())
    try:
        devices = tuple(runtime.properties(index) for index in range(runtime.start()))
        report = PlatformReport("ok", devices=devices, _failure=runtime.driver.shortcoming())
    except Error as error:
        failure = error._as_failure()
        report = failed("error", failure._replace(cause=one_line(failure.cause)))
    driver = runtime.driver  # starting may have moved on to another copy of the library
    if report.status == "ok" and not report.devices:
        report = failed("no-device", driver.no_device)
    try:
        # HIP starts in order to tell, which a mask that was refused would not let it survive.
        version = runtime.require_driver().api_version() if runtime.settled else None
    except Error:
        version = None
    path = driver.library_path()
    return report._replace(library=path and printable(path), api_version=version)
