"""Copies and fills, and the other libraries' arrays that they accept."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from ..._backend import host_memory as host
from ..._core.arguments import MAX_ADDRESS, MAX_SIZE, integer
from ..._core.errors import InvalidDeviceError
from .allocations import BorrowedMemory
from .buffers import Buffer
from .stream_state import Queue
from .streams import Stream, StreamLike, await_producer, queue_for, require_platform, space_of
from .tracker import Workspace, workspace_of

if TYPE_CHECKING:
    from ..devices.locator import Locator


def copy(api: Locator, dst: object, src: object, stream: StreamLike, non_blocking: bool) -> None:
    space = _space_among(api, dst, src, stream)
    target, target_producer = as_buffer(dst, space, "the destination", writable=True)
    source, source_producer = as_buffer(src, space, "the source")
    nbytes = target.nbytes
    if nbytes != source.nbytes:
        raise ValueError(
            f"the sizes differ: the destination has {nbytes:,} bytes and the source {source.nbytes:,}"
        )
    if 0 < abs(target.ptr - source.ptr) < nbytes:
        raise ValueError("the source and the destination overlap: copy through a third buffer")
    devices = [side._memory.index for side in (target, source) if not side._memory.on_host]
    queue = queue_for(stream, space, devices[0] if devices else space.runtime.current_index())
    if not non_blocking:
        space.forbid_wait(queue.recording)
    if stream is None and devices and devices[-1] != queue.index:
        await_producer(
            space.current_queue(devices[-1]), queue
        )  # the source's device has a current stream too
    for producer in filter(None, (target_producer, source_producer)):
        await_producer(producer, queue)

    if not nbytes or target.ptr == source.ptr:
        _run(queue, [], lambda: None, non_blocking)
    elif not all(index == queue.index or space.work.are_connected(queue.index, index) for index in devices):
        _copy_through_host(api, target, source, queue)
    elif len(devices) == 2 and devices != [queue.index] * 2:
        peers = (target.ptr, devices[0], source.ptr, devices[1], nbytes, queue.handle)
        _run(queue, [target, source], lambda: space.work.copy_peer(*peers), non_blocking)
    else:
        ends = (target.ptr, source.ptr, nbytes, queue.handle)
        _run(queue, [target, source], lambda: space.work.copy(*ends), non_blocking)


def _copy_through_host(api: Locator, target: Buffer, source: Buffer, queue: Queue) -> None:
    """For devices that cannot reach each other. The host must wait, so this always blocks."""
    queue.synchronize()
    if target._memory.on_host or source._memory.on_host:
        copy(api, target, source, None, False)
        return
    piece = memoryview(bytearray(min(target.nbytes, 1 << 26)))
    for start in range(0, target.nbytes, len(piece)):
        part = slice(start, start + len(piece))
        staging = piece[: source[part].nbytes]
        copy(api, staging, source[part], None, False)
        copy(api, target[part], staging, None, False)


def memset(api: Locator, buffer: object, byte: int, stream: StreamLike, non_blocking: bool) -> None:
    byte = integer(byte, "the byte", 0, 255)
    space = _space_among(api, buffer, stream)
    target, producer = as_buffer(buffer, space, "the buffer", writable=True)
    memory = target._memory
    queue = queue_for(stream, space, space.runtime.current_index() if memory.on_host else memory.index)
    if not memory.on_host:
        queue.require_device(memory, "the buffer")
    if not non_blocking:
        space.forbid_wait(queue.recording)
    if producer:
        await_producer(producer, queue)
    if memory.on_host and isinstance(
        memory, BorrowedMemory
    ):  # a device cannot fill pages that are not pinned
        queue.synchronize()
        host.fill(target.ptr, byte, target.nbytes)
    elif target.nbytes:
        _run(
            queue,
            [target],
            lambda: space.work.fill(target.ptr, byte, target.nbytes, queue.handle),
            non_blocking,
        )
    else:
        _run(queue, [], lambda: None, non_blocking)


def _run(queue: Queue, buffers: Sequence[Buffer], action: Callable[[], None], non_blocking: bool) -> None:
    memories = [buffer._memory for buffer in buffers]
    queue.submit(memories, action)
    if non_blocking:
        queue.space.tidy(2)
        return
    queue.synchronize()
    for memory in memories:
        if isinstance(memory, BorrowedMemory) and memory.is_temporary:
            memory.users.clear()  # its work is done, so nothing need hold it


def _space_among(api: Locator, *arguments: object) -> Workspace:
    for argument in arguments:
        if isinstance(argument, Buffer | Stream):
            return space_of(api, argument._space(), f"the {type(argument).__name__.lower()}")
    return workspace_of(api.started())


def as_buffer(
    thing: object, space: Workspace, what: str, *, writable: bool = False
) -> tuple[Buffer, Queue | None]:
    """A buffer over an argument's bytes, and the queue on which another library is producing them."""
    if isinstance(thing, Buffer):
        require_platform(thing._memory.space, space, what)
        thing._memory.require_open()
        return thing, None
    interface = getattr(thing, "__cuda_array_interface__", None)
    if interface is not None:
        return _device_array(thing, interface, space, what, writable)
    try:
        view = memoryview(thing)  # type: ignore[arg-type]
    except (TypeError, ValueError, BufferError) as error:
        raise TypeError(
            f"{what} must be a Buffer, a Python buffer such as a NumPy array, or have "
            f"__cuda_array_interface__; this {type(thing).__name__} is none ({error})"
        ) from None
    _check_layout(what, holds_objects(view), view.c_contiguous, writable and view.readonly)
    pointer = host.address_of(view) if view.nbytes else 0
    return _temporary(BorrowedMemory(space, 0, pointer, view.nbytes, on_host=True), view), None


def holds_objects(view: memoryview) -> bool:
    return "O" in view.format and "O" in re.sub(
        ":[^:]*:", "", view.format
    )  # field names stand between colons


def _temporary(memory: BorrowedMemory, owner: object) -> Buffer:
    return Buffer._owning(memory.owned_by(owner, is_temporary=True))


def _check_layout(what: str, has_objects: bool, is_contiguous: bool, is_read_only: bool) -> None:
    if has_objects:
        raise TypeError(f"{what} holds Python objects, which are not plain bytes: use a numeric dtype")
    if not is_contiguous:
        raise ValueError(f"{what} is not contiguous in C order: make a contiguous copy first")
    if is_read_only:
        raise ValueError(f"{what} is read-only: use a writable one, such as a bytearray or a NumPy array")


def _device_array(
    thing: object, interface: Any, space: Workspace, what: str, writable: bool
) -> tuple[Buffer, Queue | None]:
    platform = space.runtime.platform.name
    if not space.work.has_array_interface:
        raise InvalidDeviceError(f"{what} is a CUDA or HIP array, which {platform} cannot use")
    try:
        shape = [integer(length, "a length", 0, MAX_SIZE) for length in interface["shape"]]
        pointer, read_only = interface["data"]
        pointer = integer(pointer or 0, "the pointer", 0, MAX_ADDRESS)
        kind, digits = re.findall(r"^[<>|=]([a-zA-Z])(\d*)", interface["typestr"])[0]
        item_size = int(digits or (8 if kind == "O" else "")) * (4 if kind == "U" else 1)
        nbytes = integer(prod(shape) * item_size, "the size", 0, MAX_SIZE)
        is_contiguous = not nbytes or _is_c_order(shape, interface.get("strides"), item_size)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise TypeError(f"{what} has a malformed __cuda_array_interface__ ({error!r})") from None
    if interface.get("mask") is not None:
        raise ValueError(f"{what} is a masked array, which is not plain bytes")
    _check_layout(what, kind == "O", is_contiguous, writable and read_only)
    index = space.work.pointer_device(pointer) if nbytes else space.runtime.current_index()
    if index is None:
        raise InvalidDeviceError(f"{what} points to memory that the {platform} driver does not know")
    producer = interface.get("stream")
    queue = None if producer is None else queue_for(producer, space, index)
    return _temporary(BorrowedMemory(space, index, pointer, nbytes), thing), queue


def _is_c_order(shape: list[int], strides: Sequence[int] | None, step: int) -> bool:
    if strides is None:
        return True
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != step:
            return False
        step *= length
    return True
