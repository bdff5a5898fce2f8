"""Streams, events, memory and graphs on a simulated device. It copies and fills, and runs no kernels."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from threading import RLock
from typing import TypeVar

from .._backend.execution import Execution
from .._core.errors import NotSupportedError
from .failures import failure
from .memory import Memory
from .queues import Marker, Operation, Queue, reach

T = TypeVar("T")

# The null, legacy and per-thread streams of CUDA, HIP and MUSA.
_DEFAULT_HANDLES = (0, 1, 2)
# Shared, so that a handle is never valid in two simulations.
_handles = count(0x1000, 0x10)


class _Capture:
    """Operations in the order issued, which is one that respects every wait between their streams."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []


class SimulatedExecution(Execution):
    is_simulated = True

    def __init__(
        self, platform: str, totals: Sequence[int | None], current_device: Callable[[], int]
    ) -> None:
        self.memory = Memory(platform, totals)
        self._platform = platform
        self._current_device = current_device
        self._lock = RLock()
        self._default_queues = [Queue(index) for index in range(len(totals))]
        self._queues: dict[int, Queue] = {}
        self._events: dict[int, Marker | _Capture | None] = {}
        self._graphs: dict[int, list[Operation]] = {}
        self._captures: dict[Queue, _Capture] = {}
        self._blocking: set[Queue] = set()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keep out other threads, and finalizers too, which would come back in halfway through a step."""
        with self._lock:
            collecting = gc.isenabled()
            gc.disable()
            try:
                yield
            finally:
                if collecting:
                    gc.enable()

    def _find(self, table: dict[int, T], handle: int, call: str) -> T:
        try:
            return table[handle]
        except KeyError:
            cause = f"{handle:#x} was closed, or is not from this simulated machine"
            raise failure(self._platform, call, "INVALID_HANDLE", cause) from None

    def _add(self, table: dict[int, T], item: T) -> int:
        with self._alone():
            handle = next(_handles)
            table[handle] = item
            return handle

    def _remove(self, table: dict[int, T], handle: int, call: str) -> T:
        with self._alone():
            self._find(table, handle, call)
            return table.pop(handle)

    def _queue(self, stream: int, call: str) -> Queue:
        if stream in _DEFAULT_HANDLES:
            return self._default_queues[self._current_device()]
        return self._find(self._queues, stream, call)

    def _submit(self, call: str, stream: int, *operations: Operation) -> None:
        queue = self._queue(stream, call)
        add = self._captures[queue].operations.append if queue in self._captures else queue.push
        self._order_with_default(queue)
        for operation in operations:
            add(operation)

    def _order_with_default(self, queue: Queue) -> None:
        """A device's default stream and its blocking streams wait for each other."""
        default = self._default_queues[queue.device]
        if queue in self._blocking and queue not in self._captures:
            queue.wait_for(default.mark())
        elif queue is default:
            for other in self._blocking:
                if other.device == queue.device:
                    queue.wait_for(other.mark())

    def default_stream(self, index: int) -> int:
        return 0

    def means_default_stream(self, handle: int) -> bool:
        return handle in _DEFAULT_HANDLES

    def create_stream(self, index: int, priority: int) -> int:
        return self._add(self._queues, Queue(index))

    def create_blocking_stream(self, index: int, priority: int) -> int:
        with self._alone():
            stream = self.create_stream(index, priority)
            self._blocking.add(self._queues[stream])
            return stream

    def destroy_stream(self, stream: int) -> None:
        with self._alone():
            queue = self._remove(self._queues, stream, "destroy_stream")
            self._captures.pop(queue, None)
            self._blocking.discard(queue)
            queue.drain()

    def stream_device(self, stream: int) -> int | None:
        return self._queue(stream, "stream_device").device

    def stream_done(self, stream: int) -> bool:
        """Asking lets the work run, so that a polling loop ends at its second turn."""
        with self._alone():
            queue = self._queue(stream, "stream_done")
            done = not queue.pending
            queue.drain()
            return done

    def synchronize_stream(self, stream: int) -> None:
        with self._alone():
            queue = self._queue(stream, "synchronize_stream")
            self._order_with_default(queue)
            queue.drain()

    def synchronize_device(self, index: int) -> None:
        with self._alone():
            for queue in (self._default_queues[index], *self._queues.values()):
                if queue.device == index:
                    queue.drain()

    def create_event(self, index: int, timing: bool) -> int:
        return self._add(self._events, None)

    def destroy_event(self, event: int) -> None:
        self._remove(self._events, event, "destroy_event")

    def record_event(self, event: int, stream: int) -> None:
        with self._alone():
            self._find(self._events, event, "record_event")
            queue = self._queue(stream, "record_event")
            self._order_with_default(queue)
            self._events[event] = self._captures.get(queue) or queue.mark()

    def wait_for_event(self, stream: int, event: int) -> None:
        with self._alone():
            queue = self._queue(stream, "wait_for_event")
            record = self._find(self._events, event, "wait_for_event")
            if isinstance(record, _Capture) and record in self._captures.values():
                self._captures.setdefault(queue, record)  # the stream joins the capture
            else:
                queue.wait_for(self._marker(event, "wait_for_event"))

    def _marker(self, event: int, call: str) -> Marker:
        record = self._find(self._events, event, call)
        if not isinstance(record, Marker):
            cause = "the event was last recorded in a capture, or never: record it again"
            raise failure(self._platform, call, "INVALID_VALUE", cause)
        return record

    def event_done(self, event: int) -> bool:
        with self._alone():
            marker = self._marker(event, "event_done")
            done = marker.reached_ns is not None
            reach(marker)
            return done

    def synchronize_event(self, event: int) -> None:
        with self._alone():
            reach(self._marker(event, "synchronize_event"))

    def elapsed_ms(self, start: int, end: int) -> float:
        first, last = (self._marker(event, "elapsed_ms").reached_ns for event in (start, end))
        if first is None or last is None:
            raise failure(self._platform, "elapsed_ms", "NOT_READY", "wait for both events first")
        return (last - first) / 1e6

    def allocate(self, index: int, nbytes: int) -> int:
        with self._alone():
            return self.memory.allocate(index, nbytes)

    def allocate_host(self, index: int, nbytes: int) -> int:
        with self._alone():
            return self.memory.allocate(None, nbytes)

    def free(self, index: int, pointer: int) -> None:
        with self._alone():
            self.memory.free(pointer)

    free_host = free

    def is_pinned(self, pointer: int) -> bool:
        with self._alone():
            return self.memory.is_pinned(pointer)

    def pointer_device(self, pointer: int) -> int | None:
        with self._alone():
            return self.memory.device_of(pointer)

    def copy(self, dst: int, src: int, nbytes: int, stream: int) -> None:
        with self._alone():
            pages = [self.memory.hold("copy", pointer, nbytes) for pointer in (dst, src)]
            self._submit("copy", stream, lambda: (ctypes.memmove(dst, src, nbytes), pages))

    def fill(self, pointer: int, byte: int, nbytes: int, stream: int) -> None:
        with self._alone():
            pages = self.memory.hold("fill", pointer, nbytes)
            self._submit("fill", stream, lambda: (ctypes.memset(pointer, byte, nbytes), pages))

    def load_module(self, index: int, image: bytes) -> int:
        raise NotSupportedError(
            "a simulated device runs no kernels: unset GPURT_SIMULATE and use a real GPU, or skip this test"
        )

    def begin_capture(self, index: int, stream: int) -> None:
        with self._alone():
            queue = self._queue(stream, "begin_capture")
            if stream in _DEFAULT_HANDLES or queue in self._captures:
                cause = "it needs a stream of its own, not the default one or one that is being captured"
                raise failure(self._platform, "begin_capture", "STREAM_CAPTURE_UNSUPPORTED", cause)
            self._captures[queue] = _Capture()

    def end_capture(self, stream: int) -> int:
        with self._alone():
            ended = self._captures.get(self._queue(stream, "end_capture"))
            if ended is None:
                raise failure(self._platform, "end_capture", "INVALID_VALUE", "the stream is not capturing")
            self._captures = {queue: other for queue, other in self._captures.items() if other is not ended}
            operations, ended.operations = ended.operations, []  # events may outlive the graph
            return self._add(self._graphs, operations)

    def is_capturing(self, stream: int) -> bool:
        return self._queue(stream, "is_capturing") in self._captures

    def capture_id(self, stream: int) -> int:
        return id(self._captures[self._queue(stream, "capture_id")])

    def launch_graph(self, graph: int, stream: int) -> None:
        with self._alone():
            self._submit("launch_graph", stream, *self._find(self._graphs, graph, "launch_graph"))

    def destroy_graph(self, graph: int) -> None:
        self._remove(self._graphs, graph, "destroy_graph")
