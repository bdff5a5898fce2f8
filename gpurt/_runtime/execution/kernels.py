"""Modules and kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..._backend import host_memory as host
from ..._backend.execution import Dim3
from ..._core.arguments import c_string, integer
from ..._core.device_spec import DeviceSpec
from ..._core.errors import Error, InvalidDeviceError
from .buffers import Buffer
from .copying import as_buffer, holds_objects
from .lifetimes import Owner, Resource
from .stream_state import Queue
from .streams import StreamLike, await_producer, queue_for, require_platform
from .tracker import Workspace

_MAX_INT = (1 << 31) - 1


class LoadedImage(Resource):
    __slots__ = ()
    closed_message = "the module is closed"

    def give_back(self, handle: int) -> None:
        self.space.work.unload_module(handle)


class Module(Owner):
    """Code that `load_module` has put on one device. Its kernels keep it alive.

    Example:
        >>> module = gpurt.load_module("examples/add_one.ptx")
        >>> add_one = module.kernel("add_one")
    """

    __slots__ = ("_handles",)
    _owned: LoadedImage

    def __init__(self, space: Workspace, index: int, image: bytes) -> None:
        self._handles: dict[bytes, tuple[int, Sequence[int | None] | None, int]] = {}
        with space.guard(index):
            self._owned = LoadedImage(
                space, index, space.relaxed(lambda: space.work.load_module(index, image))
            )

    @property
    def device(self) -> DeviceSpec:
        """The device that can run its kernels.

        Example:
            >>> gpurt.load_module("examples/add_one.ptx", 1).device.index
            1
        """
        return self._owned.space.specs[self._owned.index]

    def kernel(self, name: str) -> Kernel:
        """Find a kernel in the module.

        Args:
            name: Its symbol. C++ mangles names, so declare the kernel `extern "C"`.

        Raises:
            Error: There is no such kernel. This error is a `ValueError` too.

        Example:
            >>> add_one = gpurt.load_module("examples/add_one.ptx").kernel("add_one")
        """
        symbol, loaded = c_string(name, "a kernel's name"), self._owned
        loaded.require_open()
        if symbol not in self._handles:
            with loaded.space.guard(loaded.index):
                handle = loaded.space.work.find_kernel(loaded.handle, symbol)
                if handle is None:
                    raise MissingKernelError(
                        f'the module has no kernel {name!r}: C++ mangles names, so declare it extern "C"'
                    )
                work = loaded.space.work
                self._handles[symbol] = (
                    handle,
                    work.parameter_sizes(handle),
                    work.static_shared_memory(handle),
                )
        return Kernel(self, name, *self._handles[symbol])

    def close(self) -> None:
        """Wait for its queued kernels and unload it, as dropping it and its kernels does.

        Example:
            >>> module = gpurt.load_module("examples/add_one.ptx")
            >>> module.close()
        """
        self._owned.close()

    def __repr__(self) -> str:
        return f"<gpurt module {'closed ' if self._owned.closed else ''}on {self.device}>"


class MissingKernelError(Error, ValueError):
    """A module has no kernel of that name."""


class Kernel:
    """A function that runs on a device. `Module.kernel` gives one.

    Example:
        >>> add_one = gpurt.load_module("examples/add_one.ptx").kernel("add_one")
    """

    __slots__ = (
        "_block",
        "_grid",
        "_handle",
        "_loaded",
        "_module",
        "_name",
        "_shared",
        "_sizes",
        "_static",
        "_threads",
    )

    def __init__(
        self, module: Module, name: str, handle: int, sizes: Sequence[int | None] | None, static: int
    ) -> None:
        self._module, self._name, self._handle, self._static = module, name, handle, static
        self._sizes = None if sizes is None else list(sizes)
        self._loaded = module._owned
        limits = self._loaded.space.runtime.properties(self._loaded.index)
        self._grid = limits.max_grid_dim or (_MAX_INT,) * 3
        self._block = limits.max_block_dim or (_MAX_INT,) * 3
        self._threads = limits.max_threads_per_block or _MAX_INT
        self._shared = max((limits.shared_memory_per_block_optin or _MAX_INT) - static, 0)

    @property
    def device(self) -> DeviceSpec:
        """The device that runs it.

        Example:
            >>> gpurt.load_module("examples/add_one.ptx", 1).kernel("add_one").device.index
            1
        """
        return self._module.device

    def launch(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *args: object,
        shared_memory: int = 0,
        stream: StreamLike = None,
    ) -> None:
        """Queue the kernel. The host does not wait.

        Args:
            grid: The number of blocks: one number, or up to three.
            block: The number of threads in each block, likewise.
            *args: The kernel's arguments: buffers, device arrays, ctypes values or NumPy scalars.
            shared_memory: Bytes of dynamic shared memory for each block.
            stream: The stream; by default the current one of the kernel's device.

        Raises:
            TypeError: An argument has no size in C, as a bare `int` or `float` has none. Where the driver
                or the image tells, a wrong count or size raises this too.
            ValueError: The grid, the block or the shared memory is outside the device's limits. The
                kernel's static shared memory counts too.
            InvalidDeviceError: A buffer or the stream is on another device.

        Example:
            >>> import numpy
            >>> add_one = gpurt.load_module("examples/add_one.ptx").kernel("add_one")
            >>> floats = gpurt.malloc(1024 * 4)
            >>> add_one.launch(4, 256, floats, floats, numpy.int32(1024))
        """
        loaded = self._loaded
        queue = queue_for(stream, loaded.space, loaded.index)
        blocks = _dimensions(grid, "grid", self._grid)
        x, y, z = threads = _dimensions(block, "block", self._block)
        if x * y * z > self._threads:
            raise ValueError(f"a block of {threads} is over this device's {self._threads} threads")
        if type(shared_memory) is not int or not 0 <= shared_memory <= self._shared:
            shared_memory = self._checked_shared_memory(shared_memory)

        # What this queue has used before is known to be open, and needs no noting.
        token = queue.token
        fresh: list[Owner] = [] if loaded.noted is token else [self._module]
        values: list[Any] = []
        for argument in args:
            if type(argument) is not Buffer and not isinstance(argument, host.VALUE_TYPES):
                argument = self._convert(argument, len(values), queue)
            if type(argument) is Buffer:
                memory = argument._memory
                if memory.noted is not token or memory.index != loaded.index:
                    fresh.append(self._reachable(argument, len(values)))
                argument = argument._argument
            values.append(argument)
        if self._sizes is not None and [*map(host.size_of, values)] != self._sizes:
            self._check_sizes([*map(host.size_of, values)], self._sizes)

        launch = loaded.space.work.launch
        if fresh:
            queue.require_device(loaded, "the kernel")
            resources = [each._memory if isinstance(each, Buffer) else each._owned for each in fresh]
            queue.submit(
                resources, partial(launch, self._handle, blocks, threads, shared_memory, queue.handle, values)
            )
        else:
            with queue.guard:
                launch(self._handle, blocks, threads, shared_memory, queue.handle, values)

    def _checked_shared_memory(self, nbytes: int) -> int:
        """HIP and Level Zero would launch a kernel whose two shares together do not fit."""
        beside = f", beside the {self._static:,} static bytes of {self._name!r}," if self._static else ""
        return integer(nbytes, f"shared_memory{beside}", 0, self._shared)

    def _check_sizes(self, given: list[int], wanted: list[int | None]) -> None:
        if len(given) != len(wanted) or any(
            size not in (None, actual) for size, actual in zip(wanted, given, strict=True)
        ):
            sizes = ", ".join("?" if size is None else str(size) for size in wanted)
            raise TypeError(
                f"{self._name!r} takes {len(wanted)} arguments of [{sizes}] bytes, "
                f"and got {len(given)} of {given}"
            )

    def _convert(self, argument: Any, position: int, queue: Queue) -> Any:
        """A buffer over another library's array, or a ctypes object that holds a scalar's bytes."""
        if hasattr(argument, "__cuda_array_interface__"):
            buffer, producer = as_buffer(argument, queue.space, self._argument_name(position))
            if producer:
                await_producer(producer, queue)
            return buffer
        try:
            view = memoryview(argument)
        except (TypeError, ValueError):
            raise TypeError(
                f"{self._argument_name(position)} is a {type(argument).__name__}, which has no size in C: "
                "pass a Buffer, or a scalar such as ctypes.c_int32(1) or numpy.float32(1)"
            ) from None
        if view.ndim or holds_objects(view):
            raise TypeError(
                f"{self._argument_name(position)} is in host memory, which a kernel cannot read: "
                "copy() it to a Buffer"
            )
        return host.bytes_value(view)

    def _reachable(self, buffer: Buffer, position: int) -> Buffer:
        memory, loaded = buffer._memory, self._loaded
        if memory.space is not loaded.space or not (memory.on_host or memory.index == loaded.index):
            what = self._argument_name(position)
            require_platform(memory.space, loaded.space, what)
            raise InvalidDeviceError(
                f"{what} is on {buffer.device}, but the kernel on {self.device}: copy() it there"
            )
        return buffer

    def _argument_name(self, position: int) -> str:
        return f"argument {position} of {self._name!r}"

    def __repr__(self) -> str:
        return f"<gpurt kernel {self._name!r} on {self.device}>"


def _dimensions(value: Any, what: str, limits: Dim3) -> Dim3:
    if type(value) is int and 0 < value <= limits[0]:
        return value, 1, 1
    sizes = value if isinstance(value, (tuple, list)) else (value,)
    if not 0 < len(sizes) <= 3:
        raise ValueError(f"{what} has one to three dimensions, not {len(sizes)}")
    x, y, z = sizes if len(sizes) == 3 else (*sizes, 1, 1)[:3]
    if not (
        type(x) is type(y) is type(z) is int
        and 0 < x <= limits[0]
        and 0 < y <= limits[1]
        and 0 < z <= limits[2]
    ):
        x, y, z = (
            integer(size, f"{what} {axis}", 1, limit)
            for size, axis, limit in zip((x, y, z), "xyz", limits, strict=True)
        )
    return x, y, z
