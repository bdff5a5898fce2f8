"""What the OS and the environment say against a platform, beside what its driver says."""

from __future__ import annotations

import os

from .._backend.masks import MaskVerdict, verdict
from .._core.text import dotted, printable
from .._runtime.devices.registry import runtime_for
from .._system.device_nodes import obstacle_at
from .._system.pci import Obstacle
from .._system.sysroot import dotted_version

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from .._core.platforms import Platform
    from .._core.properties import Properties
    from .._report.machine import Gpu, PlatformReport
    from .scan import Scan

_DXG_VARIABLE = "HSA_ENABLE_DXG_DETECTION"


def kernel_version_text(driver: str | None, version: tuple[int, ...]) -> str:
    """NVIDIA pads its parts to two digits: 580.65.06."""
    return ".".join(f"{part:02}" for part in version) if driver == "nvidia" else dotted(version)


def with_places(
    platform: Platform, devices: Sequence[Properties], gpus: Sequence[Gpu]
) -> Iterator[tuple[Properties, int | None]]:
    """Each device, and where its card is in `gpus`.

    By address, then by slot (a partition's function differs), then a card with no address, as on Jetson.
    """
    own = [place for place, gpu in enumerate(gpus) if gpu.vendor == platform.vendor]
    by_address = {gpus[place].pci_bus_id: place for place in own}
    spare = [place for place in own if not gpus[place].pci_bus_id]
    for device in devices:
        address = device.pci_bus_id
        found = by_address.get(address, by_address.get(f"{address[:-1]}0")) if address else None
        if found is None and spare:
            found = next((place for place in spare if gpus[place].name == device.name), spare[0])
            spare.remove(found)
        elif not address and len(own) == 1:
            found = own[0]
        yield device, found


def masks(platform: Platform, scan: Scan) -> MaskVerdict:
    return verdict(platform, runtime_for(platform).environ, len(scan.usable(platform.vendor)) or None)


def version_mismatch(platform: Platform, scan: Scan, library: str | None) -> Obstacle | None:
    """A library whose file name carries a version that the loaded kernel module does not go with."""
    card = next((card for card in scan.cards_of(platform.vendor) if card.version), None)
    if card is None or card.version is None or library is None:
        return None
    version = dotted_version(os.path.basename(os.path.realpath(library)).partition(".so.")[2])
    if version is None:
        return None
    if platform.vendor == "nvidia":  # on Jetson and WSL the file is just libcuda.so.1.1
        differ = version[0] >= 100 and version != card.version
    else:  # MUSA's library may be one major ahead of its module. The others have no such tie.
        differ = platform.vendor == "mthreads" and version[0] > card.version[0] + 1
    if not differ:
        return None
    return Obstacle(
        "version-mismatch",
        f"{printable(library)} is version {kernel_version_text(card.driver, version)}, and the loaded "
        f"{card.driver} module is {kernel_version_text(card.driver, card.version)}",
        "Reboot if the driver was just upgraded. Otherwise use the library that came with the module: take "
        f"other copies, such as a 'compat' folder, off the library path, or set {platform.library_variable}.",
    )


def wsl_obstacle(platform: Platform, scan: Scan) -> Obstacle | None:
    if scan.environment != "wsl":
        return None
    obstacle = obstacle_at(scan.root, platform.vendor, "/dev/dxg")
    if obstacle and obstacle.code == "node-missing":
        return obstacle._replace(
            remedy="Use WSL 2, and install the GPU's driver in Windows. Start a container with "
            "`--gpus all`, or with `--device /dev/dxg` and a mount of /usr/lib/wsl."
        )
    if obstacle is None and platform.vendor == "amd" and os.environ.get(_DXG_VARIABLE) != "1":
        cause = f"under WSL, some ROCm versions look for a GPU only with {_DXG_VARIABLE}=1"
        return Obstacle("wsl-amd-detection", cause, f"If this machine has an AMD GPU, set {_DXG_VARIABLE}=1.")
    return obstacle


def obstacles(platform: Platform, scan: Scan) -> list[Obstacle]:
    """Why the vendor's driver may see no device."""
    found = [card.obstacle or card.doubt for card in scan.cards_of(platform.vendor)]
    return list(dict.fromkeys(filter(None, [*found, wsl_obstacle(platform, scan)])))


def explained(platform: Platform, scan: Scan, report: PlatformReport) -> PlatformReport:
    """A driver says just "no device". Add the mask or the node that is behind it."""
    if report.status not in ("no-device", "error"):
        return report
    causes = [obstacle.cause for obstacle in obstacles(platform, scan)[:3]]
    if explanation := masks(platform, scan).explanation:
        causes.insert(0, f"the mask is {explanation}")
    if not causes:
        return report
    return report._replace(detail=f"{(report.detail or '').rstrip('.')}. Also: {'; '.join(causes)}.")
