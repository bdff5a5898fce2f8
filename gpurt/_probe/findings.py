"""From what the scan and the drivers saw to findings: a cause and a remedy for each."""

from __future__ import annotations

from .._backend.advice import remedy
from .._core.platforms import PLATFORMS
from .._core.text import printable
from .._report.machine import SEVERITIES, Finding
from .._scan import obstacles as reasons
from .variables import selection_findings, sysroot_findings, variable_findings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

    from .._backend.masks import MaskVerdict
    from .._core.platforms import Platform
    from .._report.machine import Gpu, PlatformReport
    from .._scan.scan import Scan
    from .._system.pci import Card, Obstacle

NOT_ASKED = "the drivers were not asked"
_NOT_GIVEN = ("node-missing", "node-withheld")
_SEES_NONE = {
    "nvidia": "Check that `nvidia-smi` lists it, and see `dmesg | grep NVRM`.",
    "amd": "Use a ROCm release that supports its architecture: HIP leaves out those it does not know.",
    "mthreads": "Turn the IOMMU on, and check that `mthreads-gmi` lists it.",
    "intel": "Install a compute runtime that supports it: Intel's GPUs before Xe need the legacy one.",
}


def diagnose(
    scan: Scan, gpus: Sequence[Gpu], reports: Mapping[str, PlatformReport], better_copies: Mapping[str, str]
) -> tuple[Finding, ...]:
    """All findings. `better_copies` has libraries that work where the chosen fail."""
    working = {
        PLATFORMS[name].vendor for name, report in reports.items() if report.status in ("ok", "skipped")
    }
    has_discrete = any(gpu.usable and not gpu.integrated and gpu.vendor in working for gpu in gpus)
    found = [*sysroot_findings(), *selection_findings(reports)]
    for name, platform in PLATFORMS.items():
        report = reports[name]
        found += _PlatformDoctor(platform, scan, gpus, report, has_discrete).findings(better_copies.get(name))
        if report.library or scan.cards_of(platform.vendor):
            found += variable_findings(platform)
    if scan.environment == "wsl" and not working and not gpus:
        cause = "this is WSL, where only a vendor's library can list GPUs, and none did"
        advice = "Install the GPU's driver in Windows; for AMD and Intel, also their runtime inside WSL."
        found.append(Finding("warning", "wsl-no-gpu", cause, advice))
    if skipped := dict(scan.root.skipped):
        files = _some(f"{path} ({what})" for path, what in skipped.items())
        advice = "A GPU or a fact may be missing from this report: check those files."
        found.append(Finding("warning", "unreadable-file", f"the scan skipped {files}", advice))
    return gravest_first(found)


def gravest_first(found: Iterable[Finding]) -> tuple[Finding, ...]:
    found = [each._replace(cause=printable(each.cause), remedy=printable(each.remedy)) for each in found]
    return tuple(sorted(dict.fromkeys(found), key=lambda finding: SEVERITIES.index(finding.severity)))


def mask_findings(
    platform: Platform, masks: MaskVerdict, gpus: Sequence[Gpu], report: PlatformReport
) -> list[Finding]:
    has_gpu = report.devices or any(gpu.usable and gpu.vendor == platform.vendor for gpu in gpus)
    if not masks.explanation or not has_gpu or report.status == "no-library":
        return []
    advice = "Unset or correct it, unless that is what you want."
    if not report.devices and (masks.hides_all or (masks.doubtful and report.status == "no-device")):
        return [
            Finding(
                "error", "mask-hides-all", f"{masks.explanation} hides every {platform.title} GPU", advice
            )
        ]
    cause = f"{masks.explanation} chooses the {platform.title} devices"
    if report.devices:
        cause += f", and the driver lists {len(report.devices)}"
    return [
        Finding("warning" if masks.doubtful and not report.devices else "info", "mask-set", cause, advice)
    ]


def _some(texts: Iterable[str], separator: str = ", ", most: int = 8) -> str:
    listed = list(dict.fromkeys(texts))
    return separator.join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


class _PlatformDoctor:
    def __init__(
        self, platform: Platform, scan: Scan, gpus: Sequence[Gpu], report: PlatformReport, has_discrete: bool
    ) -> None:
        self.platform, self.scan, self.gpus, self.report = platform, scan, gpus, report
        self.has_discrete = has_discrete  # a discrete GPU works, of any vendor
        self.cards = scan.cards_of(platform.vendor)
        self.usable = scan.usable(platform.vendor)
        self.detail = (report.detail or "").rstrip(".")
        self.listed = {device.pci_bus_id for device in report.devices}

    def findings(self, better_copy: str | None) -> Iterator[Finding]:
        status = self.report.status
        yield from self._of_cards()
        masked = mask_findings(self.platform, reasons.masks(self.platform, self.scan), self.gpus, self.report)
        for finding in masked:
            yield finding._replace(severity="info") if self._severity(self.cards) == "info" else finding
        if mismatch := reasons.version_mismatch(self.platform, self.scan, self.report.library):
            yield Finding(
                "info" if status == "ok" else "error", mismatch.code, mismatch.cause, mismatch.remedy
            )
        if status == "no-library":
            yield from self._of_library()
        elif status in ("error", "crashed", "timeout"):
            yield self._of_failure()
        elif status == "no-device" and not any(finding.severity == "error" for finding in masked):
            yield from self._of_empty_driver()
        elif status == "skipped" and self.report.detail != NOT_ASKED:
            cause = f"{self.platform.title}'s driver was not asked: {self.detail}"
            yield Finding("warning", "driver-not-asked", cause, "Run `gpurt doctor` with a regular Python.")
        elif not masked and 0 < len(self.report.devices) < len(self.usable) and None not in self.listed:
            left_out = [card for card in self.usable if card.address not in self.listed]
            cause = f"{self._name(left_out)}: usable, but not among the driver's devices"
            yield Finding("warning", "device-not-listed", cause, _SEES_NONE[self.platform.vendor])
        if better_copy:
            cause = f"{self.report.library} is found first and does not work, but {better_copy} does"
            advice = f"Set {self.platform.library_variable}={better_copy}, or remove the other copy."
            yield Finding("warning", "wrong-library", cause, advice)

    def _name(self, cards: Sequence[Card]) -> str:
        names = _some(card.address or card.name or "(no address)" for card in cards)
        return f"{self.platform.title} GPU{'s' * (len(cards) > 1)} {names}"

    def _severity(self, cards: Sequence[Card]) -> str:
        """An idle integrated GPU beside a working card is how most desktops and laptops are."""
        return "info" if self.has_discrete and cards and all(card.integrated for card in cards) else "error"

    def _of_cards(self) -> Iterator[Finding]:
        failing = self.report.status in ("no-device", "error")
        groups: dict[tuple[str, str], list[tuple[Card, Obstacle]]] = {}
        for card in self.cards:
            if obstacle := card.obstacle or (card.doubt if failing else None):
                groups.setdefault((obstacle.code, obstacle.remedy), []).append((card, obstacle))
        for (code, advice), members in groups.items():
            cards = [card for card, _ in members]
            severity = self._severity(cards)
            if code in _NOT_GIVEN and self.usable and not failing:
                severity = "info"  # a container or a job that was given its share
            elif severity == "error" and all(card.address and card.address in self.listed for card in cards):
                severity = "warning"  # the driver has the last word
            causes = _some((obstacle.cause for _, obstacle in members), "; ", 3)
            yield Finding(severity, code, f"{self._name(cards)}: {causes}", advice)

    def _of_library(self) -> Iterator[Finding]:
        cause, _, advice = self.detail.rpartition(". ")
        is_damaged = cause.startswith("cannot use")
        if self.cards or is_damaged:
            yield Finding(
                self._severity(self.cards) if self.cards else "warning",
                "library-unusable" if is_damaged else "library-missing",
                f"{self._name(self.cards) if self.cards else self.platform.title}: {cause or advice}",
                f"{advice}." if cause else "Install the vendor's driver.",
            )

    def _of_failure(self) -> Finding:
        status, library = self.report.status, self.report.library
        cause = f"{self.platform.title}: {self.detail}" + (f" (in {library})" if library else "")
        advice = remedy(self.platform.name, -1, starting=True) or ""
        if status == "error":
            # The runtime's message names the library, and then gives the advice for that code.
            failure, named, rest = (self.report.detail or "").partition(f" in {library}. ")
            if named:
                cause, advice = f"{self.platform.title}: {failure} in {library}", rest
        elif status == "timeout":
            advice = "Try `gpurt.probe(timeout=120)`. If it still hangs, see `dmesg` and reboot."
        return Finding(self._severity(self.cards), f"driver-{status}", cause, advice)

    def _of_empty_driver(self) -> Iterator[Finding]:
        if obstacle := reasons.wsl_obstacle(self.platform, self.scan):
            severity = "error" if obstacle.code == "node-permission" else "info" if self.gpus else "warning"
            yield Finding(severity, obstacle.code, obstacle.cause, obstacle.remedy)
        if cards := [card for card in self.usable if not card.doubt]:
            cause, _, package = self.detail.rpartition(": install ")
            if cause:
                code, advice = "no-compute-runtime", f"Install {package}."
            else:
                code, advice = "driver-sees-none", _SEES_NONE[self.platform.vendor]
                cause = f"usable, but {self.report.library} sees no device: {self.detail}"
            yield Finding(self._severity(cards), code, f"{self._name(cards)}: {cause}", advice)
