"""The kinds of memory behind a buffer, and how each is made and given back."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from ..._core.errors import Error, OutOfMemoryError
from .lifetimes import Resource
from .stream_state import Fence, Queue

if TYPE_CHECKING:
    from .tracker import Workspace


class Memory(Resource):
    """Its handle is its address. Host memory has the index of the device that pinned it."""

    __slots__ = ("nbytes", "on_host")
    closed_message = "the buffer has been freed"

    def __init__(
        self, space: Workspace, index: int, pointer: int, nbytes: int, *, on_host: bool = False
    ) -> None:
        super().__init__(space, index, pointer)
        self.nbytes = nbytes
        self.on_host = on_host

    def free_after(self, queue: Queue) -> None:
        """Work that was given the raw pointer is not tracked, but it is likely to be on this queue."""
        try:
            if self.handle and not queue.closed:
                with queue.guard:
                    queue.note([self])
        finally:
            self.close()


class PinnedMemory(Memory):
    __slots__ = ()

    def give_back(self, handle: int) -> None:
        self.space.work.free_host(self.index, handle)


class DeviceMemory(Memory):
    __slots__ = ()

    def __init__(self, space: Workspace, index: int, pointer: int, nbytes: int) -> None:
        super().__init__(space, index, pointer, nbytes)
        self._count(nbytes)

    def _count(self, change: int) -> None:
        figures = self.space.bytes_in_use[self.index]
        with self.space.counting:  # no call inside, so no finalizer can run here and want another lock
            figures[0] += change
            if figures[0] > figures[1]:
                figures[1] = figures[0]

    def hand_over(self, give_back: Callable[[int], None]) -> None:
        try:
            super().hand_over(give_back)
        finally:
            if not self.handle:
                self._count(-self.nbytes)

    def give_back(self, handle: int) -> None:
        self.space.work.free(self.index, handle)


class OrderedMemory(DeviceMemory):
    """Allocated and freed in a stream's order, so that neither makes the host wait."""

    __slots__ = ("_home", "_ready")

    def begin_on(self, queue: Queue) -> None:
        self._home = self._lasting(queue)
        self._ready: Fence | None = None
        queue.note([self])
        self._ready = Fence(queue)

    def prepare_for(self, queue: Queue) -> None:
        """Until its own stream reaches the allocation, the memory may still be somebody else's."""
        if self._ready and queue.identity not in self.users:
            if queue.is_capturing():
                self.space.relaxed(self._ready.wait_if_live)
            else:
                self._ready.precede(queue)

    def free_after(self, queue: Queue) -> None:
        if queue.index == self.index:
            self._home = queue
        try:
            super().free_after(queue)
        finally:
            self._home = self._lasting(self._home)  # in case the release was put off

    def _lasting(self, queue: Queue) -> Queue:
        """Another library's stream may be gone by the time of the release. Its fence is among the users."""
        return queue if queue.ours else self.space.default_queue(self.index)

    def destroy(self) -> None:
        for queue in (self._home, self.space.default_queue(self.index)):  # the first may have been closed
            if self.handle:
                queue.visit(partial(self._free_on, queue))
        self.users.clear()
        self._ready = None

    def _free_on(self, queue: Queue) -> None:
        for stream, user in list(self.users.items()):
            if stream != queue.identity:
                user.precede(queue)
        self.hand_over(lambda pointer: self.space.work.free_ordered(pointer, queue.handle))


class BorrowedMemory(Memory):
    """Somebody else's. Its owner is kept alive until the work that uses it is done, and nobody waits."""

    __slots__ = ("_owner", "is_temporary")

    def owned_by(self, owner: object, *, is_temporary: bool = False) -> BorrowedMemory:
        self._owner = owner
        self.is_temporary = is_temporary  # it was made for one call, so only that call uses it
        return self

    def release(self) -> None:
        if self._owner is not None and self.users:
            super().release()
        else:
            self._owner = None

    def free_after(self, queue: Queue) -> None:
        if self._owner is None:
            self.close()
        else:
            super().free_after(queue)

    def destroy(self) -> None:
        for user in list(self.users.values()):
            user.keep(self._owner)
        self.users.clear()
        self._owner = None


def allocate(
    space: Workspace, index: int, nbytes: int, request: Callable[[], int], *, on_host: bool = False
) -> int:
    """Ask the driver for memory. The device is current."""
    space.tidy(2)
    try:
        try:
            return space.relaxed(request) if nbytes else 0
        except OutOfMemoryError:
            space.tidy()  # finished work may still hold memory
            return space.relaxed(request)
    except OutOfMemoryError as error:
        where = (
            "in pinned host memory"
            if on_host
            else f"on {space.specs[index]}, and {_free_bytes(space, index)}"
        )
        raise error._explained(f" {nbytes:,} bytes were asked for {where}.") from None


def _free_bytes(space: Workspace, index: int) -> str:
    try:
        free = space.runtime.driver.memory_info(index)[0]
    except Error:
        free = None
    return "the driver cannot tell how many are free" if free is None else f"{free:,} are free"
