"""AMD's real HIP runtime over emulated GPUs. README.md says what they model."""

import functools
import subprocess
from pathlib import Path

import pytest

from tests.rigs.amd import machine
from tests.rigs.rig import Rig, build, cached, launcher
from tests.support import components

HERE = Path(__file__).parent
# conda-forge's 6.3 is pinned. Debian's move with their suites, so HIP 7 has no minor version here.
RUNTIMES = {"5.7": "libamdhip64-5.7", "6.3": "libamdhip64", "6.4": "libamdhip64-6.4", "7": "libamdhip64-7"}
COMPILER_FLAGS = ("-std=c++20", "-shared", "-fPIC", "-Wall", "-Werror")


@functools.cache
def rig(version: str = "7", gpus: int | str = 2, arch: str = "gfx90a", links: str = "xgmi") -> Rig:
    """A machine with these GPUs, under one of `RUNTIMES`. See `machine.describe` for the rest."""
    library = runtime(version)
    if (library.parent / "ld-linux-x86-64.so.2").exists():
        python = launcher([kernel_driver()], [library.parent])
    else:  # conda-forge's libraries find each other, but need their libstdc++ before the system's comes in
        python = launcher([library.parent / "libstdc++.so.6", kernel_driver()])
    shape = int(gpus), arch, links
    root = cached("amd-machine", [Path(machine.__file__), shape], lambda to: machine.describe(to, *shape))
    return Rig(
        python,
        {
            "GPURT_HIP_LIBRARY": library,
            "GPURT_SYSROOT": root,
            "RIG_KFD_ROOT": root,
            "AMD_COMGR_CACHE_DIR": components.CACHE / "rigs" / "comgr",
            # With HIP's usual four, some streams would share a hardware queue, and that would hide races.
            "GPU_MAX_HW_QUEUES": 64,
        },
    )


def each_version(*, always: tuple[str, ...]) -> list:
    """A test's parameters. The versions that are not `always` run are left to tox."""
    return [pytest.param(each, marks=() if each in always else pytest.mark.more_rigs) for each in RUNTIMES]


def runtime(version: str) -> Path:
    """The library itself, once it is known that a moving suite still gives what is expected of it."""
    folder, source = components.path(RUNTIMES[version]), components.COMPONENTS[RUNTIMES[version]].source
    library, loader = folder / f"libamdhip64.so.{version[0]}", folder / "ld-linux-x86-64.so.2"
    if loader.exists():
        if not any(folder.glob(f"libamdhip64.so.{version}.*")):
            components.skip_or_fail(f"{folder} holds no HIP {version}. {source.has_changed()}")
        for part in (library, *folder.glob("libamd_comgr.so.?")):  # HIP loads comgr by itself, later
            command = [loader, "--inhibit-cache", "--library-path", folder, "--list", part]
            listed = subprocess.run(command, capture_output=True, text=True)
            if listed.returncode:
                components.skip_or_fail(f"HIP {version} does not load: {listed.stderr}{source.has_changed()}")
    return library


def kernel_driver() -> Path:
    """The library that plays the kernel driver and the GPUs."""
    sources = sorted((HERE / "card").iterdir())
    flags = (*COMPILER_FLAGS, "-O1", "-U_FORTIFY_SOURCE", "-fvisibility=hidden")

    def make(folder: Path) -> None:
        # Debian 12's kfd_ioctl.h includes this header, for its integer types, but does not ship it.
        (folder / "drm").mkdir()
        (folder / "drm/drm.h").write_text("#include <linux/types.h>\n")
        units = [source for source in sources if source.suffix == ".cpp"]
        build("g++", *flags, "-idirafter", folder, *units, "-o", folder / "card.so")

    return cached("amd-card", [*sources, flags], make) / "card.so"
