"""From what the scan and the drivers saw to findings: a cause and a remedy for each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from .._backend.advice import REINSTALL
from .._backend.masks import MaskVerdict
from .._backend.vendor import Vendor
from .._core import settings
from .._core.failure import Failure
from .._core.platforms import PLATFORMS, Platform
from .._core.text import printable
from .._report.records import SEVERITIES, Finding, Gpu, PlatformReport, as_finding
from .._scan.obstacles import version_mismatch, wsl_obstacle
from .._scan.scan import Scan
from .._system.pci import Card
from .._vendors import VENDORS
from .sources import mask_verdict
from .variables import selection_findings, sysroot_findings, variable_findings

_WAIT_LONGER = "Try `gpurt.probe(timeout=120)`. If it still hangs, see `dmesg` and reboot."
_NOT_GIVEN = ("node-missing", "node-withheld")


def diagnose(
    scan: Scan, gpus: Sequence[Gpu], reports: Mapping[str, PlatformReport], better_copies: Mapping[str, str]
) -> tuple[Finding, ...]:
    """All findings. `better_copies` has libraries that work where the chosen fail."""
    working = {
        PLATFORMS[name].vendor for name, report in reports.items() if report.status in ("ok", "skipped")
    }
    has_discrete = any(gpu.usable and not gpu.integrated and gpu.vendor in working for gpu in gpus)
    found = [*sysroot_findings(), *selection_findings(reports)]
    for name, vendor in VENDORS.items():
        report = reports[name]
        found += _PlatformDoctor(vendor, scan, gpus, report, has_discrete).findings(better_copies.get(name))
        if report.library or scan.cards_of(vendor):
            found += variable_findings(vendor)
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
        self, vendor: Vendor, scan: Scan, gpus: Sequence[Gpu], report: PlatformReport, has_discrete: bool
    ) -> None:
        self.platform = vendor.platform
        self.vendor, self.scan, self.gpus, self.report = vendor, scan, gpus, report
        self.has_discrete = has_discrete  # a discrete GPU works, of any vendor
        self.cards = scan.cards_of(vendor)
        self.usable = scan.usable(vendor)
        self.listed = {device.pci_bus_id for device in report.devices}

    def findings(self, better_copy: str | None) -> Iterator[Finding]:
        status, failure = self.report.status, self.report._failure
        yield from self._of_cards()
        masked = mask_findings(self.platform, mask_verdict(self.vendor, self.scan), self.gpus, self.report)
        for finding in masked:
            yield finding._replace(severity="info") if self._severity(self.cards) == "info" else finding
        if mismatch := version_mismatch(self.vendor, self.scan, self.report.library):
            yield as_finding("info" if status == "ok" else "error", mismatch)
        if failure is None:
            if not masked and 0 < len(self.report.devices) < len(self.usable) and None not in self.listed:
                left_out = [card for card in self.usable if card.address not in self.listed]
                cause = f"{self._name(left_out)}: usable, but not among the driver's devices"
                yield Finding("warning", "device-not-listed", cause, self.vendor.advice.sees_none)
        elif status == "no-library":
            yield from self._of_library(failure)
        elif status == "skipped":
            cause = f"{self.platform.title}'s driver was not asked: {failure.cause}"
            yield Finding("warning", failure.kind, cause, "Run `gpurt doctor` with a regular Python.")
        elif status != "no-device":
            yield self._of_failure(failure)
        elif not any(finding.severity == "error" for finding in masked):
            yield from self._of_empty_driver(failure)
        if better_copy:
            cause = f"{self.report.library} is found first and does not work, but {better_copy} does"
            variable = settings.library_variable(self.platform)
            advice = f"Set {variable}={better_copy}, or remove the other copy."
            yield Finding("warning", "wrong-library", cause, advice)

    def _name(self, cards: Sequence[Card]) -> str:
        names = _some(card.address or card.name or "(no address)" for card in cards)
        return f"{self.platform.title} GPU{'s' * (len(cards) > 1)} {names}"

    def _severity(self, cards: Sequence[Card]) -> str:
        """An idle integrated GPU beside a working card is how most desktops and laptops are."""
        return "info" if self.has_discrete and cards and all(card.integrated for card in cards) else "error"

    def _of_cards(self) -> Iterator[Finding]:
        failing = self.report.status in ("no-device", "error")
        groups: dict[tuple[str, str], list[tuple[Card, Failure]]] = {}
        for card in self.cards:
            if obstacle := card.obstacle or (card.doubt if failing else None):
                groups.setdefault((obstacle.kind, obstacle.remedy), []).append((card, obstacle))
        for (code, advice), members in groups.items():
            cards = [card for card, _ in members]
            severity = self._severity(cards)
            if code in _NOT_GIVEN and self.usable and not failing:
                severity = "info"  # a container or a job that was given its share
            elif severity == "error" and all(card.address and card.address in self.listed for card in cards):
                severity = "warning"  # the driver has the last word
            causes = _some((obstacle.cause for _, obstacle in members), "; ", 3)
            yield Finding(severity, code, f"{self._name(cards)}: {causes}", advice)

    def _of_library(self, failure: Failure) -> Iterator[Finding]:
        if self.cards or failure.kind == "library-unusable":
            yield Finding(
                self._severity(self.cards) if self.cards else "warning",
                failure.kind,
                f"{self._name(self.cards) if self.cards else self.platform.title}: {failure.cause}",
                failure.remedy or "Install the vendor's driver.",
            )

    def _of_failure(self, failure: Failure) -> Finding:
        cause = f"{self.platform.title}: {failure.cause}"
        if self.report.library and not failure.call:  # the cause of a failed call names its library
            cause += f" (in {self.report.library})"
        remedy = _WAIT_LONGER if self.report.status == "timeout" else failure.remedy or REINSTALL
        return Finding(self._severity(self.cards), failure.kind, cause, remedy)

    def _of_empty_driver(self, failure: Failure) -> Iterator[Finding]:
        if obstacle := wsl_obstacle(self.vendor, self.scan):
            severity = "error" if obstacle.kind == "node-permission" else "info" if self.gpus else "warning"
            yield as_finding(severity, obstacle)
        if cards := [card for card in self.usable if not card.doubt]:
            cause, remedy = failure.cause, failure.remedy
            if not remedy:
                cause = f"usable, but {self.report.library} sees no device: {cause}"
                remedy = self.vendor.advice.sees_none
            yield Finding(self._severity(cards), failure.kind, f"{self._name(cards)}: {cause}", remedy)
