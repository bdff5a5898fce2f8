"""Streams, and stream arguments in all their forms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, SupportsIndex, TypeAlias

from ..._core import PACKAGE
from ..._core.arguments import MAX_ADDRESS, integer, whole_number
from ..._core.device_spec import DeviceSpec, parse
from ..._core.errors import InvalidDeviceError, NotSupportedError
from .lifetimes import Owner
from .stream_state import Queue
from .tracker import Workspace, workspace_of

if TYPE_CHECKING:
    from ..._core.device_like import DeviceLike
    from ..devices.locator import Locator
    from .events import Event


class _ForeignStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


StreamLike: TypeAlias = "Stream | SupportsIndex | _ForeignStream | None"
_LOWEST_ADDRESS = 4096  # a driver would follow a smaller handle, and crash


class Stream(Owner):
    """A queue of work on one device. Its work runs in order, and may overlap that of other streams.

    It does not synchronise with the default stream.

    Args:
        device: The device; by default the current one.
        priority: A lower number runs first. It is clamped to the device's range.

    Raises:
        InvalidDeviceError: There is no such device.

    Example:
        >>> stream = gpurt.Stream()
        >>> gpurt.memset(gpurt.malloc(1024), 0, stream, non_blocking=True)
        >>> stream.synchronize()
    """

    __module__ = PACKAGE
    __slots__ = ("_lender", "_queue")
    _lender: object  # another library's stream, kept alive while this stands for it

    def __init__(self, device: DeviceLike = None, *, priority: int = 0) -> None:
        priority = whole_number(priority, "priority")
        runtime, index = self._api.locate(device)
        self._create(workspace_of(runtime), index, priority)

    def _create(self, space: Workspace, index: int, priority: int) -> Stream:
        with space.guard(index):
            self._owned = self._queue = Queue(
                space, index, space.work.create_stream(index, priority), ours=True
            )
        return self

    @classmethod
    def from_handle(cls, handle: int, device: DeviceLike) -> Stream:
        """Borrow a stream that other code made. gpurt never destroys it.

        Args:
            handle: The driver's handle, as an integer.
            device: The device that the stream is on.

        Raises:
            InvalidDeviceError: The driver says that it is on another device.

        Example:
            >>> stream = gpurt.Stream(0)
            >>> gpurt.Stream.from_handle(stream.handle, 0) == stream
            True
        """
        handle = integer(handle, "a stream's handle", 0, MAX_ADDRESS)
        runtime, index = cls._api.locate(device)
        space = workspace_of(runtime)
        queue = _queue_of_handle(space, handle, index)
        if queue.index != index:
            raise InvalidDeviceError(
                f"that stream is on {space.specs[queue.index]}, not on {space.specs[index]}"
            )
        return borrow(queue)

    @property
    def handle(self) -> int:
        """The driver's own handle, to pass to other libraries. `int(stream)` is the same.

        Raises:
            ValueError: The stream is closed.

        Example:
            >>> stream = gpurt.Stream()
            >>> stream.handle == int(stream)
            True
        """
        self._queue.require_open()
        return self._queue.handle

    @property
    def device(self) -> DeviceSpec:
        """The device that runs this stream's work.

        Example:
            >>> gpurt.Stream(1).device.index
            1
        """
        return self._queue.space.specs[self._queue.index]

    def synchronize(self) -> None:
        """Wait for the work queued so far. Other Python threads run meanwhile.

        Raises:
            DriverError: The work failed.
            Error: This thread or stream is being captured.

        Example:
            >>> gpurt.current_stream().synchronize()
        """
        self._queue.synchronize()

    def query(self) -> bool:
        """Say whether all queued work is done, without waiting.

        Raises:
            DriverError: The work failed.
            Error: This thread or stream is being captured.

        Example:
            >>> gpurt.Stream().query()
            True
        """
        queue = self._queue
        queue.require_open()
        queue.space.forbid_wait(queue.recording)
        with queue.space.guard(queue.index):
            done = queue.space.work.stream_done(queue.handle)
        queue.space.tidy(None if done else 2)
        return done

    def wait_event(self, event: Event) -> None:
        """Make later work on this stream wait for an event. The host does not wait.

        Args:
            event: The event, whose latest record counts. It may be on another device of this platform.

        Raises:
            Error: The wait would cross the edge of a capture.

        Example:
            >>> ready = gpurt.Event()
            >>> ready.record()
            >>> gpurt.Stream().wait_event(ready)
        """
        from .events import require_event

        self._queue.require_open()
        require_event(event, self._queue.space)._precede(self._queue)

    def wait_stream(self, stream: StreamLike) -> None:
        """Make later work on this stream wait for all that is queued on another now. The host does not wait.

        Args:
            stream: The other stream.

        Raises:
            Error: The wait would cross the edge of a capture.

        Example:
            >>> gpurt.Stream().wait_stream(gpurt.current_stream())
        """
        self._queue.require_open()
        order(queue_for(stream, self._queue.space, self._queue.index), self._queue)

    def close(self) -> None:
        """Wait for the queued work and destroy the stream, as dropping it does. Closing twice is harmless.

        A borrowed or default stream is left as it is.

        Example:
            >>> stream = gpurt.Stream()
            >>> stream.close()
        """
        if owned := getattr(self, "_owned", None):
            owned.close()

    def __cuda_stream__(self) -> tuple[int, int]:
        """The protocol by which cuda.core, CuPy and PyTorch borrow a stream."""
        if not self._queue.space.work.has_array_interface:
            raise NotSupportedError(f"a stream of {self.device} is no CUDA or HIP stream: pass its .handle")
        return 0, self.handle

    def __int__(self) -> int:
        return self.handle

    def __eq__(self, other: object) -> bool:
        return self._queue.identity == other._queue.identity if isinstance(other, Stream) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._queue.identity)

    def __repr__(self) -> str:
        return (
            f"<gpurt.Stream {'closed' if self._queue.closed else hex(self._queue.handle)} on {self.device}>"
        )

    def _space(self) -> Workspace:
        return self._queue.space


def borrow(queue: Queue, lender: object = None) -> Stream:
    stream = Stream.__new__(Stream)
    stream._queue, stream._lender = queue, lender
    return stream


def order(earlier: Queue, later: Queue) -> None:
    """Make later work on one queue wait for what another holds now."""
    from .events import Event

    if earlier.identity != later.identity:
        event = Event.__new__(Event)._create(earlier.space, earlier.index, timing=False)
        try:
            event._record(earlier)
            event._precede(later)
        finally:
            event.close()


def await_producer(producer: Queue, queue: Queue) -> None:
    """The same for a wait that the user did not ask for, which must not break a capture."""
    if producer.identity == queue.identity:
        return
    with queue.guard:
        capturing = queue.is_capturing()
    with producer.guard:
        crosses_capture = capturing and not producer.is_capturing()
    if crosses_capture:
        queue.space.relaxed(producer.wait_if_live)  # a graph cannot depend on outside work, so finish it now
    else:
        order(producer, queue)


def require_platform(space: Workspace, expected: Workspace, what: str) -> None:
    if space is not expected:
        theirs, ours = space.runtime.platform.name, expected.runtime.platform.name
        raise InvalidDeviceError(
            f"{what} belongs to {theirs}, and cannot be used with {ours}"
            if theirs != ours
            else f"{what} belongs to another machine: objects do not cross the edge of a simulation"
        )


def queue_for(stream: StreamLike, space: Workspace, index: int) -> Queue:
    """The open queue that a stream argument means. `index` is the device where the argument does not say."""
    if stream is None:
        queue = space.current_queue(index)
    elif isinstance(stream, Stream):
        queue = stream._queue
        if queue.space is not space:
            require_platform(queue.space, space, "the stream")
    elif hasattr(stream, "__cuda_stream__"):
        queue = _queue_of_foreign(stream, space, index)
    else:
        try:
            handle = integer(stream, "a stream's handle", 0, MAX_ADDRESS)
        except TypeError:
            raise TypeError(
                "a stream must be a Stream, an integer handle or an object with __cuda_stream__, "
                f"not {type(stream).__name__}"
            ) from None
        queue = _queue_of_handle(space, handle, index)
    if queue.closed:
        raise ValueError(queue.closed_message)
    return queue


def locate_queue(api: Locator, stream: StreamLike) -> Queue:
    """The same, for a call that has no other object to tell its platform and device."""
    if isinstance(stream, Stream):
        space = space_of(api, stream._queue.space, "the stream")
        return queue_for(stream, space, stream._queue.index)
    runtime, index = api.locate(None)
    return queue_for(stream, workspace_of(runtime), index)


def space_of(api: Locator, space: Workspace, what: str) -> Workspace:
    """The top level follows an object to its platform; a platform's module takes only its own."""
    if api.platform and api.platform is not space.runtime.platform:
        raise InvalidDeviceError(
            f"{what} belongs to {space.runtime.platform.name}, and cannot be used with {api.platform.name}"
        )
    space.runtime.require_driver()
    return space


def _queue_of_foreign(stream: object, space: Workspace, index: int) -> Queue:
    if not space.work.has_array_interface:
        raise InvalidDeviceError(
            f"__cuda_stream__ names a CUDA or HIP stream, which {space.runtime.platform.name} cannot use"
        )
    answer = stream.__cuda_stream__  # type: ignore[attr-defined]
    answer = answer() if callable(answer) else answer  # it began as an attribute
    if not (isinstance(answer, tuple) and len(answer) == 2 and answer[0] == 0):
        raise TypeError(f"__cuda_stream__ must give (0, handle), not {answer!r}")
    handle = integer(answer[1], "the handle from __cuda_stream__", 0, MAX_ADDRESS)
    # A default stream's handle names no device, but PyTorch's stream objects do.
    device = getattr(stream, "device", None)
    if hasattr(device, "type") and (own_index := parse(device)[1]) is not None:
        index = space.runtime.check_index(own_index)
    return _queue_of_handle(space, handle, index)


def _queue_of_handle(space: Workspace, handle: int, index: int) -> Queue:
    if space.work.means_default_stream(handle):
        return space.default_queue(index)
    if known := space.queues.get(handle):
        return known
    if handle < _LOWEST_ADDRESS and handle != space.work.per_thread_stream:
        raise ValueError(
            f"{handle} is no stream's handle: for that device's stream, use current_stream({handle})"
        )
    space.runtime.require_driver()
    actual = space.work.stream_device(handle)
    return Queue(space, index if actual is None else actual, handle, ours=False)
