"""The profiler hooks of NVIDIA, Moore Threads and AMD. Each is skipped where its library is absent."""

from __future__ import annotations

from ctypes import c_char_p, c_int, c_uint64

from .._backend.bindings import Returns, bind
from .._system.loader import LibrarySpec, open_optional
from .amd import driver as hip
from .nvidia.driver import CUDA_ERROR_STUB_LIBRARY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._backend.bindings import Table
    from .nvidia.driver import CudaDriver

CUDA_ERROR_PROFILER_DISABLED = 5

NVTX_FUNCTIONS: Table = {
    "push": ("nvtxRangePushA", Returns(c_int), c_char_p),
    "pop": ("nvtxRangePop", Returns(c_int)),
}
NVTX = LibrarySpec(
    linux_names=("libnvtx3interop.so.1", "libnvToolsExt.so.1"),
    windows_names=("nvtx3interop.dll", "nvToolsExt64_1.dll"),
    required_symbol="nvtxRangePushA",
    folders=(
        "$SITE/nvidia/cu*/lib",
        "$SITE/nvidia/nvtx/lib",
        "$SITE/nvidia/nvtx/bin",
        "$SITE/torch/lib",
        "$CUDA_HOME/lib64",
        "$CUDA_PATH/lib64",
        "$CUDA_PATH/bin",
        "/usr/local/cuda/lib64",
    ),
)

ROCTX_FUNCTIONS: Table = {
    "push": ("roctxRangePushA", Returns(c_int), c_char_p),
    "pop": ("roctxRangePop", Returns(c_int)),
    "resume": ("roctxProfilerResume", Returns(c_int), c_uint64),
    "pause": ("roctxProfilerPause", Returns(c_int), c_uint64),
}
ROCTX = LibrarySpec(
    linux_names=("librocprofiler-sdk-roctx.so.1", "librocprofiler-sdk-roctx.so"),
    windows_names=(),
    required_symbol="roctxRangePushA",
    first_folders=hip.WHEEL_FOLDERS,
    folders=hip.ROCM_FOLDERS,
)
OLD_ROCTX = ROCTX._replace(linux_names=("libroctx64.so.4", "libroctx64.so"))  # ranges, but no pause
_ALL_THREADS = 0


class _Ranges:
    def __init__(self, table: Table, *specs: LibrarySpec) -> None:
        library = open_optional(*specs)
        self._hooks = {name: library and bind(library, row) for name, row in table.items()}

    def _call(self, name: str, *arguments: object) -> bool:
        if hook := self._hooks[name]:
            hook(*arguments)
        return bool(hook)

    def push_range(self, name: bytes) -> None:
        self._call("push", name)

    def pop_range(self) -> None:
        self._call("pop")


class CudaProfiler(_Ranges):
    def __init__(self, driver: CudaDriver, *range_libraries: LibrarySpec) -> None:
        super().__init__(NVTX_FUNCTIONS, *range_libraries)
        self._driver = driver

    def set_collecting(self, on: bool) -> bool:
        driver = self._driver
        operation = "profiler_start" if on else "profiler_stop"
        # Some MUSA versions export placeholders that answer as a stub does.
        no_hook = (*driver.unsupported_codes, CUDA_ERROR_STUB_LIBRARY, CUDA_ERROR_PROFILER_DISABLED)
        return driver.api.has(operation) and driver.api.answered(operation, declining=no_hook)


class RoctxProfiler(_Ranges):
    """HIP's own `hipProfilerStart` only ever fails, so it is never called."""

    def __init__(self) -> None:
        super().__init__(ROCTX_FUNCTIONS, ROCTX, OLD_ROCTX)

    def set_collecting(self, on: bool) -> bool:
        return self._call("resume" if on else "pause", _ALL_THREADS)
