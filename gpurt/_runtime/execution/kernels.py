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
from .arrays import Array, holds_objects
from .buffers import Buffer
from .interop import own_array, read_array, read_dlpack, recall, submit
from .lifetimes import Owner, Resource
from .streams import Stream, StreamLike, queue_for
from .tracker import Tracker

_MAX_INT = (1 << 31) - 1
_POINTER_SIZE = host.size_of(host.pointer_value)
_scalars, _address_of = host.SCALARS, host.address_of_value


class LoadedImage(Resource):
    __slots__ = ()
    closed_message = "the module is closed"
    may_go_untracked = True

    def release_waits(self) -> bool:
        return self.tracker.backend.release_waits

    def give_back(self, handle: int) -> None:
        self.tracker.backend.unload_module(handle)


class Module(Owner):
    """Code that `load_module` has put on one device. Its kernels keep it alive.

    Example:
        >>> module = gpurt.load_module("examples/add_one.ptx")
        >>> add_one = module.kernel("add_one")
    """

    __slots__ = ("_handles",)
    _owned: LoadedImage

    def __init__(self, tracker: Tracker, index: int, image: bytes) -> None:
        self._handles: dict[bytes, tuple[int, Sequence[int | None] | None, int]] = {}
        if tracker.untidy:
            tracker.before_allocating(index, len(image))
        with tracker.guard(index):
            self._owned = LoadedImage(
                tracker, index, tracker.backend.relaxed(tracker.backend.load_module, index, image)
            )

    @property
    def device(self) -> DeviceSpec:
        """The device that can run its kernels.

        Example:
            >>> gpurt.load_module("examples/add_one.ptx", 1).device.index
            1
        """
        return self._owned.tracker.specs[self._owned.index]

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
            with loaded.tracker.guard(loaded.index):
                handle = loaded.tracker.backend.find_kernel(loaded.handle, symbol)
                if handle is None:
                    raise MissingKernelError(
                        f'the module has no kernel {name!r}: C++ mangles names, so declare it extern "C"'
                    )
                backend = loaded.tracker.backend
                self._handles[symbol] = (
                    handle,
                    backend.parameter_sizes(handle),
                    backend.static_shared_memory(handle),
                )
        return Kernel(self, name, *self._handles[symbol])

    def close(self) -> None:
        """Wait for its queued kernels and unload it. Dropping it and its kernels does not wait.

        Example:
            >>> module = gpurt.load_module("examples/add_one.ptx")
            >>> module.close()
        """
        self._owned.wait_and_close()

    def __repr__(self) -> str:
        return f"<gpurt module {'closed ' if self._owned.closed else ''}on {self.device}>"


class MissingKernelError(Error, ValueError):
    """A module has no kernel of that name."""


class _ArgumentNames(dict[int, str]):
    """For messages. Each is spelled once, and not at every launch."""

    def __init__(self, kernel: str) -> None:
        self._kernel = kernel

    def __missing__(self, position: int) -> str:
        return self.setdefault(position, f"argument {position} of {self._kernel!r}")


class Kernel:
    """A function that runs on a device. `Module.kernel` gives one.

    Example:
        >>> add_one = gpurt.load_module("examples/add_one.ptx").kernel("add_one")
    """

    __slots__ = (
        *("_block", "_grid", "_handle", "_loaded", "_module", "_name", "_names", "_row", "_shared", "_sizes"),
        "_static",
        "_threads",
    )

    def __init__(
        self, module: Module, name: str, handle: int, sizes: Sequence[int | None] | None, static: int
    ) -> None:
        self._module, self._name, self._handle, self._static = module, name, handle, static
        self._sizes = None if sizes is None else list(sizes)
        self._loaded = module._owned
        limits = self._loaded.tracker.runtime.properties(self._loaded.index)
        self._grid = limits.max_grid_dim or (_MAX_INT,) * 3
        self._block = limits.max_block_dim or (_MAX_INT,) * 3
        self._threads = limits.max_threads_per_block or _MAX_INT
        self._row = min(self._block[0], self._threads)  # the most threads in a block of one dimension
        self._names = _ArgumentNames(name)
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
            *args: The kernel's arguments: buffers, device arrays, ctypes values, NumPy scalars, or None for
                a null pointer.
            shared_memory: Bytes of dynamic shared memory for each block.
            stream: The stream; by default the current one of the kernel's device.

        Raises:
            TypeError: An argument has no size in C, as a bare `int` or `float` has none. Where the driver
                or the image tells, a wrong count or size raises this too.
            ValueError: The grid, the block or the shared memory is outside the device's limits. The
                kernel's static shared memory counts too.
            InvalidDeviceError: A buffer or the stream is on another device.

        Example:
            >>> import ctypes
            >>> add_one = gpurt.load_module("examples/add_one.ptx").kernel("add_one")
            >>> floats = gpurt.malloc(1024 * 4)
            >>> add_one.launch(4, 256, floats, floats, ctypes.c_int32(1024))
        """
        loaded = self._loaded
        tracker, index = loaded.tracker, loaded.index
        if not (type(stream) is Stream and (queue := stream._queue).direct and queue.tracker is tracker):
            queue = queue_for(stream, tracker, index)
        blocks = (grid, 1, 1) if type(grid) is int and 0 < grid <= self._grid[0] else self._grid_of(grid)
        threads = (block, 1, 1) if type(block) is int and 0 < block <= self._row else self._block_of(block)
        if type(shared_memory) is not int or not 0 <= shared_memory <= self._shared:
            shared_memory = self._checked_shared_memory(shared_memory)

        # What the queue's open batch has used already is known to be open, and needs no noting.
        batch = queue.batch
        is_noted = loaded.noted == batch
        addresses: list[int] = []
        sizes: list[int] = []
        converted: list[tuple[Any, Array | None]] = []  # each value must live until the call
        for argument in args:
            if type(argument) is Buffer:
                memory = argument._memory
                if memory.noted != batch or memory.index != index:
                    is_noted = False
                addresses.append(argument._address)
                sizes.append(_POINTER_SIZE)
            elif scalar := _scalars.get(type(argument)):
                offset, size = scalar
                addresses.append(id(argument) + offset if offset else _address_of(argument))  # type: ignore[arg-type]
                sizes.append(size)
            elif array := recall(queue, argument):
                converted.append((array.argument, array))
                addresses.append(_address_of(array.argument))
                sizes.append(_POINTER_SIZE)
            else:
                value, array = pair = self._convert(argument, len(sizes), stream)
                converted.append(pair)
                if array:
                    is_noted = False
                addresses.append(_address_of(value))
                sizes.append(host.size_of(value))
        if sizes != self._sizes and self._sizes is not None:
            self._check_sizes(sizes, self._sizes)

        launch = tracker.backend.launch
        if is_noted and (queue.direct or queue.is_plain()):
            launch(self._handle, blocks, threads, shared_memory, addresses, sizes, queue.handle)
            # Another thread may have ended the batch meanwhile.
            if not (queue.batch == batch if queue.direct else queue.extend(batch)):
                buffers = [each._memory for each in args if type(each) is Buffer]
                queue.note([loaded, *buffers], [array.owner for _, array in converted if array])
            return
        if queue.index != index:
            queue.require_device(loaded, "the kernel")
        arrays = [array for _, array in converted if array]
        for position, argument in enumerate(args):
            if type(argument) is Buffer:
                arrays.append(self._reachable(own_array(argument, tracker, self._names[position]), position))
        action = partial(launch, self._handle, blocks, threads, shared_memory, addresses, sizes)
        submit(queue, action, arrays, chosen=stream is not None, code=loaded)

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

    def _grid_of(self, grid: object) -> Dim3:
        return _dimensions(grid, "grid", self._grid)

    def _block_of(self, block: object) -> Dim3:
        x, y, z = threads = _dimensions(block, "block", self._block)
        if x * y * z > self._threads:
            raise ValueError(f"a block of {threads} is over this device's {self._threads} threads")
        return threads

    def _convert(self, argument: Any, position: int, stream: StreamLike) -> tuple[Any, Array | None]:
        """A ctypes object that holds an argument's value, and its array if it is one."""
        if argument is None:
            return host.pointer_value(), None
        tracker, what = self._loaded.tracker, self._names[position]
        array = read_array(argument, tracker, stream, what, sized=False)
        if array is None and isinstance(argument, host.VALUE_TYPES):
            host.learn_scalar(argument)
            return argument, None
        if array is None:
            try:
                view = memoryview(argument)
            except (TypeError, ValueError, BufferError):
                if not hasattr(argument, "__dlpack__"):
                    raise TypeError(
                        f"{what} is a {type(argument).__name__}, which has no size in C: "
                        "pass a Buffer, or a scalar such as ctypes.c_int32(1) or numpy.float32(1)"
                    ) from None
                array = read_dlpack(argument, tracker, stream, what)
            else:
                if view.ndim or holds_objects(view):
                    raise _in_host_memory(what)
                host.learn_scalar(argument, view)
                return host.bytes_value(view), None
        array.argument = host.pointer_value(array.pointer)
        return array.argument, self._reachable(array, position)

    def _reachable(self, array: Array, position: int) -> Array:
        if array.index is None:
            if array.is_pageable and not array.memory:  # whoever borrowed it as a Buffer may have pinned it
                raise _in_host_memory(self._names[position])
        elif array.index != self._loaded.index:
            raise InvalidDeviceError(
                f"{self._names[position]} is on {self._loaded.tracker.specs[array.index]}, "
                f"but the kernel on {self.device}: copy() it there"
            )
        return array

    def __repr__(self) -> str:
        return f"<gpurt kernel {self._name!r} on {self.device}>"


def _in_host_memory(what: str) -> TypeError:
    return TypeError(f"{what} is in host memory, which a kernel cannot read: copy() it to a Buffer")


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
