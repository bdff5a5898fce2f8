"""The logic of `available()`: the cheapest answer that can be trusted, with no driver started here."""

from __future__ import annotations

import os
import sys
import time
from _thread import allocate_lock

from .._core.arguments import seconds
from .._core.errors import Error
from .._runtime.devices.registry import runtime_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._core.platforms import Platform
    from .._report.machine import PlatformReport
    from .._runtime.devices.runtime import Runtime
    from .._scan.scan import Scan

_ENVIRONMENTS_KEPT = 16


class _Answers:
    """What is known of one platform under one set of environment variables."""

    def __init__(self, runtime: Runtime, variables: object) -> None:
        self.runtime = runtime
        self.variables = variables
        self.lock = allocate_lock()  # held while a child is out, so that threads share it
        self.guesses: dict[bool, str] = {}  # by `verify`
        self.report: PlatformReport | None = None
        self.waited = 0.0


_answers: dict[str, list[_Answers]] = {}


def status(platform: Platform, *, verify: bool = False, timeout: float = 30) -> str:
    """A status word of `PlatformReport`; "ok" means available."""
    timeout = seconds(timeout)
    runtime = runtime_for(platform)
    if runtime.settled:
        try:
            return "ok" if runtime.start() else "no-device"
        except Error:
            return "error"
    answers = _answers_now(runtime)
    if answers.report is None:
        if verify not in answers.guesses:
            answers.guesses[verify] = _guess(runtime, verify=verify)
        if answers.guesses[verify] != "unknown":
            return answers.guesses[verify]
    word = _ask_once(platform, answers, timeout).status
    if word != "skipped" or os.environ.get("GPURT_SIMULATE"):
        return word
    scan = _scan(platform)  # nobody could be asked, so the OS's answer stands
    return "ok" if scan.usable(platform.vendor) else "skipped" if scan.blind else "no-device"


def report(platform: Platform, *, timeout: float = 30) -> PlatformReport:
    """The driver's own answer, with its devices. It is "skipped" where no child can be started."""
    timeout = seconds(timeout)
    runtime = runtime_for(platform)
    if runtime.settled or runtime.open() is None:
        from .driver_report import ask_here

        return ask_here(runtime)
    return _ask_once(platform, _answers_now(runtime), timeout)


def os_reasons(platform: Platform) -> list[str]:
    """What the OS says against the vendor's GPUs: a sentence of cause and one of remedy for each."""
    from .._scan.obstacles import obstacles

    if os.environ.get("GPURT_SIMULATE"):
        return []
    by_code = {found.code: found for found in reversed(obstacles(platform, _scan(platform)))}
    return [f"{found.cause}. {found.remedy}" for found in by_code.values()]


def _answers_now(runtime: Runtime) -> _Answers:
    # The mapping behind os.environ compares a hundred times faster than os.environ does.
    variables = getattr(os.environ, "_data", os.environ)
    known = _answers.setdefault(runtime.platform.name, [])
    while True:
        for answers in known:
            if answers.runtime is runtime and answers.variables == variables:
                return answers
        # Threads that race here all go on to use the first one's entry.
        known.append(_Answers(runtime, dict(variables)))
        del known[:-_ENVIRONMENTS_KEPT]


def _scan(platform: Platform) -> Scan:
    from .._scan.scan import Scan

    return Scan(platform.vendor)


def _guess(runtime: Runtime, *, verify: bool) -> str:
    """A "no-" word is certain, "ok" is a prediction, and "unknown" leaves it to the driver."""
    platform = runtime.platform
    if os.environ.get("GPURT_SIMULATE"):
        return "unknown"
    if not (verify and _is_on_disk(platform)) and runtime.open() is None:
        return "no-library"
    from .._scan.obstacles import masks, version_mismatch

    scan = _scan(platform)
    verdict = masks(platform, scan)
    if verdict.hides_all:
        return "no-device"
    in_doubt = (
        verify
        or all(card.doubt for card in scan.usable(platform.vendor))
        or verdict.doubtful
        or version_mismatch(platform, scan, runtime.driver.library_path())
        or runtime.driver.missing_part()
        or (platform.name == "hip" and _has_bad_variable(platform))
    )
    return "unknown" if in_doubt else "ok"


def _has_bad_variable(platform: Platform) -> bool:
    from .variables import variable_findings

    return any(finding.severity == "error" for finding in variable_findings(platform))


def _is_on_disk(platform: Platform) -> bool:
    """Then only the child need load it, which spares the caller a library that crashes as it loads."""
    from .libraries import absence

    return absence(platform) is None


def _ask_once(platform: Platform, answers: _Answers, timeout: float) -> PlatformReport:
    began = time.monotonic()
    if not answers.lock.acquire(timeout=timeout):
        from .._report.machine import PlatformReport

        return PlatformReport("timeout", detail=f"the driver did not answer within {timeout:.3g} s")
    try:
        # A timeout stands only for callers who would have waited no longer.
        if answers.report is None or (answers.report.status == "timeout" and timeout > answers.waited):
            answers.report = _ask(platform, timeout - (time.monotonic() - began))
            answers.waited = timeout
        return answers.report
    finally:
        answers.lock.release()


def _ask(platform: Platform, timeout: float) -> PlatformReport:
    if os.environ.get("GPURT_SIMULATE"):
        from .._simulation.backend import simulated_machine

        if machine := simulated_machine():
            return machine.platforms[platform.name]
    from .._scan.obstacles import explained
    from .child import ask

    [answer] = ask([(platform, dict(os.environ))], timeout)
    return answer if answer.status == "ok" else explained(platform, _scan(platform), answer)


def _renew_locks() -> None:
    """The thread that held one did not come through the fork."""
    for known in _answers.values():
        for answers in known:
            answers.lock = allocate_lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_locks)
