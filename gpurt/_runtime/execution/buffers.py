"""Buffers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from ..._backend import host_memory as host
from ..._core.arguments import MAX_ADDRESS, MAX_SIZE, integer
from ..._core.device_spec import DeviceSpec, parse
from ..._core.errors import NotSupportedError
from ..._core.record import Record
from .allocations import BorrowedMemory, Memory
from .lifetimes import BeingCaptured, Hold, Owner
from .streams import StreamLike, queue_for
from .tracker import Workspace, workspace_of

if TYPE_CHECKING:
    from ..._core.device_spec import DeviceLike

_CPU = DeviceSpec("cpu")


class BufferStats(Record):
    """Bytes in gpurt's own buffers on a device: now, and at most."""

    current: int
    peak: int


class Buffer(Owner):
    """Bytes on a device or in pinned host memory. `buffer[a:b]` is a view that keeps the whole alive."""

    __module__ = "gpurt"
    __slots__ = ("_argument", "_memory", "_nbytes", "_pointer", "_whole")

    def __init__(self) -> None:
        raise TypeError("a Buffer comes from malloc(), malloc_async(), malloc_host() or Buffer.from_ptr()")

    @classmethod
    def _over(cls, memory: Memory, pointer: int, nbytes: int) -> Buffer:
        buffer = Buffer.__new__(Buffer)
        buffer._fill(memory, pointer, nbytes)
        return buffer

    def _fill(self, memory: Memory, pointer: int, nbytes: int) -> None:
        self._memory, self._pointer, self._nbytes = memory, pointer, nbytes
        self._argument = host.pointer_value(pointer)
        self._whole: Buffer | None = None

    @classmethod
    def _owning(cls, memory: Memory) -> Buffer:
        buffer = cls._over(memory, memory.handle, memory.nbytes)
        buffer._owned = memory
        return buffer

    @classmethod
    def from_ptr(cls, ptr: int, nbytes: int, device: DeviceLike, *, owner: object = None) -> Buffer:
        """Borrow memory; `device` is "cpu" for the host's. `owner` is kept alive while work uses it."""
        nbytes = integer(nbytes, "nbytes", 0, MAX_SIZE // 2)
        ptr = integer(ptr, "a pointer", 1 if nbytes else 0, MAX_ADDRESS - nbytes)
        on_host = parse(device)[0] == "cpu"
        runtime, index = cls._api.locate(None if on_host else device)
        return cls._owning(
            BorrowedMemory(workspace_of(runtime), index, ptr, nbytes, on_host=on_host).owned_by(owner)
        )

    @property
    def ptr(self) -> int:
        """The address; 0 for an empty allocation."""
        self._memory.require_open()
        return self._pointer

    @property
    def nbytes(self) -> int:
        """The size in bytes."""
        return self._nbytes

    @property
    def device(self) -> DeviceSpec:
        """Where the bytes lie; "cpu" for host memory."""
        return _CPU if self._memory.on_host else self._memory.space.specs[self._memory.index]

    def free(self, stream: StreamLike = None) -> None:
        """Free the memory after the work on `stream`, and all other work that was given this buffer.

        A graph or a NumPy view that uses the memory keeps it until that is gone too.
        """
        memory = self._memory
        if self._whole is not None:
            raise ValueError("this is a view: free the buffer that it was sliced from")
        space = memory.space
        if memory.closed or space.is_over():
            memory.close()
        elif stream is None:
            memory.free_after(space.current_queue(memory.index))
        else:
            memory.free_after(queue_for(stream, space, memory.index))

    def __getitem__(self, part: slice) -> Buffer:
        if not isinstance(part, slice):
            raise TypeError("a Buffer takes a slice of bytes, such as buffer[4:8]; copy() reads its contents")
        start, stop, step = part.indices(self._nbytes)
        if step != 1:
            raise ValueError("a view of a Buffer must be contiguous: leave out the step")
        view = self._over(self._memory, self.ptr + start, max(stop - start, 0))
        view._whole = self._whole or self
        return view

    def __iter__(self) -> NoReturn:
        raise TypeError("a Buffer cannot be iterated: copy() it to a bytearray or a NumPy array")

    def __enter__(self) -> Buffer:
        self._memory.require_open()
        return self

    def __exit__(self, *_: object) -> None:
        if self._whole is None:
            self.free()

    def __buffer__(self, flags: int = 0) -> memoryview:
        """A writable view of host memory, which keeps that memory even past `free`."""
        if not self._memory.on_host:
            raise TypeError(f"this buffer is on {self.device}: copy() it to host memory to read it")
        self._memory.space.runtime.require_driver()  # a forked child does not inherit pinned pages
        hold = Hold(self._memory)
        return host.exposed(self.ptr, self._nbytes, hold)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """NumPy's view of host memory, as bytes. Only NumPy calls this, so it is imported already."""
        numpy = __import__("numpy")
        array = numpy.frombuffer(self.__buffer__(), numpy.uint8)
        return array if dtype is None and not copy else numpy.array(array, dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Reading this waits for gpurt's work on the buffer, as some consumers ignore the stream entry."""
        memory = self._memory
        if memory.on_host or not memory.space.work.has_array_interface:
            raise AttributeError(
                f"only CUDA and HIP device buffers have this interface; this is on {self.device}"
            )
        pointer = self.ptr if self._nbytes else 0
        if not memory.space.runtime.thread().capturing:
            try:
                memory.wait_for_users()
            except BeingCaptured:
                raise NotSupportedError(
                    "a buffer cannot be shared while a stream that used it is captured"
                ) from None
        return {
            "version": 3,
            "shape": (self._nbytes,),
            "typestr": "|u1",
            "data": (pointer, False),
            "stream": None,
        }

    def __repr__(self) -> str:
        where = "freed" if self._memory.closed else f"at {self._pointer:#x}"
        return f"<gpurt.Buffer of {self._nbytes:,} bytes on {self.device}, {where}>"

    def _space(self) -> Workspace:
        return self._memory.space
