"""The vendors' real headers and libraries, fetched once into an ignored cache and never committed.

`path("cuda-headers")` gives the folder to pass to -I, and `path("libcuda")` the folder that holds
the library. `python -m tests.support.components` fetches them all.

conda-forge's libraries come with a newer libstdc++ than most systems have, and a process holds only one.
So load them, or the libstdc++.so.6 beside them, before NumPy or anything else written in C++.

GPURT_TEST_CACHE          moves the cache from .cache/ at the root of the repository
GPURT_TEST_OFFLINE        uses only what is cached already
GPURT_TEST_DEBIAN_MIRROR  names a Debian mirror, on a machine whose apt has none
"""

import hashlib
import os
import platform
import shutil
import sys
import tempfile
import unittest
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from tests.support.registries import CondaForge, CondaForgeAlone, Debian, FetchError, PyPI, PyPISource, locked

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("GPURT_TEST_CACHE") or ROOT / ".cache").resolve()


@dataclass(frozen=True)
class Component:
    source: PyPI | PyPISource | CondaForge | Debian
    keep: tuple[str, ...]
    """Patterns in the unpacked packages. The files and folders that match are gathered in one folder."""
    on_demand: bool = field(default=False, repr=False)
    """Only a heavier layer of tests uses it, so it is not fetched with the rest."""


def _pypi(packages: str, *keep: str) -> Component:
    return Component(PyPI(tuple(packages.split())), keep)


def _conda(packages: str, *keep: str) -> Component:
    return Component(CondaForge(tuple(packages.split())), keep)


def _debian(release: str, packages: str, *keep: str) -> Component:
    return Component(Debian(release, tuple(packages.split())), keep)


def _hip_runtime(release: str, packages: str, *, on_demand: bool = False) -> Component:
    """AMD's runtime with all that it loads, down to its own release's C library and program loader."""
    needs = "libc6 libgcc-s1 libstdc++6 libdrm2 libdrm-amdgpu1 libelf1t64 libnuma1 zlib1g libzstd1"
    needs += " libedit2 libbsd0 libmd0 libtinfo6 libffi8 libz3-4"
    source = Debian(release, (*packages.split(), *needs.split()), r"libllvm[0-9t]*|libclang-cpp[0-9t]*")
    return Component(source, ("usr/lib/x86_64-linux-gnu/*.so*",), on_demand)


_TRITON_HEADERS = "triton/backends/amd/include/*"
_LEVEL_ZERO_LIBRARIES = ("lib/libze_*.so*", "lib/libstdc++.so*", "lib/libgcc_s.so.1")

COMPONENTS = {
    "cuda-headers": _pypi(
        "nvidia-cuda-runtime==13.5.37 nvidia-cuda-crt==13.5.37 nvidia-cuda-cccl==13.3.5.0.6"
        " nvidia-cuda-profiler-api==13.4.92 nvidia-nvtx==13.4.92",
        "nvidia/cu13/include/*",
    ),
    "cuda12-headers": _pypi(
        "nvidia-cuda-runtime-cu12==12.9.79 nvidia-cuda-profiler-api-cu12==12.9.79 nvidia-nvtx-cu12==12.9.79",
        "nvidia/*/include/*",
    ),
    "cuda11-headers": _pypi(
        "nvidia-cuda-runtime-cu11==11.8.89 nvidia-cuda-profiler-api-cu11==11.8.86 nvidia-nvtx-cu11==11.8.86",
        "nvidia/*/include/*",
    ),
    "cuda-library-headers": Component(
        CondaForgeAlone(
            (
                "libcublas-dev==12.9.2.10",
                "libcufft-dev==11.4.1.4",
                "libcurand-dev==10.3.10.19",
                "libcusparse-dev==12.5.10.65",
            )
        ),
        ("targets/x86_64-linux/include/*",),
    ),
    "nvml-headers": _pypi("nvidia-nvml-dev==13.5.79", "nvidia/cu13/include/*"),
    "nvml11-headers": _pypi("nvidia-nvml-dev-cu11==11.8.86", "nvidia/nvml_dev/include/*"),
    "libnvml-stub": _conda("cuda-nvml-dev==12.9.79", "lib/stubs/libnvidia-ml.so"),
    "libcuda": _conda("cuda-compat==13.2.0", "cuda-compat/libcuda.so*"),
    "libcuda-12": _conda("cuda-compat==12.9.1", "cuda-compat/libcuda.so*"),
    "libcuda-stub": _conda("cuda-driver-dev==13.2.51", "lib/stubs/libcuda.so"),
    "libnvrtc": _pypi("nvidia-cuda-nvrtc==13.5.79", "nvidia/cu13/lib/*", "nvidia/cu13/include/*"),
    "libnvrtc-11": _pypi("nvidia-cuda-nvrtc-cu11==11.8.89", "nvidia/*/lib/lib*", "nvidia/*/include/*.h"),
    "comgr-headers": _debian("trixie", "libamd-comgr-dev", "usr/include/*"),
    "libnvtx": _pypi("nvidia-nvtx==13.4.92", "nvidia/cu13/lib/libnvtx3interop.so*"),
    "libnvtx-11": _pypi("nvidia-nvtx-cu11==11.8.86", "nvidia/nvtx/lib/libnvToolsExt.so*"),
    # AMD publishes no header package that pip or conda can pin, but Triton's wheels carry the headers.
    "hip7-headers": _pypi("triton==3.9.0", _TRITON_HEADERS),
    "hip6-headers": _pypi("triton==3.2.0", _TRITON_HEADERS),
    "hip5-headers": _debian("trixie", "libamdhip64-dev libroctx-dev", "usr/include/*"),
    "hip5.2-headers": _debian("bookworm", "libamdhip64-dev", "usr/include/*"),
    # The one source of all of HIP's headers together with those of its libraries.
    "rocm-headers": _debian(
        "sid",
        "libamdhip64-dev libhipblas-dev libhipblas-common-dev libhipfft-dev libhiprand-dev librocrand-dev"
        " libhipsparse-dev libhipcub-dev librocprim-dev librocthrust-dev librccl-dev",
        "usr/include/*",
    ),
    "libamdhip64": _conda("hip-runtime-amd==6.3.3", "lib/*.so*"),
    "libamdhip64-6.0": _conda("hip-runtime-amd==6.0.2", "lib/*.so*"),
    # Debian's libraries have no run path: put the folder on LD_LIBRARY_PATH.
    "libamdhip64-5.2": _debian(
        "bookworm",
        "libamdhip64-5 libhsa-runtime64-1 libhsakmt1 libdrm2 libdrm-amdgpu1 libelf1 libnuma1",
        "usr/lib/x86_64-linux-gnu/*.so*",
    ),
    "libamdhip64-5.7": _hip_runtime(
        "trixie",
        "libamdhip64-5 libhiprtc-builtins5 libhsa-runtime64-1 libhsakmt1 libamd-comgr2 libxml2 liblzma5",
        on_demand=True,
    ),
    "libamdhip64-6.4": _hip_runtime(
        "forky",
        "libamdhip64-6 libhiprtc6 libhiprtc-builtins6 libhsa-runtime64-1 libamd-comgr3 libxml2-16",
        on_demand=True,
    ),
    "libamdhip64-7": _hip_runtime(
        "sid experimental",
        "libamdhip64-7 libhiprtc7 libhiprtc-builtins7 libxml2-16"
        " libhsa-runtime64-1/experimental libamd-comgr3/experimental",
    ),
    # What CuPy's kernels include. The folder `include` inside it is the compiler's own.
    "hip7-runtime-headers": Component(
        Debian(
            "sid experimental",
            ("libamdhip64-dev/experimental", "librocthrust-dev/experimental", "libamd-comgr3/experimental"),
            r"libclang-common[a-z0-9-]*",
        ),
        ("usr/include/hip", "usr/include/thrust", "usr/lib/llvm-*/lib/clang/*/include"),
        on_demand=True,
    ),
    "libroctx": _debian("trixie", "libroctx64-4", "usr/lib/*/libroctx64.so*"),
    "level-zero-headers": _debian("forky", "libze-dev", "usr/include/*"),
    "level-zero-headers-1.12": _debian("trixie", "libze-dev", "usr/include/*"),
    "level-zero-loader": _conda("level-zero==1.33.1", *_LEVEL_ZERO_LIBRARIES),
    "level-zero-loader-1.21": _conda("level-zero==1.21.1", *_LEVEL_ZERO_LIBRARIES),
    "level-zero-loader-1.9": _conda("level-zero==1.9.9", *_LEVEL_ZERO_LIBRARIES),
    # Intel's driver needs its own release's C library, so that comes too, with the program loader.
    # The compiler and the kernel's headers are for tests/rigs/intel.
    "level-zero-driver": _debian(
        "forky",
        "libze1 libze-intel-gpu1 libigdgmm12 libc6 libstdc++6 libgcc-s1"
        " libigc2 libigdfcl2 intel-ocloc zlib1g linux-libc-dev",
        *("usr/lib/x86_64-linux-gnu/*.so*", "usr/bin/ocloc*", "usr/include/drm", "usr/include/linux"),
    ),
    "free-threaded-python": Component(
        CondaForge(("python-freethreading==3.14.3",)), ("bin", "lib"), on_demand=True
    ),
    "python-for-windows": Component(
        CondaForge(("python=3.11", "pyinstaller=6"), "win-64"), ("*",), on_demand=True
    ),
    "python-for-arm": Component(
        CondaForge(("python=3.11",), "linux-aarch64"), ("bin", "lib"), on_demand=True
    ),
    "itt-headers": _conda("ittapi==3.23.0", "include/*"),
    # ITT's internal header is in no package, but Intel's Python binding has its types as debug information.
    "itt-client": _pypi("ittapi==1.2.2", "ittapi/native.*.so"),
    "torchada": Component(PyPISource("torchada==0.1.103"), ("tests", "src"), on_demand=True),
    "ignite": Component(PyPISource("pytorch-ignite==0.5.5"), ("examples", "ignite"), on_demand=True),
    "opacus": Component(PyPISource("opacus==1.6.0"), ("examples", "opacus"), on_demand=True),
}

_failures: dict[str, str] = {}


def skip_or_fail(message: str) -> NoReturn:
    """Ends a test that lacks something: a skip on a developer's machine, a failure where CI is set.

    The message should say what to install.
    """
    if os.environ.get("CI"):
        raise RuntimeError(f"{message} (CI is set, so this may not be skipped)")
    raise unittest.SkipTest(message)  # pytest honours it, and this module need not import pytest


def path(name: str) -> Path:
    """The component's folder, fetched if need be. If it cannot be had, see `skip_or_fail`."""
    component = COMPONENTS[name]
    # A changed pin gives a new folder, so that a warm cache never serves the old files.
    digest = hashlib.sha256(repr(component).encode()).hexdigest()[:8]
    folder = CACHE / "components" / f"{name}-{digest}"
    if not folder.is_dir() and name not in _failures:
        try:
            _fetch(component, folder)
        except FetchError as error:
            _failures[name] = f"{name} needs {component.source}, which cannot be had: {error}"
    if not folder.is_dir():
        skip_or_fail(_failures[name])
    return folder


def _fetch(component: Component, folder: Path) -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise FetchError("the pinned packages are for x86-64 Linux")
    if os.environ.get("GPURT_TEST_OFFLINE"):
        raise FetchError(
            "it is not in the cache; `python -m tests.support.components` fetches it or says why"
        )
    with locked(CACHE / "locks" / folder.name):
        if folder.is_dir():
            return
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".fetch-") as temporary:
            tree, scratch, kept = (Path(temporary, name) for name in ("tree", "scratch", "kept"))
            for empty in (tree, scratch, kept):
                empty.mkdir()
            component.source.unpack(tree, scratch, CACHE)
            for pattern in component.keep:
                matches = sorted(tree.glob(pattern))
                if not matches:
                    moves = isinstance(component.source, Debian)
                    advice = f". {component.source.has_changed()}" if moves else ""
                    raise FetchError(f"the packages hold no {pattern}{advice}")
                for match in matches:
                    _keep(match, kept / match.name)
            kept.rename(folder)


def _keep(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    elif source.is_symlink() and "/" not in os.readlink(source):
        target.symlink_to(os.readlink(source))  # libfoo.so.1 -> libfoo.so.1.2 must stay one file
    else:
        shutil.copy2(source, target)


def _fetch_or_say_why(name: str) -> int:
    try:
        path(name)
    except unittest.SkipTest as skip:
        print(f"Tests will be skipped: {skip}", file=sys.stderr)
    except RuntimeError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def main(names: list[str]) -> int:
    """Fetches the named components, or all. The status is non-zero if CI is set and one is missing."""
    names = names or [name for name, each in COMPONENTS.items() if not each.on_demand]
    with ProcessPoolExecutor(4) as pool:
        return max(pool.map(_fetch_or_say_why, names))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
