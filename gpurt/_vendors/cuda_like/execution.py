"""Work on CUDA, MUSA and HIP, whose calls differ mostly in name."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from ctypes import addressof, byref, c_float, c_int, c_void_p
from struct import Struct
from typing import TYPE_CHECKING, Any

from ..._backend.bindings import Bindings
from ..._backend.execution import Dim3, Execution
from ..._backend.host_memory import created, made
from .statuses import CUDA_ERROR_INVALID_VALUE

if TYPE_CHECKING:
    from ..._backend.bindings import Table
    from .driver import CudaLikeDriver

CUDA_ERROR_NOT_FOUND = 500
CUDA_ERROR_NOT_READY = 600
CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906
CU_STREAM_NON_BLOCKING = 1
CU_EVENT_DISABLE_TIMING = 2
CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1
CU_MEMHOSTALLOC_PORTABLE = 1
CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
CU_STREAM_CAPTURE_MODE_RELAXED = 2

_LEGACY_STREAM = 1


class _AddressLists(dict[int, Any]):
    """For each argument count, a function that packs so many addresses as a C array."""

    def __missing__(self, count: int) -> Any:
        return self.setdefault(count, Struct(f"{count}P").pack)


_address_lists = _AddressLists()
_pointer = c_void_p.from_param


class CudaLikeExecution(Execution):
    per_thread_stream = 2
    table: Table
    memory_pools_attribute: int
    device_pointer: Any  # its C type

    def __init__(self, driver: CudaLikeDriver) -> None:
        self.driver = driver
        self.api = Bindings(driver, self.table)
        self._ordered_memory: dict[int, bool] = {}
        self._launch: Any = self.api.prepare("launch", may_block=True)
        self._record = self.api.unchecked("record_event")
        self._exchanges_mode = self.api.has("exchange_capture_mode")

    def default_stream(self, index: int) -> int:
        return 0

    def create_stream(self, index: int, priority: int) -> int:
        least, greatest = c_int(), c_int()
        if priority:
            self.api.priority_range(least, greatest)
        return made(
            self.api.create_stream, CU_STREAM_NON_BLOCKING, max(greatest.value, min(priority, least.value))
        )

    def destroy_stream(self, stream: int) -> None:
        self.api.destroy_stream(stream)

    def means_default_stream(self, handle: int) -> bool:
        return handle in (0, _LEGACY_STREAM)

    def stream_device(self, stream: int) -> int | None:
        return None if stream == self.per_thread_stream else self.ask_stream_device(stream)

    @abstractmethod
    def ask_stream_device(self, stream: int) -> int | None: ...

    def stream_done(self, stream: int) -> bool:
        return self.api.answered("query_stream", stream, declining=(CUDA_ERROR_NOT_READY,))

    def synchronize_stream(self, stream: int) -> None:
        self.api.synchronize_stream(stream)

    def create_event(self, index: int, timing: bool) -> int:
        return made(self.api.create_event, 0 if timing else CU_EVENT_DISABLE_TIMING)

    def destroy_event(self, event: int) -> None:
        self.api.destroy_event(event)

    def record_event(self, event: int, stream: int) -> None:
        if status := self._record(event, stream):
            raise self.api.error("record_event", status)

    def wait_for_event(self, stream: int, event: int) -> None:
        self.api.wait_for_event(stream, event, 0)

    def event_done(self, event: int) -> bool:
        return self.api.answered("query_event", event, declining=(CUDA_ERROR_NOT_READY,))

    def synchronize_event(self, event: int) -> None:
        self.api.synchronize_event(event)

    def elapsed_ms(self, start: int, end: int) -> float:
        elapsed = c_float()
        self.api.elapsed_time(elapsed, start, end)
        return elapsed.value

    def allocate(self, index: int, nbytes: int) -> int:
        return made(self.api.allocate, nbytes, kind=self.device_pointer)

    def free(self, index: int, pointer: int) -> None:
        self.api.free(pointer)

    def allocate_host(self, index: int, nbytes: int) -> int:
        return made(self.api.allocate_host, nbytes, CU_MEMHOSTALLOC_PORTABLE)

    def free_host(self, index: int, pointer: int) -> None:
        self.api.free_host(pointer)

    def has_ordered_memory(self, index: int) -> bool:
        if index not in self._ordered_memory:
            self._ordered_memory[index] = self.api.has("allocate_ordered") and bool(
                self.driver.optional_attribute(self.memory_pools_attribute, index)
            )
        return self._ordered_memory[index]

    def allocate_ordered(self, nbytes: int, stream: int) -> int:
        return made(self.api.allocate_ordered, nbytes, stream, kind=self.device_pointer)

    def free_ordered(self, pointer: int, stream: int) -> None:
        self.api.free_ordered(pointer, stream)

    def pointer_attribute(self, number: int, pointer: int) -> int | None:
        """An attribute that is an int; None for memory that the driver does not know."""
        value = c_int(-1)
        question = (byref(value), number, pointer)
        known = self.api.answered("pointer_attribute", *question, declining=(CUDA_ERROR_INVALID_VALUE,))
        return value.value if known else None

    def pointer_device(self, pointer: int) -> int | None:
        index = self.pointer_attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer)
        return None if index is None or index < 0 else index

    def fill(self, pointer: int, byte: int, nbytes: int, stream: int) -> None:
        self.api.fill(pointer, byte, nbytes, stream)

    def unload_module(self, module: int) -> None:
        self.api.unload_module(module)

    def find_kernel(self, module: int, name: bytes) -> int | None:
        kernel = c_void_p()
        found = self.api.answered("find_kernel", kernel, module, name, declining=(CUDA_ERROR_NOT_FOUND,))
        return kernel.value if found else None

    def static_shared_memory(self, kernel: int) -> int:
        size = c_int()
        self.api.optional("kernel_attribute", size, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel)
        return size.value

    def launch(
        self, kernel: int, grid: Dim3, block: Dim3, shared_memory: int, stream: int, arguments: Sequence[Any]
    ) -> None:
        self.prepare_launch(kernel, grid, block, shared_memory)
        addresses = _address_lists[len(arguments)](*map(addressof, arguments)) if arguments else None
        # Converting eleven arguments by their declared types would cost more than the call.
        x, y, z = grid
        width, height, depth = block
        status = self._launch(
            _pointer(kernel), x, y, z, width, height, depth, shared_memory, _pointer(stream), addresses, None
        )
        if status:
            raise self.api.error("launch", status)

    @abstractmethod
    def prepare_launch(self, kernel: int, grid: Dim3, block: Dim3, shared_memory: int) -> None: ...

    def begin_capture(self, index: int, stream: int) -> None:
        # The other modes would have the driver break a capture over calls that the runtime knows to be safe.
        self.api.begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED)

    def end_capture(self, stream: int) -> int:
        return created(self.api.end_capture, stream)

    def instantiate(self, recording: int) -> int:
        try:
            if self.api.has("instantiate"):
                return made(self.api.instantiate, recording, 0)
            return made(self.api.old_instantiate, recording, None, None, 0)
        finally:
            self.api.discard("destroy_recording", recording)

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        if not self.api.has("is_capturing"):
            return False
        # The default stream declines while a blocking stream is captured, since using it would end that.
        implicated = (CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,)
        return not self.api.answered("is_capturing", stream, status, declining=implicated) or bool(
            status.value
        )

    def exchange_capture_mode(self, mode: int | None) -> int | None:
        cell = c_int(CU_STREAM_CAPTURE_MODE_RELAXED if mode is None else mode)
        if self._exchanges_mode:
            self.api.answered("exchange_capture_mode", cell, declining=self.driver.unsupported_codes)
        return cell.value

    def launch_graph(self, graph: int, stream: int) -> None:
        self.api.launch_graph(graph, stream)

    def destroy_graph(self, graph: int) -> None:
        self.api.destroy_graph(graph)
