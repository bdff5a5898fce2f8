"""Work on HIP."""

from __future__ import annotations

from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from typing import TYPE_CHECKING

from ..._backend.execution import Dim3
from ..._backend.host_memory import made
from ..cuda_like.execution import CudaLikeExecution

if TYPE_CHECKING:
    from ..._backend.bindings import Table
    from .driver import HipDriver

hipDeviceAttributeMemoryPoolsSupported = 88
hipMemcpyDefault = 4

Handle = c_void_p
Out = POINTER(c_void_p)

FUNCTIONS: Table = {
    "priority_range": ("hipDeviceGetStreamPriorityRange", POINTER(c_int), POINTER(c_int)),
    "create_stream": ("hipStreamCreateWithPriority", Out, c_uint, c_int),
    "destroy_stream": ("hipStreamDestroy", Handle),
    "stream_device": ("hipStreamGetDevice", Handle, POINTER(c_int)),
    "query_stream": ("hipStreamQuery", Handle),
    "synchronize_stream": ("hipStreamSynchronize", Handle),
    "wait_for_event": ("hipStreamWaitEvent", Handle, Handle, c_uint),
    "create_event": ("hipEventCreateWithFlags", Out, c_uint),
    "destroy_event": ("hipEventDestroy", Handle),
    "record_event": ("hipEventRecord", Handle, Handle),
    "query_event": ("hipEventQuery", Handle),
    "synchronize_event": ("hipEventSynchronize", Handle),
    "elapsed_time": ("hipEventElapsedTime", POINTER(c_float), Handle, Handle),
    "allocate": ("hipMalloc", Out, c_size_t),
    "free": ("hipFree", c_void_p),
    "allocate_ordered": ("hipMallocAsync", Out, c_size_t, Handle),
    "free_ordered": ("hipFreeAsync", c_void_p, Handle),
    "allocate_host": ("hipHostMalloc", Out, c_size_t, c_uint),
    "free_host": ("hipHostFree", c_void_p),
    "pointer_attribute": ("hipPointerGetAttribute", c_void_p, c_int, c_void_p),
    "copy": ("hipMemcpyAsync", c_void_p, c_void_p, c_size_t, c_int, Handle),
    "fill": ("hipMemsetD8Async", c_void_p, c_ubyte, c_size_t, Handle),
    "load_module": ("hipModuleLoadData", Out, c_void_p),
    "unload_module": ("hipModuleUnload", Handle),
    "find_kernel": ("hipModuleGetFunction", Out, Handle, c_char_p),
    "launch": ("hipModuleLaunchKernel", Handle, *[c_uint] * 7, Handle, c_void_p, c_void_p),
    "begin_capture": ("hipStreamBeginCapture", Handle, c_int),
    "end_capture": ("hipStreamEndCapture", Handle, Out),
    "is_capturing": ("hipStreamIsCapturing", Handle, POINTER(c_int)),
    "exchange_capture_mode": ("hipThreadExchangeStreamCaptureMode", POINTER(c_int)),
    "instantiate": ("hipGraphInstantiateWithFlags", Out, Handle, c_uint64),
    "old_instantiate": ("hipGraphInstantiate", Out, Handle, Out, c_char_p, c_size_t),
    "destroy_recording": ("hipGraphDestroy", Handle),
    "launch_graph": ("hipGraphLaunch", Handle, Handle),
    "destroy_graph": ("hipGraphExecDestroy", Handle),
}


class HipExecution(CudaLikeExecution):
    table = FUNCTIONS
    memory_pools_attribute = hipDeviceAttributeMemoryPoolsSupported
    device_pointer = c_void_p
    has_array_interface = True

    def __init__(self, driver: HipDriver) -> None:
        super().__init__(driver)
        self._images: dict[int, bytes] = {}  # HIP may read a module's image again after loading it

    def ask_stream_device(self, stream: int) -> int | None:
        if not self.api.has("stream_device"):
            return None
        index = c_int()
        self.api.stream_device(stream, index)
        return index.value

    def copy(self, dst: int, src: int, nbytes: int, stream: int) -> None:
        # This serves peers too: a capture would not record hipMemcpyPeerAsync.
        self.api.copy(dst, src, nbytes, hipMemcpyDefault, stream)

    def load_module(self, index: int, image: bytes) -> int:
        module = made(self.api.load_module, image)
        self._images[module] = image
        return module

    def unload_module(self, module: int) -> None:
        image = self._images.pop(module, None)  # before the handle can be reused
        super().unload_module(module)
        del image

    def prepare_launch(self, kernel: int, grid: Dim3, block: Dim3, shared_memory: int) -> None:
        """HIP counts threads in 32 bits, and would let the y and z axes wrap."""
        if (grid[0] * block[0] | grid[1] * block[1] | grid[2] * block[2]) >> 32:
            raise ValueError(
                f"grid {grid} times block {block} overflows: HIP allows under 2**32 threads an axis"
            )
