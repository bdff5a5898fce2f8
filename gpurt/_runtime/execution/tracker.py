"""A platform's work in this process: its streams, its captures, and releases that must wait."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from ..._core.device_spec import DeviceSpec
from ..._core.errors import Error
from ..devices.runtime import Runtime, take_slow_path
from .lifetimes import BeingCaptured, Resource
from .stream_state import Fence, Queue

if TYPE_CHECKING:
    from .graphs import Recording

Result = TypeVar("Result")


def workspace_of(runtime: Runtime) -> Workspace:
    runtime.require_driver()
    if runtime.workspace is None:
        with runtime.lock:
            runtime.workspace = runtime.workspace or Workspace(runtime)
    return runtime.workspace


class Workspace:
    """Finalizers come here from any thread at any moment, so releasing takes no lock."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.work = runtime.driver.execution()
        self.guard = runtime.guard
        self.specs = [DeviceSpec(runtime.platform.name, index) for index in range(runtime.count)]
        self.queues: dict[int, Queue] = {}  # by handle, so that a borrowed handle of ours is known for ours
        self.recordings: list[Recording] = []
        self.in_flight: deque[Fence] = deque()  # these hold Python objects until their work is done
        self.bytes_in_use = [[0, 0] for _ in self.specs]  # now, and at the peak
        self.counting = threading.RLock()
        self._default_queues: dict[int, Queue] = {}
        self._deferred: deque[Resource] = deque()
        self._releasing: list[int] = []  # the threads that are at it
        self._process = os.getpid()

    def default_queue(self, index: int) -> Queue:
        if index not in self._default_queues:
            with self.runtime.lock, self.guard(index):
                if index not in self._default_queues:
                    self._default_queues[index] = Queue(
                        self, index, self.work.default_stream(index), ours=True
                    )
        return self._default_queues[index]

    def current_queue(self, index: int) -> Queue:
        stream = self.runtime.thread().streams.get(index)
        return self.default_queue(index) if stream is None else stream._queue

    def relaxed(self, action: Callable[[], Result]) -> Result:
        """Run an action that would otherwise break a capture, even another library's in another thread."""
        mode = self.work.exchange_capture_mode(None)
        try:
            return action()
        finally:
            try:
                self.work.exchange_capture_mode(mode)
            except Error:
                self.work.exchange_capture_mode(mode)  # the fault may have passed

    def is_over(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> bool:
        """At exit the driver may be gone. In a forked child, finalizers can run before any fork hook."""
        return finalizing() or os.getpid() != self._process

    def release(self, resource: Resource) -> None:
        """Give a resource back to the driver: now, or when no capture is under way."""
        if self.is_over():
            return
        thread = threading.get_ident()
        self._releasing.append(thread)
        try:
            if self.recordings:
                raise BeingCaptured
            self._destroy(resource)
        except BeingCaptured:
            self._deferred.append(resource)
            self.update_quick_wait()
        except KeyboardInterrupt:
            self._deferred.append(resource)
            self.update_quick_wait()
            raise
        finally:
            self._releasing.remove(thread)

    def _destroy(self, resource: Resource) -> None:
        try:
            self.relaxed(resource.destroy)
        except Error:
            try:
                self.relaxed(resource.destroy)  # the fault may have passed, and nobody else will try
            except Error:
                pass
            raise

    def tidy(self, limit: int | None = None) -> None:
        """Release what has been put off, and drop what finished work held. `limit` bounds the polling."""
        if self.recordings or not (self._deferred or self.in_flight or self.runtime.orphans):
            return
        self.runtime.orphans.clear()
        try:
            for _ in range(len(self._deferred)):
                self._deferred.popleft().release_quietly()
        except IndexError:
            pass  # another thread is tidying too
        self.poll(limit)

    def poll(self, limit: int | None) -> None:
        try:
            for _ in range(min(len(self.in_flight), limit or sys.maxsize)):
                self._retire(self.in_flight.popleft())
        except IndexError:
            pass
        self.update_quick_wait()

    def _retire(self, fence: Fence) -> None:
        done = False
        try:
            done = self.relaxed(fence.done)
        except Error:
            pass  # a real fault shows in the caller's own next call
        finally:
            if done:
                fence.held.clear()
            else:
                self.in_flight.append(fence)

    def update_quick_wait(self) -> None:
        """`synchronize()` must take the checked way while there is something to forbid or to tidy."""
        runtime = self.runtime
        runtime.quick_wait = runtime.wait
        if self.recordings or self._deferred or self.in_flight or runtime.orphans:
            runtime.quick_wait = take_slow_path

    def begin_recording(self, recording: Recording) -> None:
        """From here on releases are put off. Those that other threads have begun must end first."""
        self.recordings.append(recording)
        self.update_quick_wait()
        while set(self._releasing) - {threading.get_ident()}:
            time.sleep(0.0005)

    def end_recording(self, recording: Recording) -> None:
        self.recordings.remove(recording)
        self.update_quick_wait()
        self.tidy()

    def forbid_wait(self, recording: Recording | None = None) -> None:
        """Refuse before the driver does, since its refusal would ruin the capture."""
        if recording or self.runtime.thread().capturing:
            raise _cannot_wait()

    def forbid_device_wait(self) -> None:
        if self.recordings:  # on HIP this would break the captures on every device
            raise _cannot_wait()


def _cannot_wait() -> Error:
    return Error(
        "cannot wait for the GPU during a capture, which records work and runs none: "
        "wait after the capture, and pass non_blocking=True to copy() and memset() inside it"
    )
