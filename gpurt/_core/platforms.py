"""The table of platforms, in the order in which the top level tries them."""

from __future__ import annotations

import gpurt

from .record import Record


class Platform(Record):
    name: str
    vendor: str  # as the OS scan spells it
    title: str  # as people spell it
    spellings: tuple[str, ...]
    driver_module: str
    torch_device: str
    collective_backend: str
    mask_variables: tuple[str, ...]

    @property
    def library_variable(self) -> str:
        return f"GPURT_{self.name.upper()}_LIBRARY"

    def describe_devices(self, count: int) -> str:
        name = self.name
        return f"{count} devices, {name}:0 to {name}:{count - 1}" if count > 1 else f"one device, {name}:0"


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform(
            name="cuda",
            vendor="nvidia",
            title="NVIDIA",
            spellings=("nvidia",),
            driver_module="gpurt._vendors.nvidia.driver",
            torch_device="cuda",
            collective_backend="nccl",
            mask_variables=("CUDA_VISIBLE_DEVICES",),
        ),
        Platform(
            name="hip",
            vendor="amd",
            title="AMD",
            spellings=("rocm", "amd"),
            driver_module="gpurt._vendors.amd.driver",
            torch_device="cuda",
            collective_backend="nccl",
            mask_variables=("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        ),
        Platform(
            name="musa",
            vendor="mthreads",
            title="Moore Threads",
            spellings=("mthreads",),
            driver_module="gpurt._vendors.mthreads.driver",
            torch_device="musa",
            collective_backend="mccl",
            mask_variables=("MUSA_VISIBLE_DEVICES",),
        ),
        Platform(
            name="xpu",
            vendor="intel",
            title="Intel",
            spellings=("level_zero", "intel"),
            driver_module="gpurt._vendors.intel.driver",
            torch_device="xpu",
            collective_backend="xccl",
            mask_variables=("ZE_AFFINITY_MASK",),
        ),
    )
}


def find(spelling: str) -> Platform | None:
    """The platform of that name, in any of its spellings and any letter case."""
    word = spelling.strip().lower().replace("-", "_")
    for platform in PLATFORMS.values():
        if word == platform.name or word in platform.spellings:
            return platform
    return None


def lookup(spelling: object) -> Platform:
    """Like `find`, but an unknown name raises."""
    platform = find(spelling) if isinstance(spelling, str) else None
    if platform is None:
        raise gpurt.InvalidDeviceError(f"unknown platform {spelling!r}: use one of {accepted_names()}")
    return platform


def accepted_names() -> str:
    return ", ".join(f"{row.name} ({', '.join(row.spellings)})" for row in PLATFORMS.values())
