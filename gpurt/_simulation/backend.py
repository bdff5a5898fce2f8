"""Simulated machines, which take the real one's place whenever GPURT_SIMULATE is set."""

from __future__ import annotations

from .._core import settings
from .._core.platforms import PLATFORMS, Platform
from .._report.machine import Machine
from .driver import SimulatedDriver, masked
from .machines import load_machine


def open_driver(platform: Platform) -> SimulatedDriver | None:
    """The simulated machine's driver for a platform, or None if that machine has no library for it."""
    machine = load_machine(settings.simulation())
    report = machine.platforms[platform.name]
    has_gpu = any(gpu.vendor == platform.vendor for gpu in machine.gpus)
    if report.status == "no-library" or (report.status == "skipped" and not has_gpu):
        return None
    return SimulatedDriver(platform, report)


def masked_machine() -> Machine:
    """The machine that GPURT_SIMULATE names, as a probe would find it under the masks now set."""
    machine = load_machine(settings.simulation())
    return machine._replace(
        platforms={name: masked(PLATFORMS[name], report) for name, report in machine.platforms.items()}
    )
