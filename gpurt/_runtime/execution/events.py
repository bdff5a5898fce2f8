"""Events."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING

from ..._core import PACKAGE
from ..._core.device_spec import DeviceSpec
from ..._core.errors import Error, InvalidDeviceError
from .lifetimes import Owner
from .stream_state import EventHandle, Queue
from .streams import Stream, StreamLike, queue_for, require_platform
from .tracker import Workspace, workspace_of

if TYPE_CHECKING:
    from ..._core.device_like import DeviceLike
    from .graphs import Recording

_next_record = count(1).__next__


class Event(Owner):
    """A point in a stream's work, to wait for or to time. One that was never recorded counts as done.

    Args:
        device: The device; by default the current one.
        enable_timing: Whether `elapsed_time` may be used with it.

    Raises:
        InvalidDeviceError: There is no such device.

    Example:
        >>> done = gpurt.Event()
        >>> done.record()
        >>> done.synchronize()
    """

    __module__ = PACKAGE
    __slots__ = ("_number", "_recording", "_stream", "_timing")
    _owned: EventHandle

    def __init__(self, device: DeviceLike = None, *, enable_timing: bool = False) -> None:
        runtime, index = self._api.locate(device)
        self._create(workspace_of(runtime), index, timing=bool(enable_timing))

    def _create(self, space: Workspace, index: int, *, timing: bool) -> Event:
        self._timing = timing
        # Of its latest record: its place among all records, its stream, and the capture that took it.
        self._number = self._stream = 0
        self._recording: Recording | None = None
        with space.guard(index):
            self._owned = EventHandle(space, index, space.work.create_event(index, timing))
        return self

    @property
    def handle(self) -> int:
        """The driver's own handle. On Level Zero each `record` after the first brings a new one.

        Raises:
            ValueError: The event is closed.

        Example:
            >>> event = gpurt.Event()
            >>> event.handle > 0
            True
        """
        self._owned.require_open()
        return self._owned.space.work.event_handle(self._owned.handle)

    @property
    def device(self) -> DeviceSpec:
        """The device on whose streams it can be recorded.

        Example:
            >>> gpurt.Event(1).device.index
            1
        """
        return self._owned.space.specs[self._owned.index]

    def record(self, stream: StreamLike = None) -> None:
        """Mark the present end of a stream's work. This replaces any earlier record.

        Args:
            stream: The stream; by default the current one of the event's device.

        Raises:
            InvalidDeviceError: The stream is on another device.

        Example:
            >>> gpurt.Event().record(gpurt.Stream())
        """
        self._record(queue_for(stream, self._owned.space, self._owned.index))

    def _record(self, queue: Queue) -> None:
        event = self._owned
        if event.closed or event.index != queue.index:
            event.require_open()
            queue.require_device(event, "the event")
        with queue.guard:
            event.space.work.record_event(event.handle, queue.handle)
            self._number, self._stream, self._recording = _next_record(), queue.handle, queue.recording

    def query(self) -> bool:
        """Say whether the work before the latest record is done, without waiting.

        Raises:
            Error: This thread is capturing, or the record was made in a capture.

        Example:
            >>> gpurt.Event().query()
            True
        """
        event = self._awaitable()
        event.space.tidy(2)
        with event.space.guard(event.index):
            return not self._number or event.space.work.event_done(event.handle)

    def synchronize(self) -> None:
        """Wait for the work before the latest record. Other Python threads run meanwhile.

        Raises:
            DriverError: The work failed.
            Error: This thread is capturing, or the record was made in a capture.

        Example:
            >>> done = gpurt.Event()
            >>> done.record()
            >>> done.synchronize()
        """
        event = self._awaitable()
        if self._number:
            with event.space.guard(event.index):
                event.space.work.synchronize_event(event.handle)
            event.space.tidy()

    def elapsed_time(self, end: Event) -> float:
        """Wait for a later event, and give the milliseconds from this one to that.

        Args:
            end: The later event.

        Raises:
            ValueError: One is unrecorded or lacks `enable_timing`, or they are reversed or on two devices.

        Example:
            >>> start, end = gpurt.Event(enable_timing=True), gpurt.Event(enable_timing=True)
            >>> start.record()
            >>> end.record()
            >>> milliseconds = start.elapsed_time(end)
        """
        start = self._awaitable()
        if require_event(end, start.space)._awaitable().index != start.index:
            raise InvalidDeviceError(f"the events are on {self.device} and {end.device}, whose clocks differ")
        if not (self._timing and end._timing):
            raise ValueError("both events must be made with enable_timing=True")
        if not (self._number and end._number):
            raise ValueError("both events must have been recorded")
        if self._stream != end._stream or self._number <= end._number:
            self.synchronize()
            end.synchronize()
            with start.space.guard(start.index):
                elapsed = start.space.work.elapsed_ms(start.handle, end._owned.handle)
            if elapsed >= 0:
                return elapsed
        raise ValueError("the end came before the start: call start.elapsed_time(end)")

    def close(self) -> None:
        """Destroy the event, as dropping it does. Streams that wait for it are not disturbed.

        Example:
            >>> event = gpurt.Event()
            >>> event.close()
        """
        self._owned.close()

    def _awaitable(self) -> EventHandle:
        self._owned.require_open()
        self._owned.space.forbid_wait()
        if self._recording:
            raise _only_in_capture()
        return self._owned

    def _precede(self, queue: Queue) -> None:
        self._owned.require_open()
        if self._recording and self._recording.ended:
            raise _only_in_capture()
        if self._number and queue.recording and queue.recording is not self._recording:
            raise Error("a captured stream cannot wait for work outside its capture: wait before it begins")
        if self._number:
            queue.wait_for(self._owned)
        if self._recording:
            self._recording.join(queue)

    def __repr__(self) -> str:
        return f"<gpurt.Event {'closed ' if self._owned.closed else ''}on {self.device}>"

    def _space(self) -> Workspace:
        return self._owned.space


def require_event(event: object, space: Workspace) -> Event:
    if not isinstance(event, Event):
        hint = ": use wait_stream for a stream" if isinstance(event, Stream) else ""
        raise TypeError(f"expected an Event, not {type(event).__name__}{hint}")
    require_platform(event._owned.space, space, "the event")
    return event


def _only_in_capture() -> Error:
    return Error(
        "the event was recorded during a capture, so it orders only that capture's work: record it again"
    )
