"""The commands that look at the machine. Each gives its exit status."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from .._core.platforms import PLATFORMS
from .._core.properties import Properties
from .._core.text import dotted, printable
from .._probe.probe import probe as probe
from .._report.machine import Machine
from .._report.records import Gpu, PlatformReport, with_places
from .._scan.obstacles import kernel_version_text
from .terminal import Cell, Terminal

_TITLES = {platform.vendor: platform.title for platform in PLATFORMS.values()}
_STATUS_STYLES = {"ok": "ok", "no-library": "faint", "no-device": "warning", "skipped": "warning"}


def devices(*, as_json: bool) -> int:
    machine, out = probe(), Terminal(sys.stdout)
    if as_json:
        out.line(machine.to_json())
        return 0
    _show(machine, out)
    if any(finding.severity != "info" for finding in machine.findings):
        out.line()
        out.line("Something needs attention: run `gpurt doctor`.")
    return 0


def doctor(*, as_json: bool) -> int:
    machine, out = probe(), Terminal(sys.stdout)
    if as_json:
        out.line(machine.to_json())
        return int(_has_error(machine))
    _show(machine, out)
    for finding in machine.findings:
        out.line()
        out.line(f"{out.styled(finding.severity, finding.severity)}: {out.styled(finding.code, 'heading')}")
        out.paragraph(finding.cause)
        out.paragraph(f"Remedy: {finding.remedy}")
    if all(finding.severity == "info" for finding in machine.findings):
        out.line()
        out.line("No problem found.")
    return int(_has_error(machine))


def wheel(release: str | None) -> int:
    machine, notes = probe(), Terminal(sys.stderr)
    choice = machine.torch_wheel(release)
    for reason in choice.reasons:
        notes.line(reason)
    for finding in machine.findings:
        if finding.code == "bad-variable":
            notes.line(f"{finding.cause}. {finding.remedy}")
    if choice.index_url is None:
        return 1
    Terminal(sys.stdout).line(choice.index_url)
    return 0


def say_if_simulated(machine: Machine, out: Terminal) -> None:
    if machine._simulated:
        out.line(out.styled(f"This machine is simulated: {machine._simulated}", "warning"))


def _has_error(machine: Machine) -> bool:
    return any(finding.severity == "error" for finding in machine.findings)


def _show(machine: Machine, out: Terminal) -> None:
    say_if_simulated(machine, out)
    if rows := list(_device_rows(machine)):
        out.table(("Device", "Name", "Architecture", "Memory", "PCI address", "Kernel driver"), rows)
    else:
        out.line("No GPU found. To try gpurt without one, run `gpurt --simulate h100:8`.")
    out.line()
    rows = [_platform_row(name, report) for name, report in machine.platforms.items()]
    out.table(("Platform", "Status", "API", "Library"), rows)


def _device_rows(machine: Machine) -> Iterator[list[Cell]]:
    """The drivers' devices, then the GPUs that only the OS sees."""
    shown = set()
    for name, report in machine.platforms.items():
        for device, place in with_places(PLATFORMS[name], report.devices, machine.gpus):
            shown.add(place)
            driver = None if place is None else _driver(machine.gpus[place])
            cells = (device.name, device.arch, _memory(device), device.pci_bus_id, driver)
            yield [(f"{name}:{device.index}", "ok"), *map(_cell, cells)]
    for place, gpu in enumerate(machine.gpus):
        if place not in shown:
            name = gpu.name or f"{_TITLES.get(gpu.vendor, gpu.vendor)} GPU"
            label = ("unlisted", "warning") if gpu.usable else ("unusable", "error")
            yield [label, *map(_cell, (name, gpu.arch, None, gpu.pci_bus_id, _driver(gpu)))]


def _platform_row(name: str, report: PlatformReport) -> list[Cell]:
    status = (report.status, _STATUS_STYLES.get(report.status, "error"))
    return [_cell(name), status, _cell(dotted(report.api_version or ())), _cell(report.library)]


def _cell(text: str | None) -> Cell:
    return (printable(text), None) if text else ("-", "faint")


def _memory(device: Properties) -> str | None:
    if device.total_memory is None:
        return None
    return f"{device.total_memory / 2**30:.1f} GiB" + (" shared" if device.integrated else "")


def _driver(gpu: Gpu) -> str:
    version = kernel_version_text(gpu.kernel_driver, gpu.kernel_driver_version or ())
    return f"{gpu.kernel_driver or ''} {version}".strip()
