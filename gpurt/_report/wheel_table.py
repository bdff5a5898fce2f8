"""PyTorch's own builds, release by release. docs/internals/wheel-sources.md has the sources."""

from __future__ import annotations

from .._core.record import Record

INDEX = "https://download.pytorch.org/whl/"

LINUX, LINUX_ARM, WINDOWS = "linux x86_64", "linux aarch64", "windows x86_64"
CPU_HOSTS = (LINUX, LINUX_ARM, "linux s390x", WINDOWS, "windows aarch64", "darwin aarch64")


class Build(Record):
    variant: str
    vendor: str
    targets: dict[str, str]  # by host, the architectures that it holds code for
    cuda: tuple[int, int] | None = None


def _cuda(major: int, minor: int, x86: str, arm: str) -> Build:
    return Build(f"cu{major}{minor}", "nvidia", {LINUX: x86, WINDOWS: x86, LINUX_ARM: arm}, (major, minor))


def _rocm(version: str, more: str) -> Build:
    always = "gfx908 gfx90a gfx942 gfx950 gfx1030 gfx1100 gfx1101 gfx1102 gfx1150 gfx1151 gfx1200 gfx1201"
    return Build(f"rocm{version}", "amd", {LINUX: f"{always} {more}"})


_FROM_TURING = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"
_CU126 = _cuda(12, 6, "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90", "sm_80 sm_90")
_CU128 = _cuda(12, 8, _FROM_TURING, "sm_80 sm_90 sm_100 sm_120")
_CU130 = _cuda(13, 0, _FROM_TURING, "sm_80 sm_90 sm_100 sm_110 sm_120")
_CU132 = _cuda(13, 2, _FROM_TURING, "sm_80 sm_90 sm_100 sm_110 sm_120")
_ARC = "dg2 bmg mtl arl-h lnl ptl"
_XPU = Build("xpu", "intel", {LINUX: f"pvc {_ARC}", WINDOWS: _ARC})

# The newest release comes first, and in each the build to prefer. Every release has a `cpu` build too.
RELEASES = {
    "2.16": (_CU132,),
    "2.15": (_CU132, _rocm("10.0", "gfx1103"), _XPU),
    "2.14": (_CU130, _CU132, _CU126, _rocm("7.14", "gfx1103"), _rocm("7.2", "gfx900 gfx1103"), _XPU),
    "2.13": (_CU130, _CU132, _CU126, _rocm("7.2", "gfx900 gfx1103"), _XPU),
    "2.12": (_CU130, _CU132, _CU126, _rocm("7.2", "gfx900"), _XPU),
    "2.11": (_CU130, _CU128, _CU126, _rocm("7.2", "gfx900"), _XPU),
}

# By CUDA's major version: a build runs on any driver of its major or a later one.
MINIMUM_DRIVER: dict[int, dict[str, tuple[int, ...]]] = {
    12: {"linux": (525, 60, 13), "windows": (528, 33)},
    13: {"linux": (580,), "windows": (580,)},
}

# Jetson chips run the code of their major version only from this CUDA version on, or never (None).
JETSON_FROM_CUDA = {"sm_53": None, "sm_62": None, "sm_72": None, "sm_87": (13, 2)}
RENAMED = {"sm_101": "sm_110"}

# An architecture of a later generation is newer than this table. Intel's have a number only if unnamed.
LAST_GENERATION = {"nvidia": 12, "amd": 12, "intel": 12}

# Architectures that PyTorch builds for, but for which no build can be recommended.
WITHHELD = {
    "gfx906": "the builds list it, but their rocBLAS is reported to fail on it after ROCm 6.3",
    "gfx1250": "PyTorch's development branch builds for it, and no release is known to",
}

VENDOR_BUILDS = {
    "jetson": "NVIDIA has its own PyTorch build for each JetPack release: see its 'PyTorch for Jetson'",
    "mthreads": "Moore Threads has its own torch and torch_musa: see https://github.com/MooreThreads/torch_musa",
    "amd": "AMD has its own PyTorch builds for more GPUs and for Windows: see https://github.com/ROCm/TheRock",
}
