"""The state behind a stream, and how it keeps track of what its work uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ..._core.errors import InvalidDeviceError
from .lifetimes import BeingCaptured, Hold, Resource

if TYPE_CHECKING:
    from .graphs import Recording
    from .tracker import Workspace


class EventHandle(Resource):
    __slots__ = ()
    closed_message = "the event is closed"

    def give_back(self, handle: int) -> None:
        self.space.work.destroy_event(handle)


class Fence:
    """A point in a stream's work. Unlike the stream's handle, it stays valid when the stream is destroyed."""

    __slots__ = ("_event", "_passed", "held")

    def __init__(self, queue: Queue) -> None:
        self.held: list[object] = []
        self._passed = False
        space = queue.space
        with queue.guard:
            self._event = EventHandle(space, queue.index, space.work.create_event(queue.index, False))
            space.work.record_event(self._event.handle, queue.handle)

    def __del__(self) -> None:
        if hasattr(self, "_event"):
            self._event.close_quietly()

    def done(self) -> bool:
        event = self._event
        if not self._passed:
            with event.space.guard(event.index):
                self._passed = event.space.work.event_done(event.handle)
        return self._passed

    def is_finished(self) -> bool:
        return self._event.space.relaxed(self.done)

    def wait_if_live(self) -> None:
        event = self._event
        if not self._passed:
            with event.space.guard(event.index):
                event.space.work.synchronize_event(event.handle)
            self._passed = True

    def precede(self, queue: Queue) -> None:
        if not self._passed:
            queue.wait_for(self._event)

    def keep(self, thing: object) -> None:
        space = self._event.space
        self.held.append(thing)
        space.poll(2)  # more than are added, so that finished ones cannot pile up
        space.in_flight.append(self)
        space.update_quick_wait()


class Queue(Resource):
    """A resource remembers the queues that used it, and waits for them before it goes.

    Another library's stream may be gone by then, so there a `Fence` is remembered instead.
    """

    __slots__ = ("_drained", "guard", "identity", "ours", "recording", "token")
    closed_message = "the stream is closed"

    def __init__(self, space: Workspace, index: int, handle: int, *, ours: bool) -> None:
        super().__init__(space, index, handle)
        self.ours = ours
        self.guard = space.guard(index)
        self.identity = (space, index, handle)  # every device's default stream has the handle 0
        self.recording: Recording | None = None
        self.token = object()  # replaced whenever what was noted under it must be looked at again
        self._drained = False
        if ours and handle:
            space.queues[handle] = self

    def require_device(self, resource: Resource, what: str) -> None:
        if resource.index != self.index:
            specs = self.space.specs
            raise InvalidDeviceError(
                f"{what} is on {specs[resource.index]}, but the stream is on {specs[self.index]}: "
                "use a stream of the same device"
            )

    def submit(self, resources: Iterable[Resource], action: Callable[[], None]) -> None:
        """Queue work that uses these resources."""
        self.require_open()
        with self.guard:
            for resource in resources:
                resource.require_open()
                resource.prepare_for(self)
            action()
            self.note(resources)

    def note(self, resources: Iterable[Resource]) -> None:
        if self.recording:
            self.recording.hold_all(resources)
        elif self.ours:
            for resource in resources:
                resource.add_user(self.identity, self)
                resource.noted = self.token
        elif not self.space.work.is_capturing(self.handle):  # else the graph's owner keeps things alive
            try:
                fence = Fence(self)
            except BaseException:
                self.space.work.synchronize_stream(
                    self.handle
                )  # the work is queued, and must not be forgotten
                raise
            for resource in resources:
                resource.add_user(self.identity, fence)

    def is_capturing(self) -> bool:
        """Whether gpurt or another library is capturing this stream. Its device is current."""
        return bool(self.recording) or self.space.work.is_capturing(self.handle)

    def set_recording(self, recording: Recording | None) -> None:
        self.recording, self.token = recording, object()

    def wait_for(self, event: EventHandle) -> None:
        """Make later work here wait for an event's latest record."""
        space = self.space
        if event.index == self.index or space.work.are_connected(self.index, event.index):
            with self.guard:
                space.work.wait_for_event(self.handle, event.handle)
        else:
            space.forbid_wait(self.recording)
            with space.guard(event.index):
                space.work.synchronize_event(event.handle)

    def synchronize(self) -> None:
        self.require_open()
        self.space.forbid_wait(self.recording)
        self._wait()
        self.space.tidy()

    def _wait(self) -> None:
        with self.guard:
            self.space.work.synchronize_stream(self.handle)

    def visit(self, action: Callable[[], None]) -> None:
        """Use the handle on behalf of a resource, unless the stream has been closed and has run dry."""
        hold = Hold(self)
        if self._drained:
            return
        with self.guard:
            if self.is_capturing():
                raise BeingCaptured
            action()
        del hold

    def is_finished(self) -> bool:
        return self._drained

    def wait_if_live(self) -> None:
        self.visit(self._wait)

    def precede(self, queue: Queue) -> None:
        if queue is not self:
            self.visit(lambda: Fence(self).precede(queue))

    def keep(self, thing: object) -> None:
        self.visit(lambda: Fence(self).keep(thing))

    def close(self) -> None:
        self.token = object()
        super().close()

    def destroy(self) -> None:
        """Run dry first, so that later visitors leave the handle alone. The last one here destroys it."""
        if not self._drained:
            with self.guard:
                if self.is_capturing():
                    raise BeingCaptured
                self.space.work.synchronize_stream(self.handle)
                self._drained = True
        if self._holds:
            self.hold()
            self._ticket.append(True)
            self.let_go()
        else:
            super().destroy()

    def give_back(self, handle: int) -> None:
        self.space.queues.pop(handle, None)
        self.space.work.destroy_stream(handle)
