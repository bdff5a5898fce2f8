"""The calls that put work on a device. Each platform's module, and the top level, binds its own."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from functools import cache
from typing import TYPE_CHECKING, Any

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
    from .._core.device_spec import DeviceLike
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
    members = {"_api": device_api(platform), "__module__": f"gpurt.{platform}", "__doc__": kind.__doc__}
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
        """This thread's current stream on a device. It is gpurt's own notion: no driver has one."""
        space, index = self._locate(device)
        return space.runtime.thread().streams.get(index) or borrow(space.default_queue(index))

    def default_stream(self, device: DeviceLike = None) -> Stream:
        """The stream that is current on a device until another is set."""
        space, index = self._locate(device)
        return borrow(space.default_queue(index))

    def set_stream(self, s: StreamLike) -> None:
        """Make a stream this thread's current one on its device. The current device stays as it is."""
        stream = self._as_stream(s)
        stream._queue.space.runtime.thread().streams[stream._queue.index] = stream

    def stream(self, s: StreamLike, *, synchronize: bool = False) -> Scoped[Stream]:
        """A guard that makes a stream and its device current and restores both; it can wait on exit."""
        if not (isinstance(s, Stream) and s._queue.space.runtime is self._devices.runtime) or s._queue.closed:
            s = self._as_stream(s)
        return s._queue.guard._with_stream(s, synchronize)

    def malloc(self, nbytes: int, device: DeviceLike = None) -> Buffer:
        """Allocate device memory, with its contents undefined."""
        nbytes = integer(nbytes, "nbytes", 0, MAX_SIZE)
        return _malloc(*self._locate(device), nbytes)

    def malloc_async(self, nbytes: int, stream: StreamLike = None) -> Buffer:
        """Allocate device memory in a stream's order. It is `malloc` where the driver cannot."""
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
        """Allocate pinned host memory, which copies fastest and which NumPy can view."""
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
        """Copy between buffers and arrays of equal size, and wait unless `non_blocking`."""
        copying.copy(self._devices, dst, src, stream, non_blocking)

    def memset(
        self, buffer: object, byte: int, stream: StreamLike = None, *, non_blocking: bool = False
    ) -> None:
        """Set every byte of a buffer or array, and wait unless `non_blocking`."""
        copying.memset(self._devices, buffer, byte, stream, non_blocking)

    def buffer_stats(self, device: DeviceLike = None, *, reset_peak: bool = False) -> BufferStats:
        """The bytes in gpurt's own buffers on a device. `reset_peak` takes effect after the reading."""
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
        """Load PTX, a cubin, a code object or SPIR-V. Bytes are the image; text or a path names its file."""
        return Module(*self._locate(device), read_image(image))

    def capture(self, stream: StreamLike = None) -> AbstractContextManager[Graph]:
        """A context manager that records a stream's work, by default a new one's, and yields a `Graph`."""
        if stream is not None:
            return graphs.capture(self._as_stream(stream))
        return graphs.capture(Stream.__new__(Stream)._create(*self._locate(None), 0))


def _malloc(space: Workspace, index: int, nbytes: int) -> Buffer:
    with space.guard(index):
        pointer = allocate(space, index, nbytes, lambda: space.work.allocate(index, nbytes))
        return Buffer._owning(DeviceMemory(space, index, pointer, nbytes))
