"""`probe`: the OS scan, the drivers' answers and the findings, put together."""

from __future__ import annotations

import os
import time

from .._backend.masks import verdict
from .._core.arguments import seconds
from .._core.platforms import PLATFORMS, Platform
from .._report.machine import Gpu, Machine, PlatformReport
from .._runtime.devices.registry import runtime_for
from .._scan.obstacles import explained, masks, with_places
from .._scan.scan import Scan, cpu_name
from .findings import NOT_ASKED, diagnose, gravest_first, mask_findings
from .variables import selection_findings

_MAX_OTHER_COPIES = 3
_SECONDS_FOR_ANOTHER_TRY = 0.5


def probe(*, timeout: float = 30, drivers: bool = True) -> Machine:
    """Describe this machine's GPUs, whatever state they are in. It never raises for that state.

    No driver is loaded into this process: each is asked in a child, which may crash or hang harmlessly.

    Args:
        timeout: The seconds within which the call returns.
        drivers: Whether to ask the drivers. If false, only the operating system is read.

    Raises:
        ValueError: The timeout is not a positive number.

    Example:
        >>> with gpurt.testing.simulate("h100:2"):
        ...     [gpu.arch for gpu in gpurt.probe().gpus]
        ['sm_90', 'sm_90']
    """
    timeout = seconds(timeout)
    deadline = time.monotonic() + timeout
    reports = dict.fromkeys(PLATFORMS, PlatformReport("skipped", detail=NOT_ASKED))
    if simulated := _simulated():
        return simulated if drivers else simulated._replace(platforms=reports)
    scan = Scan(patience=min(2, timeout / 4))
    gpus = [card.as_gpu() for card in scan.cards]
    better_copies: dict[str, str] = {}
    if drivers:
        reports, unmasked = _ask_drivers(scan, deadline)
        better_copies = _try_other_copies(scan, reports, deadline)
        for name, platform in PLATFORMS.items():
            _complete(gpus, platform, scan, unmasked.get(name, reports[name]))
    findings = diagnose(scan, gpus, reports, better_copies)
    reports = {name: explained(PLATFORMS[name], scan, report) for name, report in reports.items()}
    return Machine(tuple(gpus), reports, findings, scan.system, cpu_name(), scan.environment)


def _simulated() -> Machine | None:
    if not os.environ.get("GPURT_SIMULATE"):
        return None
    from .._simulation.backend import simulated_machine

    machine = simulated_machine()
    if machine is None:
        return None
    found = list(selection_findings(machine.platforms))
    for name, platform in PLATFORMS.items():
        count = sum(gpu.vendor == platform.vendor for gpu in machine.gpus)
        found += mask_findings(
            platform, verdict(platform, os.environ, count or None), machine.gpus, machine.platforms[name]
        )
    return machine._replace(findings=gravest_first([*found, *machine.findings]))


def _ask_drivers(scan: Scan, deadline: float) -> tuple[dict[str, PlatformReport], dict[str, PlatformReport]]:
    """Each platform's answer. Where the OS's is not enough, also what the driver sees with no mask."""
    from . import libraries
    from .driver_report import ask_here

    reports: dict[str, PlatformReport] = {}
    questions, extra = [], []
    for name, platform in PLATFORMS.items():
        runtime = runtime_for(platform)
        if runtime.settled:  # it has read the masks already, so a child might see something else
            reports[name] = ask_here(runtime)
        elif absent := libraries.absence(platform):
            reports[name] = absent
            continue
        else:
            questions.append((platform, dict(os.environ)))
        vendor = platform.vendor
        needs_driver = scan.misses(vendor) or any(card.arch is None for card in scan.usable(vendor))
        if needs_driver and any(variable in os.environ for variable in platform.mask_variables):
            extra.append(
                (platform, {k: v for k, v in os.environ.items() if k not in platform.mask_variables})
            )
    answers = iter(_ask(questions + extra, deadline))
    for platform, _ in questions:
        reports[platform.name] = next(answers)
    unmasked = {
        platform.name: found for (platform, _), found in zip(extra, answers, strict=True) if found.devices
    }
    return {name: reports[name] for name in PLATFORMS}, unmasked


def _ask(questions: list[tuple[Platform, dict[str, str]]], deadline: float) -> list[PlatformReport]:
    if not questions:
        return []
    from .child import ask

    return ask(questions, max(0, deadline - time.monotonic()))


def _try_other_copies(scan: Scan, reports: dict[str, PlatformReport], deadline: float) -> dict[str, str]:
    """For each platform whose library fails, another copy on disk that works, if there is one."""
    from .libraries import candidates

    if deadline - time.monotonic() < _SECONDS_FOR_ANOTHER_TRY:
        return {}
    questions = []
    for name, report in reports.items():
        platform = PLATFORMS[name]
        should_see = (scan.blind or scan.usable(platform.vendor)) and not masks(platform, scan).hides_all
        if report.status in ("error", "crashed") or (report.status == "no-device" and should_see):
            tried = os.path.realpath(report.library or "")
            others = [path for path in candidates(platform) if os.path.realpath(path) != tried]
            questions += [
                (platform, {**os.environ, platform.library_variable: path})
                for path in others[:_MAX_OTHER_COPIES]
            ]
    answers = zip(questions, _ask(questions, deadline), strict=True)
    return {
        platform.name: found.library or ""
        for (platform, _), found in reversed(list(answers))
        if found.devices
    }


def _complete(gpus: list[Gpu], platform: Platform, scan: Scan, report: PlatformReport) -> None:
    """Add what only the driver knows: GPUs that the scan cannot see, and a new card's architecture."""
    if scan.misses(platform.vendor):
        driver = "dxgkrnl" if scan.environment == "wsl" else None
        gpus += [
            Gpu(platform.vendor, device.pci_bus_id, device.name, device.arch, device.integrated, True, driver)
            for device in report.devices
        ]
    for device, place in with_places(platform, report.devices, gpus):
        if place is not None and gpus[place].arch is None:
            integrated = gpus[place].integrated or device.integrated
            gpus[place] = gpus[place]._replace(arch=device.arch, integrated=integrated)
