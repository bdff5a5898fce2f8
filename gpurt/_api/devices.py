"""The calls that query and switch devices. Each platform's module, and the top level, binds its own."""

from __future__ import annotations

import gpurt

from .._core.platforms import PLATFORMS, find
from .._runtime.devices.registry import APIS, UNBOUND, forced, runtime_for, scope, start_selected
from .._runtime.devices.runtime import TAKE_SLOW_PATH
from .namespace import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._core.device_spec import DeviceLike
    from .._core.platforms import Platform
    from .._core.properties import Properties
    from .._runtime.devices.guard import Guard
    from .._runtime.devices.memory_info import MemoryInfo
    from .._runtime.devices.profiling import CaptureRange, NamedRange
    from .._runtime.devices.runtime import Runtime


def device_api(name: str | None) -> DeviceApi:
    """The API of a platform, or of the top level for None."""
    return APIS.get(name) or APIS.setdefault(name, DeviceApi(None if name is None else PLATFORMS[name]))


def _selection() -> Any:
    """Imported late, since a program that finds its GPU never needs it."""
    return import_module("gpurt._selection.platform")


def export(name: str, platform: str | None) -> object:
    return getattr(device_api(platform), name)


class DeviceApi:
    """The four hot calls try a short cut one frame from C, and fall back on the checked way."""

    __slots__ = ("platform", "runtime")

    def __init__(self, platform: Platform | None) -> None:
        self.platform = platform
        self.runtime = UNBOUND

    def __reduce__(self) -> tuple[object, ...]:
        return device_api, (self.platform and self.platform.name,)

    def started(self) -> Runtime:
        """This API's own runtime, with devices."""
        runtime: Runtime | None = self.runtime
        if runtime is UNBOUND:
            runtime = runtime_for(self.platform) if self.platform else start_selected()
        if runtime is None:
            raise _selection().nothing_selected()
        runtime.require_devices()
        self.runtime = runtime
        return runtime

    def locate(self, device: DeviceLike) -> tuple[Runtime, int]:
        """The started runtime and the checked index that a device argument means."""
        if device is None or (type(device) is int and 0 <= device < 1 << 31):
            runtime = self.started()
            return runtime, runtime.check_index(device)
        from .._core.device_spec import parse

        name, index = parse(device)
        runtime = self.started() if name in (None, "gpu") else self._runtime_called(name or "", device)
        return runtime, runtime.check_index(index)

    def _runtime_called(self, name: str, device: DeviceLike) -> Runtime:
        if name == "cpu":
            raise gpurt.InvalidDeviceError(
                "the CPU is not a GPU: this call needs a device such as 0 or 'cuda:0'"
            )
        named = find(name)
        if named is None:
            from .._core.device_spec import malformed

            raise malformed(device)
        own = self.platform
        if (
            own is None
            and name == named.name
            and sum(name == row.torch_device for row in PLATFORMS.values()) > 1
        ):
            selected = self.runtime if self.runtime is not UNBOUND else start_selected()
            own = selected.platform if selected and selected.platform.torch_device == name else None
        if own is None:
            return runtime_for(named)
        if named is not own and name != own.torch_device:
            raise gpurt.InvalidDeviceError(
                f"{device!r} is a device of {named.name}, not of {own.name}: "
                f"use gpurt.{named.name}, or the top level"
            )
        return self.started()

    def available(self, *, verify: bool = False, timeout: float = 30) -> bool:
        """Whether there is a usable GPU. It starts no driver here; `verify` has a child process ask one."""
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
            _selection().require_forced()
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

    def device(self, device: DeviceLike) -> Guard:
        """A context manager and decorator that makes a device current, then restores what was there."""
        if type(device) is int:
            try:
                return self.runtime.guards[device]
            except KeyError:
                pass
        runtime, index = self.locate(device)
        return runtime.guard(index)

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
        from .._runtime.devices.memory_info import MemoryInfo

        runtime, index = self.locate(device)
        with runtime.guard(index):
            return MemoryInfo(*runtime.driver.memory_info(index))

    def profiler_start(self) -> bool:
        """Open the capture range of the vendor's profiler, and say whether there was a hook to call."""
        from .._runtime.devices.profiling import set_collecting

        return set_collecting(*self.locate(None), on=True)

    def profiler_stop(self) -> bool:
        """Close the capture range of the vendor's profiler, and say whether there was a hook to call."""
        from .._runtime.devices.profiling import set_collecting

        return set_collecting(*self.locate(None), on=False)

    def profiler(self) -> CaptureRange:
        """A context manager for the profiler's capture range. It yields whether there was a hook to call."""
        from .._runtime.devices.profiling import CaptureRange

        return CaptureRange(self)

    def profiler_range(self, name: str) -> NamedRange:
        """A context manager and decorator that marks a named range for the vendor's profiler."""
        from .._runtime.devices.profiling import NamedRange

        return NamedRange(self, name)

    def attribute(self, number: int, device: DeviceLike = None) -> int:
        """One of the vendor's numbered attributes, for what `Properties` lacks."""
        from .._core.arguments import integer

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
        platform = self.platform or _selection().predict()
        if platform is None:
            _selection().require_forced()
            return None
        driver = runtime_for(platform).open()
        return driver.library_path() if driver else None

    def is_initialized(self) -> bool:
        """Whether gpurt has started the driver in this process, and found a device."""
        started = [runtime.platform for runtime in list(scope().runtimes.values()) if runtime.count]
        if self.platform is None:
            forced()
        return bool(started) and (self.platform or _selection().predict()) in started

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
