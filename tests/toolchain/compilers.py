"""The real compilers. `python -m tests.toolchain.compilers` gets them all ahead of the tests."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import components

NVCC_VERSION = "13.5.37"
NVCC_WHEELS = (
    f"nvidia-cuda-nvcc=={NVCC_VERSION}",
    "nvidia-nvvm==13.5.79",
    "nvidia-cuda-crt==13.5.79",
    "nvidia-cuda-runtime==13.5.76",
    "nvidia-cuda-cccl==13.3.5.0.6",
)
DEBIAN_PACKAGES = {"hipcc": "hipcc", "clang-19": "clang-19", "ld.lld-19": "lld-19", "g++": "g++"}


def _run(*command) -> None:
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        components.skip_or_fail(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")


@functools.cache
def nvcc_site() -> Path:
    """A folder laid out as site-packages, with NVIDIA's wheels of nvcc in it."""
    site = components.CACHE / "compilers" / f"nvcc-{NVCC_VERSION}"
    with components.locked(components.CACHE / "locks" / site.name):
        if not site.is_dir():
            partial = site.with_name(f"{site.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            _run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", partial, *NVCC_WHEELS)
            partial.rename(site)
    return site


@functools.cache
def program(name: str) -> str:
    """The path of one of Debian's programs. Only in CI, as root, is a missing one installed."""
    if not shutil.which(name) and os.environ.get("CI") and os.geteuid() == 0:
        with components.locked(components.CACHE / "locks" / "apt"):
            _run("apt-get", "update")
            _run("apt-get", "install", "-y", "--no-install-recommends", DEBIAN_PACKAGES[name])
    path = shutil.which(name)
    if path is None:
        components.skip_or_fail(f"{name} is missing: apt-get install {DEBIAN_PACKAGES[name]}")
    return path


if __name__ == "__main__":
    print(nvcc_site(), *map(program, DEBIAN_PACKAGES), sep="\n")
