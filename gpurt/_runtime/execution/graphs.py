"""Capturing a stream's work as a graph, and replaying it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from ..._core import PACKAGE
from ..._core.device_spec import DeviceSpec
from ..._core.errors import Error, NotSupportedError
from .lifetimes import Hold, Owner, Resource
from .stream_state import Queue
from .streams import Stream, StreamLike, queue_for
from .tracker import Workspace


class Recording(Resource):
    """A capture, and then its graph. It holds all that its work uses, so no replay meets freed memory."""

    __slots__ = ("_holds_on", "_queues", "ended")
    closed_message = "the graph is closed, or its capture failed"

    def __init__(self, space: Workspace, index: int) -> None:
        super().__init__(space, index, 0)
        self.ended = False
        self._holds_on: dict[Resource, Hold] = {}
        self._queues: list[Queue] = []

    def hold_all(self, resources: Iterable[Resource]) -> None:
        for resource in resources:
            if resource not in self._holds_on:
                self._holds_on[resource] = Hold(resource)

    def join(self, queue: Queue) -> None:
        """From now on this queue's work is captured too."""
        if queue.recording is None:
            self._queues.append(queue)
            queue.set_recording(self)
            self.space.queues.setdefault(queue.handle, queue)

    def end(self) -> None:
        self.ended = True
        while self._queues:
            queue = self._queues.pop()
            queue.set_recording(None)
            if not queue.ours:
                self.space.queues.pop(queue.handle, None)

    def destroy(self) -> None:
        super().destroy()
        self._holds_on.clear()

    def give_back(self, handle: int) -> None:
        self.space.work.destroy_graph(handle)


class Graph(Owner):
    """Work that `capture` recorded, which `replay` queues again in one call.

    It keeps the buffers and modules that it uses.

    Example:
        >>> buffer = gpurt.malloc(1024)
        >>> with gpurt.capture() as graph:
        ...     gpurt.memset(buffer, 0, non_blocking=True)
        >>> graph.replay()
    """

    __module__ = PACKAGE
    __slots__ = ()
    _owned: Recording

    def __init__(self) -> None:
        raise TypeError("a Graph comes from `with capture() as graph:`")

    @property
    def device(self) -> DeviceSpec:
        """The device that it was captured on.

        Example:
            >>> with gpurt.capture(gpurt.Stream(1)) as graph:
            ...     graph.device.index
            1
        """
        return self._owned.space.specs[self._owned.index]

    def replay(self, stream: StreamLike = None) -> None:
        """Queue the captured work. The host does not wait.

        Args:
            stream: The stream; by default the current one of the graph's device.

        Raises:
            Error: The `with` block of its capture has not ended.
            InvalidDeviceError: The stream is on another device.
            NotSupportedError: The stream is being captured.

        Example:
            >>> with gpurt.capture() as graph:
            ...     gpurt.memset(gpurt.malloc(1024), 0, non_blocking=True)
            >>> graph.replay(gpurt.Stream())
        """
        graph = self._owned
        graph.require_open()
        if not graph.ended:
            raise Error("the graph is still being captured: replay it after the `with` block")
        queue = queue_for(stream, graph.space, graph.index)
        queue.require_device(graph, "the graph")
        if queue.recording:
            raise NotSupportedError("a graph cannot be replayed into another capture: capture its work again")
        queue.submit([graph], lambda: graph.space.work.launch_graph(graph.handle, queue.handle))

    def close(self) -> None:
        """Wait for its replays, destroy it, and let go of its buffers and modules, as dropping it does.

        Example:
            >>> with gpurt.capture() as graph:
            ...     gpurt.memset(gpurt.malloc(1024), 0, non_blocking=True)
            >>> graph.close()
        """
        self._owned.close()

    def __repr__(self) -> str:
        return f"<gpurt.Graph {'closed ' if self._owned.closed else ''}on {self.device}>"

    def _space(self) -> Workspace:
        return self._owned.space


@contextmanager
def capture(stream: Stream) -> Iterator[Graph]:
    queue = stream._queue
    space, thread = queue.space, queue.space.runtime.thread()
    if thread.capturing or queue.recording:
        raise Error("a capture is already under way on this thread or stream, and captures do not nest")
    if queue is space.default_queue(queue.index):
        raise ValueError("the default stream cannot be captured: give another stream, or none")
    graph = Graph.__new__(Graph)
    graph._owned = recording = Recording(space, queue.index)
    try:
        space.begin_recording(recording)
        with queue.guard._with_stream(stream, False):
            space.work.begin_capture(queue.index, queue.handle)
            try:
                thread.capturing = True
                recording.join(queue)
                yield graph
            except BaseException:
                with suppress(Error):
                    _finish(recording, queue)
                raise
            _finish(recording, queue)
    except BaseException:
        recording.close_quietly()
        raise
    finally:
        thread.capturing = False
        recording.end()
        space.end_recording(recording)


def _finish(recording: Recording, queue: Queue) -> None:
    try:
        _end_and_instantiate(recording, queue)
    except Error:
        if not recording.ended:
            with suppress(Error):  # whatever failed, the stream must not be left capturing
                _end_and_instantiate(recording, queue)
        raise


def _end_and_instantiate(recording: Recording, queue: Queue) -> None:
    work = recording.space.work
    with queue.guard:
        captured = work.end_capture(queue.handle)
        recording.ended = True
        recording.handle = work.instantiate(captured)
