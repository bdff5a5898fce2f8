"""Modules and kernels."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from gpurt._device_spec import DeviceSpec
from gpurt._drivers import host
from gpurt._drivers.work import Dim3
from gpurt._errors import Error, InvalidDeviceError
from gpurt._runtime.buffers import Buffer
from gpurt._runtime.checks import c_string, integer
from gpurt._runtime.copying import as_buffer, holds_objects
from gpurt._runtime.queues import Queue
from gpurt._runtime.resource import Owner, Resource
from gpurt._runtime.streams import StreamLike, order, queue_for
from gpurt._runtime.workspace import Workspace

_MAX_UINT32 = (1 << 32) - 1


class LoadedImage(Resource):
    __slots__ = ()
    closed_message = "the module is closed"

    def give_back(self) -> None:
        self.space.work.unload_module(self.handle)


class Module(Owner):
    """Code that is loaded on one device. Its kernels keep it alive."""

    __slots__ = ("_handles",)
    _owned: LoadedImage

    def __init__(self, space: Workspace, index: int, image: bytes) -> None:
        self._handles: dict[bytes, tuple[int, tuple[int, ...] | None]] = {}
        with space.guard(index):
            self._owned = LoadedImage(
                space, index, space.relaxed(lambda: space.work.load_module(index, image))
            )

    @property
    def device(self) -> DeviceSpec:
        """The device that can run its kernels."""
        return self._owned.space.specs[self._owned.index]

    def kernel(self, name: str) -> Kernel:
        """The kernel with this symbol name."""
        symbol, loaded = c_string(name, "a kernel's name"), self._owned
        loaded.require_open()
        if symbol not in self._handles:
            with loaded.space.guard(loaded.index):
                handle = loaded.space.work.find_kernel(loaded.handle, symbol)
                if handle is None:
                    raise MissingKernelError(
                        f'the module has no kernel {name!r}: C++ mangles names, so declare it extern "C"'
                    )
                self._handles[symbol] = handle, loaded.space.work.parameter_sizes(handle)
        return Kernel(self, name, *self._handles[symbol])

    def close(self) -> None:
        """Wait for its queued kernels and unload it."""
        self._owned.close()

    def __repr__(self) -> str:
        return f"<gpurt module {'closed ' if self._owned.closed else ''}on {self.device}>"


class MissingKernelError(Error, ValueError):
    """A module has no kernel of that name."""


class Kernel:
    """A function of a module."""

    __slots__ = ("_handle", "_limits", "_loaded", "_module", "_name", "_sizes")

    def __init__(self, module: Module, name: str, handle: int, sizes: tuple[int, ...] | None) -> None:
        self._module, self._name, self._handle, self._sizes = module, name, handle, sizes
        self._loaded = module._owned
        self._limits = self._loaded.space.runtime.properties(self._loaded.index)

    @property
    def device(self) -> DeviceSpec:
        """The device that runs it."""
        return self._module.device

    def launch(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *args: object,
        shared_memory: int = 0,
        stream: StreamLike = None,
    ) -> None:
        """Queue the kernel. `grid` counts blocks. Arguments are buffers, or ctypes or NumPy scalars."""
        loaded, limits = self._loaded, self._limits
        queue = queue_for(stream, loaded.space, loaded.index)
        queue.require_device(loaded, "the kernel")
        blocks = _dimensions(grid, "grid", limits.max_grid_dim)
        threads = _dimensions(block, "block", limits.max_block_dim)
        if prod(threads) > (limits.max_threads_per_block or _MAX_UINT32):
            raise ValueError(
                f"a block of {threads} is over this device's {limits.max_threads_per_block} threads"
            )
        most_shared = limits.shared_memory_per_block_optin or _MAX_UINT32 >> 1
        shared_memory = integer(shared_memory, "shared_memory", 0, most_shared)
        converted = [self._convert(argument, position, queue) for position, argument in enumerate(args)]
        buffers = [value for value in converted if isinstance(value, Buffer)]
        values = [value._argument if isinstance(value, Buffer) else value for value in converted]
        self._check_sizes(tuple(map(host.size_of, values)))
        queue.submit(
            [loaded, *(buffer._memory for buffer in buffers)],
            lambda: loaded.space.work.launch(
                self._handle, blocks, threads, shared_memory, queue.handle, values
            ),
        )

    def _convert(self, argument: Any, position: int, queue: Queue) -> Any:
        """A buffer, or a ctypes object that holds the argument's bytes."""
        what = f"argument {position} of {self._name!r}"
        if isinstance(argument, host.VALUE_TYPES):
            return argument
        if isinstance(argument, Buffer) or hasattr(argument, "__cuda_array_interface__"):
            buffer, producer = as_buffer(argument, queue.space, what)
            if producer:
                order(producer, queue)
            if not buffer._memory.on_host and buffer._memory.index != queue.index:
                raise InvalidDeviceError(
                    f"{what} is on {buffer.device}, but the kernel runs on {self.device}: copy() it there"
                )
            return buffer
        try:
            view = memoryview(argument)
        except (TypeError, ValueError):
            raise TypeError(
                f"{what} is a {type(argument).__name__}, which has no size in C: "
                "pass a Buffer, or a scalar such as ctypes.c_int32(1) or numpy.float32(1)"
            ) from None
        if view.ndim or holds_objects(view):
            raise TypeError(f"{what} is in host memory, which a kernel cannot read: copy() it to a Buffer")
        return host.bytes_value(view)

    def _check_sizes(self, sizes: tuple[int, ...]) -> None:
        if self._sizes is not None and sizes != self._sizes:
            raise TypeError(
                f"{self._name!r} takes {len(self._sizes)} arguments of {list(self._sizes)} bytes, "
                f"and got {len(sizes)} of {list(sizes)}"
            )

    def __repr__(self) -> str:
        return f"<gpurt kernel {self._name!r} on {self.device}>"


def _dimensions(value: Any, what: str, limits: Dim3 | None) -> Dim3:
    sizes = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"{what} has one to three dimensions, not {len(sizes)}")
    x, y, z = (
        integer(size, f"{what} {axis}", 1, limit or _MAX_UINT32)
        for size, axis, limit in zip((*sizes, 1, 1), "xyz", limits or (0, 0, 0), strict=False)
    )
    return x, y, z
