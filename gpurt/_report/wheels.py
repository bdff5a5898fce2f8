"""The choice of a PyTorch build for a machine. docs/guides/wheels.md states the rules."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from .._core.platforms import PLATFORMS, Platform
from .._core.text import dotted, printable
from .._scan.obstacles import kernel_version_text
from . import wheel_table as table
from .records import Gpu, Wheel, with_places
from .wheel_table import Build

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .machine import Machine

_VERSION = re.compile(r"v?(([0-9]{1,4}\.[0-9]{1,4})(?:\.[0-9]{1,4})?)(?:\.\*)?")
_GENERATION = re.compile(r"sm_([0-9]{2})[0-9]|gfx([0-9]{2})..|([0-9]{2})\.[0-9.]+")


def choose(machine: Machine, version: str | None) -> Wheel:
    """The build of that release for the machine, or of the newest known release that has one."""
    reasons = [f"this is the simulated machine {machine._simulated}"] if machine._simulated else []
    releases = list(table.RELEASES)
    if version is not None:
        if not isinstance(version, str):
            raise TypeError(f"a PyTorch version is text such as '2.14', not {version!r}")
        spelled = _VERSION.fullmatch(version.strip())
        if not spelled or spelled[2] not in releases:
            known = ", ".join(releases)
            reasons.append(f"gpurt does not know PyTorch {version!r}: name one of {known}, or update gpurt")
            return _wheel(version, None, reasons)
        version, releases = spelled[1], [spelled[2]]

    gpus = _all_gpus(machine)
    wanted = _wanted(gpus)
    reasons += [_why_passed_over(gpu, wanted) for gpu in gpus if gpu not in wanted]
    if wanted:
        release, variant = _gpu_build(machine, wanted, releases, reasons)
    else:
        variant = _cpu_build(machine, reasons)
        release = releases[0] if variant else None
    reasons += _vendor_builds(machine, gpus, variant)
    return _wheel(version or release, variant, reasons)


def _wheel(version: str | None, variant: str | None, reasons: Iterable[str]) -> Wheel:
    return Wheel(
        version=version and printable(version),
        variant=variant,
        index_url=variant and table.INDEX + variant,
        reasons=tuple(dict.fromkeys(map(printable, reasons))),  # eight like cards need one line
    )


def _all_gpus(machine: Machine) -> list[Gpu]:
    """What the OS shows, completed by the drivers, which alone see the GPUs of Windows and WSL."""
    gpus = list(machine.gpus)
    for name, report in machine.platforms.items():
        platform = PLATFORMS[name]
        for device, place in with_places(platform, report.devices, machine.gpus):
            seen = Gpu(platform.vendor, device.pci_bus_id, device.name, device.arch, device.integrated, True)
            if place is None:
                gpus.append(seen)
                continue
            gpu = gpus[place]
            # HSA_OVERRIDE_GFX_VERSION changes what HIP says, and not what the kernel says.
            arch = (gpu.arch or seen.arch) if name == "hip" else (seen.arch or gpu.arch)
            integrated = gpu.integrated or seen.integrated
            gpus[place] = gpu._replace(name=seen.name, arch=arch, integrated=integrated, usable=True)
    return gpus


def _wanted(gpus: Sequence[Gpu]) -> list[Gpu]:
    """The GPUs that the build has to fit: one vendor's, and the discrete ones if there are any."""
    candidates = [gpu for gpu in gpus if gpu.usable and _may_be_built_for(gpu)]
    candidates = [gpu for gpu in candidates if not gpu.integrated] or candidates
    for platform in PLATFORMS.values():
        if found := [gpu for gpu in candidates if gpu.vendor == platform.vendor]:
            return found
    return []


def _may_be_built_for(gpu: Gpu) -> bool:
    builds = [build for row in table.RELEASES.values() for build in row if build.vendor == gpu.vendor]
    if not builds:
        return False
    if gpu.arch is None:  # a card that is newer than gpurt must not end in the CPU build
        return not gpu.integrated
    if gpu.arch in table.WITHHELD or _is_too_new(gpu):
        return True
    return any(_has_code(build, host, gpu.arch) for build in builds for host in build.targets)


def _is_too_new(gpu: Gpu) -> bool:
    """sm_130, gfx1300 and Intel's 40.1.0 are of generations 13, 13 and 40."""
    spelled = _GENERATION.fullmatch(gpu.arch or "")
    return spelled is not None and int("".join(spelled.groups(""))) > table.LAST_GENERATION[gpu.vendor]


def _has_code(build: Build, host: str, arch: str) -> bool:
    targets = build.targets[host].split()
    if build.cuda is None:
        return arch in targets
    if arch in table.JETSON_FROM_CUDA:
        since = table.JETSON_FROM_CUDA[arch]
        if since is None or build.cuda < since:
            return False
    # Code for X.y runs on X.z from z = y on. Releases hold no PTX that a later major could compile.
    arch = table.RENAMED.get(arch, arch)
    return any(target[:-1] == arch[:-1] and target[-1] <= arch[-1] for target in targets)


def _why_passed_over(gpu: Gpu, wanted: Sequence[Gpu]) -> str:
    if not gpu.usable:
        cause = "it cannot be used as things stand, and `gpurt doctor` says why"
    elif not _may_be_built_for(gpu):
        cause = "no known build of PyTorch's own is for it"
    elif gpu.integrated and not wanted[0].integrated:
        cause = "a discrete card outranks it"
    else:
        cause = f"a build serves one vendor, and {_platform_of(wanted[0]).title} comes first"
    return f"{_describe(gpu)} is passed over: {cause}"


def _cpu_build(machine: Machine, reasons: list[str]) -> str | None:
    if machine._system == "windows" or machine._environment == "wsl":
        silent = list(_silent_drivers(machine))
        if silent:
            reasons += [f"only the drivers can see GPUs on this system, and {why}" for why in silent]
            return None
    reasons.append("there is no usable GPU that PyTorch's own wheels are built for")
    if _host(machine) not in table.CPU_HOSTS:
        reasons.append(f"PyTorch is not known to publish wheels for {_host(machine)}: build it from source")
    return "cpu"


def _silent_drivers(machine: Machine) -> Iterator[str]:
    """The drivers that may have a GPU and did not say."""
    for name, platform in PLATFORMS.items():
        report = machine.platforms.get(name)
        if report and report.status not in ("ok", "no-library", "no-device"):
            yield f"{platform.title}'s gave no answer ({report.status}): run `gpurt doctor`"


def _gpu_build(
    machine: Machine, gpus: Sequence[Gpu], releases: Sequence[str], reasons: list[str]
) -> tuple[str | None, str | None]:
    platform = _platform_of(gpus[0])
    driver = _NvidiaDriver(machine, gpus) if platform.name == "cuda" else None
    cards = ", ".join(dict.fromkeys(map(_describe, gpus)))
    reasons.append(f"the build is for {cards}, on {_host(machine)}" + (f", with {driver}" if driver else ""))
    refused: dict[str, list[str]] = {}  # each objection, and the releases that it holds for
    found = None
    for release in releases:
        builds = [build for build in table.RELEASES[release] if build.vendor == platform.vendor]
        objections = [_objection(build, _host(machine), gpus, driver) for build in builds]
        if None in objections:
            found = release, builds[objections.index(None)]
            break
        causes = "; ".join(f"{build.variant} {why}" for build, why in zip(builds, objections, strict=True))
        refused.setdefault(causes or f"gpurt knows no {platform.title} build of it", []).append(release)
    reasons += [f"not PyTorch {' or '.join(names)}: {causes}" for causes, names in refused.items()]
    if found is None:
        reasons.append(_remedy(machine, gpus, driver))
        return None, None
    release, build = found
    reasons.append(f"PyTorch {release} {build.variant} has code for {_architectures(gpus)}")
    reasons += _caveats(machine, platform, build)
    return release, build.variant


class _NvidiaDriver:
    """The library's word counts if it started: a compatibility library can be newer than the module."""

    def __init__(self, machine: Machine, gpus: Sequence[Gpu]) -> None:
        self._system = machine._system
        self._module = next((gpu.kernel_driver_version for gpu in gpus if gpu.kernel_driver_version), None)
        report = machine.platforms.get("cuda")
        started = report is not None and report.status in ("ok", "no-device")
        self._cuda = report.api_version if report and (started or not self._module) else None

    def __str__(self) -> str:
        name = f"driver {kernel_version_text('nvidia', self._module)}" if self._module else "a driver"
        if self._cuda:
            return f"{name} for CUDA {dotted(self._cuda)}"
        return name if self._module else "a driver of unknown version"

    def objection(self, cuda: tuple[int, int], archs: Iterable[str]) -> str | None:
        for arch in archs:
            since = table.JETSON_FROM_CUDA.get(arch)
            if since and (self._cuda or ()) < since:
                return f"needs a JetPack with CUDA {dotted(since)} or later"
        minimum = table.MINIMUM_DRIVER[cuda[0]][self._system]
        new_enough = (self._cuda[0] >= cuda[0]) if self._cuda else (self._module or ()) >= minimum
        return None if new_enough else f"needs driver {dotted(minimum)} or later"


def _objection(build: Build, host: str, gpus: Sequence[Gpu], driver: _NvidiaDriver | None) -> str | None:
    """What keeps the build from running on all of these GPUs."""
    if host not in build.targets:
        return f"is not built for {host}"
    lacking = [gpu for gpu in gpus if gpu.arch is None or not _has_code(build, host, gpu.arch)]
    if lacking:
        known = all(gpu.arch and gpu.arch not in table.WITHHELD for gpu in lacking)
        return f"{'has no code for' if known else 'is not known to run on'} {_architectures(lacking)}"
    if driver and build.cuda:
        return driver.objection(build.cuda, [gpu.arch or "" for gpu in gpus])
    return None


def _remedy(machine: Machine, gpus: Sequence[Gpu], driver: _NvidiaDriver | None) -> str:
    for gpu in gpus:
        if gpu.arch is None:
            return "install the vendor's driver library, which can name the architecture, or update gpurt"
        if _is_too_new(gpu):
            return f"{gpu.arch} is newer than the releases that gpurt knows: update gpurt"
        if gpu.arch in table.WITHHELD:
            return f"no build is recommended for {gpu.arch}: {table.WITHHELD[gpu.arch]}"

    def releases_for(some: Sequence[Gpu], given: _NvidiaDriver | None) -> list[str]:
        return [
            release
            for release, builds in table.RELEASES.items()
            if any(
                b.vendor == some[0].vendor and not _objection(b, _host(machine), some, given) for b in builds
            )
        ]

    if others := releases_for(gpus, driver):
        return f"ask for a release that fits: {', '.join(others)}"
    if with_new_driver := releases_for(gpus, None):
        return f"no known release fits this driver: with a current one, PyTorch {with_new_driver[0]} does"
    if all(releases_for([gpu], None) for gpu in gpus):
        return "no one build fits all the cards: keep an environment for each, or build PyTorch from source"
    return "no known release fits: build PyTorch from source"


def _caveats(machine: Machine, platform: Platform, build: Build) -> Iterator[str]:
    report = machine.platforms.get(platform.name)
    if report is None or platform.name == "hip":  # the ROCm builds bring their own runtime
        return
    if report.status not in ("ok", "no-device", "skipped"):
        yield f"it also needs {platform.title}'s driver library to work ({report.status}): run `gpurt doctor`"
    elif build.cuda and report.api_version and report.api_version < build.cuda:
        yield f"it runs on this driver through minor version compatibility within CUDA {build.cuda[0]}"


def _vendor_builds(machine: Machine, gpus: Sequence[Gpu], variant: str | None) -> Iterator[str]:
    vendors = {gpu.vendor for gpu in gpus}
    if machine._environment == "jetson":
        yield table.VENDOR_BUILDS["jetson"]
    if "mthreads" in vendors:
        yield table.VENDOR_BUILDS["mthreads"]
    if variant in (None, "cpu") and any(gpu.vendor == "amd" and gpu.usable for gpu in gpus):
        yield table.VENDOR_BUILDS["amd"]


def _platform_of(gpu: Gpu) -> Platform:
    return next(platform for platform in PLATFORMS.values() if platform.vendor == gpu.vendor)


def _host(machine: Machine) -> str:
    return f"{machine._system} {machine._cpu}"


def _describe(gpu: Gpu) -> str:
    return f"{gpu.name or f'the {gpu.vendor} GPU'} ({gpu.arch or 'unknown architecture'})"


def _architectures(gpus: Sequence[Gpu]) -> str:
    return " and ".join(dict.fromkeys(gpu.arch or "an unknown architecture" for gpu in gpus))
