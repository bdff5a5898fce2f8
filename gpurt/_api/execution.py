"""The calls that put work on a device. Each platform's module, and the top level, binds its own."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from functools import cache
from typing import TYPE_CHECKING, Any

from .._core import PACKAGE
from .._core.arguments import MAX_SIZE, integer
from .._runtime.execution import copying, graphs
from .._runtime.execution.allocations import DeviceMemory, OrderedMemory, PinnedMemory, allocate
from .._runtime.execution.buffers import Buffer, BufferStats
from .._runtime.execution.events import Event
from .._runtime.execution.graphs import Graph
from .._runtime.execution.images import read_image
from .._runtime.execution.kernels import Module
from .._runtime.execution.lifetimes import Owner
from .._runtime.execution.streams import Stream, StreamLike, borrow, locate_queue
from .._runtime.execution.tracker import Workspace, workspace_of
from .devices import DeviceApi, device_api

if TYPE_CHECKING:
    from .._core.device_like import DeviceLike
    from .._runtime.devices.guard import Scoped

Owner._api = device_api(None)
_CLASSES: dict[str, type[Owner]] = {kind.__name__: kind for kind in (Buffer, Event, Graph, Stream)}


class _OfOnePlatform(type):
    """`gpurt.hip.Stream` stands for every HIP stream, however it was made."""

    def __instancecheck__(cls, thing: Any) -> bool:
        if "_api" not in vars(cls):  # a user's own subclass
            return super().__instancecheck__(thing)
        return (
            issubclass(type(thing), cls.__mro__[1])
            and thing._space().runtime.platform is vars(cls)["_api"].platform
        )


@cache
def export(name: str, platform: str | None) -> object:
    if name not in _CLASSES:
        return getattr(ExecutionApi(device_api(platform)), name)
    kind = _CLASSES[name]
    if platform is None:
        return kind
    members = {"_api": device_api(platform), "__module__": f"{PACKAGE}.{platform}", "__doc__": kind.__doc__}
    return _OfOnePlatform(name, (kind,), members | {"__slots__": ()})


class ExecutionApi:
    def __init__(self, devices: DeviceApi) -> None:
        self._devices = devices

    def _locate(self, device: DeviceLike) -> tuple[Workspace, int]:
        runtime, index = self._devices.locate(device)
        return workspace_of(runtime), index

    def _as_stream(self, stream: StreamLike) -> Stream:
        if stream is None:
            return self.current_stream()
        queue = locate_queue(self._devices, stream)
        return stream if isinstance(stream, Stream) else borrow(queue, stream)

    def current_stream(self, device: DeviceLike = None) -> Stream:
        """Give this thread's current stream on a device: the one that calls use when they are given none.

        Args:
            device: The device; by default the current one.

        Raises:
            InvalidDeviceError: There is no such device.

        Example:
            >>> gpurt.current_stream() == gpurt.default_stream()
            True
        """
        space, index = self._locate(device)
        return space.runtime.thread().streams.get(index) or borrow(space.default_queue(index))

    def default_stream(self, device: DeviceLike = None) -> Stream:
        """Give the stream that is current on a device until another is set.

        Args:
            device: The device; by default the current one.

        Raises:
            InvalidDeviceError: There is no such device.

        Example:
            >>> gpurt.default_stream(0).synchronize()
        """
        space, index = self._locate(device)
        return borrow(space.default_queue(index))

    def set_stream(self, s: StreamLike) -> None:
        """Make a stream this thread's current one on its device. The current device stays as it is.

        Args:
            s: The stream.

        Raises:
            ValueError: The stream is closed.

        Example:
            >>> gpurt.set_stream(gpurt.Stream())
            >>> gpurt.set_stream(gpurt.default_stream())  # and back
        """
        stream = self._as_stream(s)
        stream._queue.space.runtime.thread().streams[stream._queue.index] = stream

    def stream(self, s: StreamLike, *, synchronize: bool = False) -> Scoped[Stream]:
        """Make a stream and its device current for a `with` block, which yields the stream and restores both.

        Args:
            s: The stream.
            synchronize: Whether to wait for the stream on leaving the block.

        Raises:
            ValueError: The stream is closed.

        Example:
            >>> with gpurt.stream(gpurt.Stream()) as side:
            ...     gpurt.current_stream() == side
            True
        """
        if not (isinstance(s, Stream) and s._queue.space.runtime is self._devices.runtime) or s._queue.closed:
            s = self._as_stream(s)
        return s._queue.guard._with_stream(s, synchronize)

    def malloc(self, nbytes: int, device: DeviceLike = None) -> Buffer:
        """Allocate device memory. Its contents are undefined.

        Args:
            nbytes: The size in bytes, which may be 0.
            device: The device; by default the current one.

        Raises:
            OutOfMemoryError: It does not fit. The message gives the size asked for and the size free.

        Example:
            >>> with gpurt.malloc(1024) as buffer:
            ...     buffer.nbytes
            1024
        """
        nbytes = integer(nbytes, "nbytes", 0, MAX_SIZE)
        return _malloc(*self._locate(device), nbytes)

    def malloc_async(self, nbytes: int, stream: StreamLike = None) -> Buffer:
        """Allocate device memory in a stream's order, so that the host waits for neither this nor its free.

        Where the driver cannot do that, this is `malloc`.

        Args:
            nbytes: The size in bytes, which may be 0.
            stream: The stream that will use it first; by default the current one.

        Raises:
            OutOfMemoryError: It does not fit.

        Example:
            >>> with gpurt.malloc_async(1024) as scratch:
            ...     gpurt.memset(scratch, 0, non_blocking=True)
        """
        nbytes = integer(nbytes, "nbytes", 0, MAX_SIZE)
        queue = locate_queue(self._devices, stream)
        space, index, work = queue.space, queue.index, queue.space.work
        with queue.guard:
            if not nbytes or not work.has_ordered_memory(index) or queue.is_capturing():
                return _malloc(space, index, nbytes)
            pointer = allocate(space, index, nbytes, lambda: work.allocate_ordered(nbytes, queue.handle))
            buffer = Buffer._owning(memory := OrderedMemory(space, index, pointer, nbytes))
            memory.begin_on(queue)
            return buffer

    def malloc_host(self, nbytes: int) -> Buffer:
        """Allocate pinned host memory, which copies fastest and which NumPy can view.

        Args:
            nbytes: The size in bytes, which may be 0.

        Raises:
            OutOfMemoryError: The driver cannot pin that much.

        Example:
            >>> import numpy
            >>> numpy.asarray(gpurt.malloc_host(16)).view(numpy.float32).shape
            (4,)
        """
        nbytes = integer(nbytes, "nbytes", 0, MAX_SIZE)
        space, index = self._locate(None)
        with space.guard(index):
            pointer = allocate(
                space, index, nbytes, lambda: space.work.allocate_host(index, nbytes), on_host=True
            )
            return Buffer._owning(PinnedMemory(space, index, pointer, nbytes, on_host=True))

    def copy(
        self, dst: object, src: object, stream: StreamLike = None, *, non_blocking: bool = False
    ) -> None:
        """Copy bytes in any direction between the host and devices.

        Args:
            dst: Where to write: a `Buffer`, another library's device array, or host memory such as a
                `bytearray` or a NumPy array. It must be C-contiguous.
            src: What to read, in any of the same forms, and of the same size in bytes.
            stream: By default, the current stream of the destination's device, else of the source's.
            non_blocking: Return once the copy is queued. By default the call waits for it.

        Raises:
            TypeError: A side is neither a buffer nor an array.
            ValueError: The sizes differ, the sides overlap, or one is freed or not contiguous.

        Example:
            >>> buffer, result = gpurt.malloc(5), bytearray(5)
            >>> gpurt.copy(buffer, b"hello")
            >>> gpurt.copy(result, buffer)
            >>> result
            bytearray(b'hello')
        """
        copying.copy(self._devices, dst, src, stream, non_blocking)

    def memset(
        self, buffer: object, byte: int, stream: StreamLike = None, *, non_blocking: bool = False
    ) -> None:
        """Set every byte of a buffer or an array to one value.

        Args:
            buffer: Anything that `copy` can write. Host memory that is not gpurt's is filled by the host,
                after a wait for the stream.
            byte: The value, from 0 to 255.
            stream: By default, the current stream of the buffer's device.
            non_blocking: Return once the fill is queued. By default the call waits for it.

        Raises:
            ValueError: `byte` is out of range, or the buffer is freed or not contiguous.

        Example:
            >>> buffer = gpurt.malloc(1024)
            >>> gpurt.memset(buffer[:512], 0)
        """
        copying.memset(self._devices, buffer, byte, stream, non_blocking)

    def buffer_stats(self, device: DeviceLike = None, *, reset_peak: bool = False) -> BufferStats:
        """Count the bytes in gpurt's own buffers on a device. `memory_info` counts everyone's.

        Args:
            device: The device; by default the current one.
            reset_peak: Start the peak afresh, after this reading.

        Raises:
            InvalidDeviceError: There is no such device.

        Example:
            >>> before = gpurt.buffer_stats(reset_peak=True).current
            >>> gpurt.malloc(4096).free()
            >>> gpurt.buffer_stats().peak - before
            4096
        """
        space, index = self._locate(device)
        figures = space.bytes_in_use[index]
        with space.counting:
            current, peak = figures
            if reset_peak:
                figures[1] = current
        return BufferStats(current, peak)

    def load_module(
        self, image: bytes | bytearray | memoryview | str | os.PathLike[str], device: DeviceLike = None
    ) -> Module:
        """Load compiled kernels onto a device.

        Args:
            image: The image as bytes, or the path of its file. It is PTX, a cubin or a fatbin for NVIDIA,
                a code object or a bundle for AMD, a mubin for Moore Threads, SPIR-V or a binary for Intel.
            device: The device; by default the current one.

        Raises:
            OSError: The file cannot be read.
            ValueError: The image is empty or cut short.
            DriverError: The driver refuses the image. The message holds its build log, if it gives one.
            NotSupportedError: The machine is simulated.

        Example:
            >>> add_one = gpurt.load_module("examples/add_one.ptx").kernel("add_one")
        """
        return Module(*self._locate(device), read_image(image))

    def capture(self, stream: StreamLike = None) -> AbstractContextManager[Graph]:
        """Record the work that a `with` block queues, without running it. The block yields a `Graph`.

        The stream is current inside the block. Nothing there may wait, so pass `non_blocking=True` to `copy`
        and `memset`.

        Args:
            stream: The stream to record; by default a new one.

        Raises:
            ValueError: The stream is the default stream.
            Error: This thread or stream is being captured already.
            NotSupportedError: The driver has no graphs.

        Example:
            >>> buffer = gpurt.malloc(1024)
            >>> with gpurt.capture() as graph:
            ...     gpurt.memset(buffer, 0, non_blocking=True)
            >>> graph.replay()
        """
        if stream is not None:
            return graphs.capture(self._as_stream(stream))
        return graphs.capture(Stream.__new__(Stream)._create(*self._locate(None), 0))


def _malloc(space: Workspace, index: int, nbytes: int) -> Buffer:
    with space.guard(index):
        pointer = allocate(space, index, nbytes, lambda: space.work.allocate(index, nbytes))
        return Buffer._owning(DeviceMemory(space, index, pointer, nbytes))
