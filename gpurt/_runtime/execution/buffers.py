"""Buffers."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, NoReturn

from ..._backend import host_memory as host
from ..._core import PACKAGE
from ..._core.arguments import MAX_ADDRESS, MAX_SIZE, integer
from ..._core.device_spec import DeviceSpec, parse
from ..._core.errors import NotSupportedError
from ..._core.record import Record
from .allocations import BorrowedMemory, Memory
from .lifetimes import BeingCaptured, Hold, Owner
from .streams import StreamLike, queue_for
from .tracker import Workspace, workspace_of

if TYPE_CHECKING:
    from ..._core.device_like import DeviceLike

_CPU = DeviceSpec("cpu")


class BufferStats(Record):
    """What `buffer_stats` gives.

    Attributes:
        current: The bytes in gpurt's own buffers on the device now.
        peak: The most that they have held since the last reset.
    """

    current: int
    peak: int


class Buffer(Owner):
    """Bytes on a device or in pinned host memory, from `malloc`, `malloc_async`, `malloc_host` or `from_ptr`.

    It is freed by `free`, at the end of a `with` block, or when it is dropped. `buffer[a:b]` is a view that
    keeps the whole alive.

    Example:
        >>> with gpurt.malloc(1024) as buffer:
        ...     buffer[256:].nbytes
        768
    """

    __module__ = PACKAGE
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
        """Borrow memory that other code allocated. gpurt never frees it.

        Args:
            ptr: The address.
            nbytes: The size in bytes.
            device: The device that holds it, or "cpu" for host memory.
            owner: An object to keep alive while the buffer, or work on it, lasts.

        Raises:
            ValueError: The address is null, or the size is negative.

        Example:
            >>> theirs = gpurt.malloc(1024)
            >>> borrowed = gpurt.Buffer.from_ptr(theirs.ptr, 1024, theirs.device, owner=theirs)
        """
        nbytes = integer(nbytes, "nbytes", 0, MAX_SIZE // 2)
        ptr = integer(ptr, "a pointer", 1 if nbytes else 0, MAX_ADDRESS - nbytes)
        on_host = parse(device)[0] == "cpu"
        runtime, index = cls._api.locate(None if on_host else device)
        return cls._owning(
            BorrowedMemory(workspace_of(runtime), index, ptr, nbytes, on_host=on_host).owned_by(owner)
        )

    @property
    def ptr(self) -> int:
        """The address; 0 for an empty allocation.

        gpurt cannot see work that is given this number, so pass that work's stream to `free`.

        Raises:
            ValueError: The buffer is freed.

        Example:
            >>> buffer = gpurt.malloc(64)
            >>> buffer[16:].ptr - buffer.ptr
            16
        """
        self._memory.require_open()
        return self._pointer

    @property
    def nbytes(self) -> int:
        """The size in bytes.

        Example:
            >>> gpurt.malloc(64).nbytes
            64
        """
        return self._nbytes

    @property
    def device(self) -> DeviceSpec:
        """Where the bytes lie.

        Example:
            >>> str(gpurt.malloc_host(64).device)
            'cpu'
        """
        return _CPU if self._memory.on_host else self._memory.space.specs[self._memory.index]

    def free(self, stream: StreamLike = None) -> None:
        """Free the memory once all work that was given this buffer is done. Freeing twice is harmless.

        A graph or a NumPy view that uses the memory keeps it until that is gone too.

        Args:
            stream: One more stream whose work comes first; by default the current one of the buffer's device.

        Raises:
            ValueError: This is a view, not the whole buffer.

        Example:
            >>> buffer = gpurt.malloc(1024)
            >>> buffer.free()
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
        numpy = sys.modules["numpy"]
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
