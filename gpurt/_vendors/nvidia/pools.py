"""Stream-ordered memory. On CUDA it comes from a pool of gpurt's own."""

from __future__ import annotations

from contextlib import suppress
from ctypes import POINTER, Structure, byref, c_int, c_size_t, c_uint64, c_void_p
from typing import TYPE_CHECKING, Any

from ..._core.errors import Error, OutOfMemoryError
from ..cuda_like.execution import CudaLikeExecution

if TYPE_CHECKING:
    from ..._backend.bindings import Table
    from ..cuda_like.driver import CudaLikeDriver

CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115
CU_MEM_ALLOCATION_TYPE_PINNED = 1
CU_MEM_LOCATION_TYPE_DEVICE = 1
CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4

_pointer = c_void_p.from_param


class CUmemPoolProps(Structure):
    """The location is a type and a number. What follows it differs among releases, and must be zero."""

    _fields_ = (
        ("allocType", c_int),
        ("handleTypes", c_int),
        ("_location", c_int * 2),
        ("_rest", c_uint64 * 9),
    )


POOL_FUNCTIONS: Table = {
    "create_pool": ("cuMemPoolCreate", POINTER(c_void_p), POINTER(CUmemPoolProps)),
    "set_pool_attribute": ("cuMemPoolSetAttribute", c_void_p, c_int, c_void_p),
    "allocate_from_pool": ("cuMemAllocFromPoolAsync", POINTER(c_uint64), c_size_t, c_void_p, c_void_p),
    "trim_pool": ("cuMemPoolTrimTo", c_void_p, c_size_t),
}


class OrderedExecution(CudaLikeExecution):
    """From the device's default pool, which MUSA has too."""

    def __init__(self, driver: CudaLikeDriver) -> None:
        super().__init__(driver)
        self._ordered_memory: dict[int, bool] = {}
        self._allocate_ordered = self._bare("allocate_ordered")
        self._free_ordered = self._bare("free_ordered")

    def has_ordered_memory(self, index: int) -> bool:
        if index not in self._ordered_memory:
            self._ordered_memory[index] = self.api.has("allocate_ordered") and bool(
                self.driver.optional_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, index)
            )
        return self._ordered_memory[index]

    def allocate_ordered(self, index: int, nbytes: int, stream: int) -> int:
        pointer = c_uint64()
        if status := self._allocate_ordered(byref(pointer), _pointer(nbytes), _pointer(stream)):
            raise self.api.error("allocate_ordered", status)
        return pointer.value

    def free_ordered(self, pointer: int, stream: int) -> None:
        if status := self._free_ordered(_pointer(pointer), _pointer(stream)):
            raise self.api.error("free_ordered", status)


class PoolExecution(OrderedExecution):
    """The default pool gives everything back at each wait, and its settings are other libraries' too."""

    def __init__(self, driver: CudaLikeDriver) -> None:
        super().__init__(driver)
        self._allocate_from_pool = self._bare("allocate_from_pool")
        self._pools: dict[int, Any] = {}  # by device, as arguments; None where the default pool must do

    def allocate_ordered(self, index: int, nbytes: int, stream: int) -> int:
        pool = self._pools[index] if index in self._pools else self._create_pool(index)
        if pool is None:
            return super().allocate_ordered(index, nbytes, stream)
        pointer = c_uint64()
        if status := self._allocate_from_pool(byref(pointer), _pointer(nbytes), pool, _pointer(stream)):
            raise self.api.error("allocate_from_pool", status)
        return pointer.value

    def _create_pool(self, index: int) -> Any:
        handle = c_void_p()
        request = CUmemPoolProps(CU_MEM_ALLOCATION_TYPE_PINNED, 0, (CU_MEM_LOCATION_TYPE_DEVICE, index))
        kept = c_uint64((self.driver.properties(index).total_memory or 0) // self.CACHE_SHARE)
        if not self.api.optional("create_pool", handle, request):
            return self._pools.setdefault(index, None)
        pool = self._pools.setdefault(index, _pointer(handle.value))
        self.api.set_pool_attribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, byref(kept))
        return pool

    def trim_pool(self, index: int) -> None:
        if (pool := self._pools.get(index)) is not None:
            self.api.trim_pool(pool, 0)

    def can_free_alone(self, index: int) -> bool:
        return self.has_ordered_memory(index) and self.api.has("create_pool")

    def free_alone(self, index: int, pointer: int) -> None:
        """A free in the order of a new stream takes effect at the wait for that stream, which is empty."""
        try:
            stream = self.create_stream(index, 0)
        except OutOfMemoryError:
            self.free(index, pointer)
            return
        try:
            self.free_ordered(pointer, stream)
            with suppress(Error):  # the free must not be repeated
                self.synchronize_stream(stream)
        finally:
            self.api.discard("destroy_stream", stream)
