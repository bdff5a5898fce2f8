"""Intel's real Level Zero driver over emulated GPUs. README.md says what they model."""

import contextlib
import ctypes
import functools
import os
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tests.rigs.intel import machine
from tests.rigs.rig import Rig, build, cached, launcher
from tests.support import components

HERE = Path(__file__).parent
COMPONENT = "level-zero-driver"
DRIVER = "libze_intel_gpu.so.1"
LAST_CHECKED = f"{DRIVER}.15.39122"  # release 26.27


@functools.cache
def rig(*cards: str, without: str | None = None) -> Rig:
    """A machine with these cards of `machine.MODELS`, or two B580s. It lacks the libraries `without`."""
    cards = cards or ("b580", "b580")
    root = cached("intel-machine", [Path(machine.__file__), cards], lambda to: machine.describe(to, cards))
    folder = libraries()
    if without:
        kept = sorted(set(folder.iterdir()) - set(folder.glob(without)))
        folder = cached("intel-libraries", map(str, kept), lambda to: link_into(to, *kept))
    return Rig(
        launcher([kernel_driver()], [folder]),
        {
            "GPURT_XPU_LIBRARY": folder / "libze_loader.so.1",
            "GPURT_SYSROOT": root,
            "XE_ROOT": root,
            # The loader looks for the driver's file by itself, and knows nothing of the launcher's folders.
            "LD_LIBRARY_PATH": _outside_the_launcher(),
            "PATH": f"{_outside_the_launcher()}{os.pathsep}{os.environ['PATH']}",
            "NEO_CACHE_DIR": cached("intel-kernels", [libraries()], lambda to: None),
            # Direct submission works too, but its ring is polled, which keeps a core busy.
            "NEOReadDebugKeys": 1,
            "EnableDirectSubmission": 0,
        },
    )


@functools.cache
def libraries() -> Path:
    """Intel's libraries, once it is known that a moving suite still gives what is expected of it."""
    folder = components.path(COMPONENT)
    for name in ("libze_loader.so.1", DRIVER, "libigc.so.2", "libiga64.so.2", "libigdfcl.so.2"):
        listed = subprocess.run([*_under(folder), "--list", folder / name], capture_output=True, text=True)
        if listed.returncode:
            changed = components.COMPONENTS[COMPONENT].source.has_changed()
            components.skip_or_fail(f"{name} does not load: {listed.stderr}{changed}")
    return folder


def kernel_driver() -> Path:
    """The library that plays the kernel driver and the cards."""
    sources, headers = sorted((HERE / "card").iterdir()), libraries()
    flags = ("-O2", "-shared", "-fPIC", "-pthread", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE")
    flags += ("-Wall", "-Wextra", "-Werror", f"-I{headers}")

    def make(folder: Path) -> None:
        units = [source for source in sources if source.suffix == ".c"]
        build("gcc", *flags, *units, "-o", folder / "card.so", "-lm")

    return cached("intel-card", [*sources, flags], make) / "card.so"


def spirv(source: str) -> Path:
    """The file that Intel's compiler makes of this OpenCL C. Any of the cards can load it."""

    def make(folder: Path) -> None:
        (folder / "kernels.cl").write_text(source)
        options = ("-file", folder / "kernels.cl", "-spv_only", "-device", "bmg", "-out_dir", folder)
        build(str(_outside_the_launcher() / "ocloc"), "compile", *options)

    return next(cached("intel-spirv", [source, libraries()], make).glob("*.spv"))


@contextlib.contextmanager
def held(card: int) -> Iterator[None]:
    """For code that runs on the rig: meanwhile, the card starts no work."""
    hold = ctypes.CDLL(None).xe_hold
    hold(card, True)
    try:
        yield
    finally:
        hold(card, False)


def link_into(folder: Path, *files: Path) -> None:
    for file in files:
        (folder / file.name).symlink_to(file)


def _under(folder: Path) -> list[str]:
    """How to start a program under the C library in this folder."""
    return [str(folder / "ld-linux-x86-64.so.2"), "--library-path", str(folder)]


def _outside_the_launcher() -> Path:
    """A folder with the driver and `ocloc`, but no C library, which would break the system's programs."""
    command = shlex.join([*_under(libraries()), str(next(libraries().glob("ocloc*")))])

    def make(folder: Path) -> None:
        link_into(folder, libraries() / DRIVER)
        (folder / "ocloc").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "ocloc").chmod(0o755)

    return cached("intel-paths", [command], make)
