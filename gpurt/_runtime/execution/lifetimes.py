"""The life of what the driver makes: it is released once, after the work that uses it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from ..._core.errors import Error

if TYPE_CHECKING:
    from ..devices.locator import Locator
    from .stream_state import Fence, Queue
    from .tracker import Workspace


class BeingCaptured(Exception):
    """A release cannot go ahead, because it would touch a stream that is being captured."""


class Resource:
    """A handle of the driver's. It has no finalizer: the public object that owns it closes it."""

    __slots__ = ("_holds", "_open", "_ticket", "closed", "handle", "index", "noted", "space", "users")
    closed_message: ClassVar[str]

    def __init__(self, space: Workspace, index: int, handle: int) -> None:
        self.space = space
        self.index = index
        self.handle = handle
        self.closed = False
        self.users: dict[object, Queue | Fence] = {}  # what to wait for, by its queue's identity
        self.noted: object = None  # the token of a queue that is known to be among `users`
        # Lists, because their `append` and `pop` are atomic: finalizers cannot take locks.
        self._open = [True]
        self._ticket = [True]
        self._holds = [True]

    def require_open(self) -> None:
        if self.closed:
            raise ValueError(self.closed_message)

    def prepare_for(self, queue: Queue) -> None:
        """Called before a queue's work uses this."""

    def add_user(self, stream: object, user: Queue | Fence) -> None:
        users = self.users
        if stream not in users and len(users) % 16 == 15:  # streams come and go
            for identity, other in list(users.items()):
                if other.is_finished():
                    users.pop(identity, None)
        users[stream] = user

    def hold(self) -> None:
        """Put off the release, even past `close`, until `let_go`."""
        self._holds.append(True)

    def let_go(self) -> None:
        self._holds.pop()
        if not self._holds and _take(self._ticket):
            self.release()

    def release(self) -> None:
        self.space.release(self)

    def close(self) -> None:
        if _take(self._open):
            self.closed = True
            self.noted = None
            self.let_go()

    def close_quietly(self) -> None:
        """For finalizers, which have nobody to tell."""
        try:
            self.close()
        except Error:
            pass

    def release_quietly(self) -> None:
        try:
            self.release()
        except Error:
            pass

    def wait_for_users(self) -> None:
        for user in list(self.users.values()):
            user.wait_if_live()

    def destroy(self) -> None:
        """It may be called again after a failure, and then does only what is left."""
        self.wait_for_users()
        self.users.clear()
        if self.handle:
            with self.space.guard(self.index):
                self.hand_over(self.give_back)

    def hand_over(self, give_back: Callable[[int], None]) -> None:
        """Forget the handle first. Ctrl-C lands just after the driver's call, which must not be repeated."""
        handle, self.handle = self.handle, 0
        try:
            give_back(handle)
        except Error:
            self.handle = handle
            raise

    def give_back(self, handle: int) -> None:
        raise NotImplementedError


def _take(ticket: list[bool]) -> bool:
    try:
        return ticket.pop()
    except IndexError:
        return False


class Hold:
    """Keeps a resource from being released for as long as this object lives."""

    __slots__ = ("_resource",)

    def __init__(self, resource: Resource) -> None:
        self._resource = resource
        resource.hold()

    def __del__(self) -> None:
        try:
            self._resource.let_go()
        except Error:
            pass


class Owner:
    """The base of the public objects. Collecting one closes the resource that it owns, if any."""

    __slots__ = ("__weakref__", "_owned")
    _api: ClassVar[Locator]  # whose devices a constructor's arguments mean
    _owned: Any

    def __del__(self) -> None:
        resource = getattr(self, "_owned", None)  # a constructor may have failed before it had one
        if resource is not None:
            resource.close_quietly()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} is a handle of this process: it cannot be copied or pickled"
        )

    def _space(self) -> Workspace:
        raise NotImplementedError
