"""The calls that query and switch devices. Each platform's module, and the top level, binds its own."""

from __future__ import annotations

import gpurt

from .._core.arguments import integer
from .._core.device_spec import parse
from .._core.lazy import importing
from .._core.platforms import PLATFORMS
from .._runtime.devices.guard import Guard, PendingGuard
from .._runtime.devices.locator import Locator
from .._runtime.devices.profiling import CaptureRange, NamedRange, set_collecting
from .._runtime.devices.registry import (
    APIS,
    UNBOUND,
    forced,
    require_forced,
    runtime_for,
    scope,
    start_selected,
)
from .._runtime.devices.runtime import TAKE_SLOW_PATH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._core.device_spec import DeviceLike
    from .._core.platforms import Platform
    from .._core.properties import Properties
    from .._runtime.devices.guard import Scoped
    from .._runtime.devices.memory_info import MemoryInfo


def device_api(name: str | None) -> DeviceApi:
    """The API of a platform, or of the top level for None."""
    api = APIS.get(name) or APIS.setdefault(name, DeviceApi(None if name is None else PLATFORMS[name]))
    assert isinstance(api, DeviceApi)
    return api


def _predict() -> Platform | None:
    with importing:
        from .._selection.platform import predict

    return predict()


def export(name: str, platform: str | None) -> object:
    return getattr(device_api(platform), name)


class DeviceApi(Locator):
    """The four hot calls try a short cut one frame from C, and fall back on the checked way."""

    __slots__ = ()

    def __reduce__(self) -> tuple[object, ...]:
        return device_api, (self.platform and self.platform.name,)

    def available(self, *, verify: bool = False, timeout: float = 30) -> bool:
        """Whether there is a usable GPU. It starts no driver here; `verify` has a child process ask one."""
        with importing:
            from .._probe.availability import status
            from .._selection.platform import predict_with_status

        if self.platform is None:
            return predict_with_status(verify=verify, timeout=timeout)[1] == "ok"
        return status(self.platform, verify=verify, timeout=timeout) == "ok"

    def device_count(self) -> int:
        """How many devices this process sees: 0 with no library or no device. A broken driver raises."""
        if self.runtime.count:
            return self.runtime.count
        if self.platform:
            count = runtime_for(self.platform).start()
        elif not (count := (start_selected() or UNBOUND).count):
            require_forced()
        return count and self.started().count

    def properties(self, device: DeviceLike = None) -> Properties:
        """A device's fixed facts. They are cached, and no context is created."""
        runtime, index = self.locate(device)
        return runtime.properties(index)

    def compute_capability(self, device: DeviceLike = None) -> tuple[int, int] | None:
        """The vendor's own `(major, minor)`, if it tells. To compare vendors, use `arch` or `dtypes`."""
        return self.properties(device).compute_capability

    def current_device(self) -> int:
        """The index of this thread's current device; 0 if it has no context yet."""
        try:
            thread = self.runtime.threads.state
        except AttributeError:
            thread = None
        if thread is None:
            return self.started().current_index()
        read = thread.read  # Python is slow to call an attribute that is no method
        status = read()
        if status:
            return self.runtime.index_after_failed_read(status)
        return thread.cell[0]  # type: ignore[no-any-return]

    def set_device(self, device: DeviceLike) -> None:
        """Make a device current on this thread."""
        runtime = self.runtime
        try:
            select = runtime.selectors[device] if type(device) is int else None
        except KeyError:
            select = None
        if select is None:
            runtime, index = self.locate(device)
            select = runtime.selector(index)
        if status := select():
            raise runtime.driver.error("set_current", status)

    def device(self, device: DeviceLike) -> Scoped[None]:
        """A context manager and decorator that makes a device current, then restores what was there."""
        if type(device) is int:
            try:
                return self.guards[device]
            except KeyError:
                pass
        if self.runtime is UNBOUND:  # a decorator runs at import, which must start no driver
            parse(device)
            return PendingGuard(self, device)
        guard = Guard._of_argument(self, device)
        return self.guards.setdefault(device, guard) if type(device) is int else guard

    def synchronize(self, device: DeviceLike = None) -> None:
        """Wait for all of this process's work on a device, with the GIL released."""
        if device is None:
            wait = self.runtime.quick_wait
            status = wait()
            if not status:
                return
            if status != TAKE_SLOW_PATH:
                self.runtime.check_wait(status)
        runtime, index = self.locate(device)
        runtime.synchronize(index)

    def memory_info(self, device: DeviceLike = None) -> MemoryInfo:
        """`(free, total)` in bytes, as of now. `free` is None where the driver cannot tell."""
        with importing:
            from .._runtime.devices.memory_info import MemoryInfo

        runtime, index = self.locate(device)
        with runtime.guard(index):
            return MemoryInfo(*runtime.driver.memory_info(index))

    def profiler_start(self) -> bool:
        """Open the capture range of the vendor's profiler, and say whether there was a hook to call."""
        return set_collecting(*self.locate(None), on=True)

    def profiler_stop(self) -> bool:
        """Close the capture range of the vendor's profiler, and say whether there was a hook to call."""
        return set_collecting(*self.locate(None), on=False)

    def profiler(self) -> CaptureRange:
        """A context manager for the profiler's capture range. It yields whether there was a hook to call."""
        return CaptureRange(self)

    def profiler_range(self, name: str) -> NamedRange:
        """A context manager and decorator that marks a named range for the vendor's profiler."""
        return NamedRange(self, name)

    def attribute(self, number: int, device: DeviceLike = None) -> int:
        """One of the vendor's numbered attributes, for what `Properties` lacks."""
        number = integer(number, "an attribute's number", 0, (1 << 31) - 1)
        runtime, index = self.locate(device)
        return runtime.require_driver().attribute(number, index)

    def can_access_peer(self, a: DeviceLike, b: DeviceLike) -> bool:
        """Whether device `a` can address the memory of device `b`. A device is not its own peer."""
        (runtime, index), (other, peer) = self.locate(a), self.locate(b)
        if runtime is not other:
            raise gpurt.InvalidDeviceError(
                f"{a!r} and {b!r} are on different platforms, and peers are on one"
            )
        driver = runtime.require_driver()
        return index != peer and driver.can_access_peer(index, peer)

    def library_path(self) -> str | None:
        """The path of the vendor's library that is in use, or None if there is none. It starts nothing."""
        platform = self.platform or _predict()
        if platform is None:
            require_forced()
            return None
        driver = runtime_for(platform).open()
        return driver.library_path() if driver else None

    def is_initialized(self) -> bool:
        """Whether gpurt has started the driver in this process, and found a device."""
        started = [runtime.platform for runtime in list(scope().runtimes.values()) if runtime.count]
        if self.platform is None:
            forced()
        return bool(started) and (self.platform or _predict()) in started

    def api_version(self) -> tuple[int, ...]:
        """The interface version of the vendor's library, such as `(13, 2)`; not the kernel module's."""
        runtime = runtime_for(self.platform) if self.platform else self.started()
        try:
            runtime.start()
        except gpurt.DriverError:
            pass  # most libraries can tell their version all the same, and that helps to mend them
        if runtime.open() and (version := runtime.require_driver().api_version()):
            return version
        runtime.require_devices()
        raise gpurt.NotSupportedError(f"the {runtime.platform.name} driver does not tell its version")
