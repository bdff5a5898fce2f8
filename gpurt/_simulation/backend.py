"""Simulated machines, which take the real one's place whenever GPURT_SIMULATE is set."""

from __future__ import annotations

import os

from .._core.platforms import PLATFORMS, Platform
from .._report.machine import Machine
from .driver import SimulatedDriver, masked
from .machines import VARIABLE, load_machine


def open_driver(platform: Platform) -> SimulatedDriver | None:
    """The simulated machine's driver for a platform, or None if that machine has no library for it."""
    machine = load_machine(os.environ.get(VARIABLE, ""))
    report = machine.platforms[platform.name]
    has_gpu = any(gpu.vendor == platform.vendor for gpu in machine.gpus)
    if report.status == "no-library" or (report.status == "skipped" and not has_gpu):
        return None
    return SimulatedDriver(platform, report)


def simulated_machine() -> Machine | None:
    """The machine that GPURT_SIMULATE names, as a probe would find it under the masks now set."""
    name = os.environ.get(VARIABLE)
    if not name:
        return None
    machine = load_machine(name)
    return machine._replace(
        platforms={name: masked(PLATFORMS[name], report) for name, report in machine.platforms.items()}
    )
