"""The interface for work on a device: streams, events, memory, kernels and graphs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from .._core.errors import DriverError
from .._core.properties import decode

Dim3 = tuple[int, int, int]


def with_build_log(error: DriverError, log: bytes) -> DriverError:
    lines = "".join(f"\n  {decode(line)}" for line in log.splitlines() if line.strip())
    return error._explained(f" The driver's build log:{lines}" if lines else "")


class Execution(ABC):
    """Handles and pointers are ints. The runtime makes the right device current before each call.

    The runtime also keeps the order: it never frees what queued work still uses, never asks about an
    event that was not recorded, passes no size of 0, and does not wait during a capture.
    """

    # Whether device pointers can be exchanged through `__cuda_array_interface__`.
    has_array_interface = False
    # The handle that means "this thread's own stream", where there is one.
    per_thread_stream: int | None = None

    @abstractmethod
    def default_stream(self, index: int) -> int: ...

    @abstractmethod
    def create_stream(self, index: int, priority: int) -> int:
        """A stream that does not synchronise with the default one. Any `priority` is clamped."""

    @abstractmethod
    def destroy_stream(self, stream: int) -> None: ...

    def means_default_stream(self, handle: int) -> bool:
        """Whether other libraries use this handle for "the default stream of whichever device"."""
        return handle == 0

    def stream_device(self, stream: int) -> int | None:
        """The device of another library's stream, if the driver can tell."""
        return None

    @abstractmethod
    def stream_done(self, stream: int) -> bool: ...

    @abstractmethod
    def synchronize_stream(self, stream: int) -> None: ...

    @abstractmethod
    def create_event(self, index: int, timing: bool) -> int: ...

    @abstractmethod
    def destroy_event(self, event: int) -> None:
        """Queued work may still refer to the event."""

    def event_handle(self, event: int) -> int:
        """The vendor's handle, where that is not what `create_event` returned."""
        return event

    @abstractmethod
    def record_event(self, event: int, stream: int) -> None: ...

    @abstractmethod
    def wait_for_event(self, stream: int, event: int) -> None:
        """Make the stream's later work wait for the event's latest record, which may be on another device."""

    @abstractmethod
    def event_done(self, event: int) -> bool: ...

    @abstractmethod
    def synchronize_event(self, event: int) -> None: ...

    @abstractmethod
    def elapsed_ms(self, start: int, end: int) -> float:
        """Both events are done, timed and on one device."""

    @abstractmethod
    def allocate(self, index: int, nbytes: int) -> int: ...

    @abstractmethod
    def free(self, index: int, pointer: int) -> None: ...

    @abstractmethod
    def allocate_host(self, index: int, nbytes: int) -> int:
        """Pinned host memory that every device can use."""

    @abstractmethod
    def free_host(self, index: int, pointer: int) -> None: ...

    def has_ordered_memory(self, index: int) -> bool:
        """Whether `allocate_ordered` and `free_ordered` work. If not, the runtime allocates at once."""
        return False

    def allocate_ordered(self, nbytes: int, stream: int) -> int:
        raise NotImplementedError

    def free_ordered(self, pointer: int, stream: int) -> None:
        raise NotImplementedError

    def pointer_device(self, pointer: int) -> int | None:
        """The device of another library's pointer; None if the driver does not know the pointer."""
        return None

    @abstractmethod
    def copy(self, dst: int, src: int, nbytes: int, stream: int) -> None:
        """Each side is host memory, or memory of the stream's device."""

    def are_connected(self, index: int, other: int) -> bool:
        """Whether `copy_peer` and `wait_for_event` work between two devices. If not, the host steps in."""
        return True

    def copy_peer(self, dst: int, dst_index: int, src: int, src_index: int, nbytes: int, stream: int) -> None:
        self.copy(dst, src, nbytes, stream)

    @abstractmethod
    def fill(self, pointer: int, byte: int, nbytes: int, stream: int) -> None: ...

    @abstractmethod
    def load_module(self, index: int, image: bytes) -> int:
        """A failure carries the driver's build log."""

    def unload_module(self, module: int) -> None:
        """Its kernels go with it."""
        raise NotImplementedError

    def find_kernel(self, module: int, name: bytes) -> int | None:
        raise NotImplementedError

    def parameter_sizes(self, kernel: int) -> Sequence[int | None] | None:
        """Each parameter's size. None, for one or for all, where neither the driver nor the image tells."""
        return None

    def static_shared_memory(self, kernel: int) -> int:
        """The bytes that each block takes before any that a launch asks for."""
        return 0

    def launch(
        self, kernel: int, grid: Dim3, block: Dim3, shared_memory: int, stream: int, arguments: Sequence[Any]
    ) -> None:
        """Each argument is a ctypes object that holds its value."""
        raise NotImplementedError

    @abstractmethod
    def begin_capture(self, index: int, stream: int) -> None: ...

    @abstractmethod
    def end_capture(self, stream: int) -> int: ...

    def instantiate(self, recording: int) -> int:
        """Turn what `end_capture` gave into a graph that can be launched. It takes the recording over."""
        return recording

    def is_capturing(self, stream: int) -> bool:
        """Whether another library is capturing this stream."""
        return False

    def exchange_capture_mode(self, mode: int | None) -> int | None:
        """With None, let this thread allocate and free during anyone's capture. The result undoes that."""
        return None

    @abstractmethod
    def launch_graph(self, graph: int, stream: int) -> None: ...

    @abstractmethod
    def destroy_graph(self, graph: int) -> None: ...
