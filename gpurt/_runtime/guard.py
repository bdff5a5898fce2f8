"""Device guards, and what each thread keeps for them."""

from __future__ import annotations

from gpurt._errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from gpurt._drivers import Driver
    from gpurt._runtime import Runtime
    from gpurt._runtime.streams import Stream

    Function = TypeVar("Function", bound=Callable[..., Any])

_GENERATOR_OR_COROUTINE = 0x20 | 0x80 | 0x200  # code flags


class Level:
    """One level of a thread's nested guards. Levels are reused, so entering a guard allocates nothing."""

    __slots__ = ("displaced", "inner", "outer", "restore", "save")

    def __init__(self, driver: Driver, outer: Any) -> None:
        self.save, self.restore = driver.prepare_bookmark()
        self.outer: Level = outer  # None at the top
        self.inner: Level | None = None
        self.displaced: tuple[Stream | None] | None = None  # the stream to put back, if a guard set one


class ThreadState:
    __slots__ = ("capturing", "cell", "level", "read", "streams")

    def __init__(self, driver: Driver) -> None:
        self.read, self.cell = driver.prepare_read()
        self.level = Level(driver, None)  # the next one free
        self.streams: dict[int, Stream | None] = {}  # by device; None is the default stream
        self.capturing = False


class Decorator:
    """Lets a reusable context manager decorate functions."""

    __slots__ = ()

    def __call__(self: Any, function: Function) -> Function:
        from functools import wraps

        if not callable(function):
            raise TypeError(f"only a function can be decorated, not {type(function).__name__}")
        if getattr(getattr(function, "__code__", None), "co_flags", 0) & _GENERATOR_OR_COROUTINE:
            raise TypeError(
                "a generator or coroutine runs after the call has returned, where a decorator "
                "cannot reach it: use a `with` block inside it"
            )

        @wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return guarded  # type: ignore[return-value]


class DeviceGuard(Decorator):
    """Makes a device current, then restores what was there. It keeps no state, so threads can share it."""

    __slots__ = ("_index", "_runtime", "_select", "_threads")

    def __init__(self, runtime: Runtime, index: int) -> None:
        self._runtime = runtime
        self._threads = runtime.threads
        self._index = index
        self._select = self._select_first

    def _select_first(self) -> int:
        """A context is created on entry, not when the guard is made."""
        self._select = self._runtime.selector(self._index)
        return self._select()

    def __enter__(self, stream: Stream | None = None) -> None:
        """A stream guard passes its stream, which is then current here too until the exit."""
        try:
            thread = self._threads.state
        except AttributeError:
            thread = self._runtime.thread()
        level = thread.level
        if level.inner is None:
            level.inner = Level(self._runtime.driver, level)
        status = level.save()
        if status:
            raise self._runtime.driver.error("get_current", status)
        try:
            thread.level = level.inner
            status = self._select()
            if status:
                raise self._runtime.driver.error("set_current", status)
            if stream is not None:
                level.displaced = (thread.streams.get(self._index),)
                thread.streams[self._index] = stream
        except BaseException:  # Ctrl-C too: `__exit__` will not run
            thread.level = level
            if status := level.restore():
                self._runtime.driver.forget_failure(status)
            raise

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            thread = self._threads.state
            level = thread.level.outer
            restore = level.restore
        except AttributeError:
            if self._runtime.forked:
                return
            raise Error(
                "this guard was entered on another thread: leave it on the one that entered"
            ) from None
        try:
            status = restore()
        finally:
            thread.level = level
            if level.displaced:
                (thread.streams[self._index],), level.displaced = level.displaced, None
        if status:
            restore()  # the fault may have passed, and nothing should stay switched
            if error is None:
                raise self._runtime.driver.error("set_current", status)
            self._runtime.driver.forget_failure(status)

    def __repr__(self) -> str:
        return f"gpurt.device('{self._runtime.platform.name}:{self._index}')"
