"""Modules and kernels on Level Zero."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import addressof, c_size_t, create_string_buffer, sizeof
from typing import TYPE_CHECKING, Any

from ..._backend.execution import Dim3, with_build_log
from ..._core.errors import DriverError
from . import abi, execution_abi
from .base_execution import NO_EVENTS, BaseExecution

if TYPE_CHECKING:
    from .driver import LevelZeroDriver

_SPIRV_MAGIC = b"\x03\x02\x23\x07"
_ANY_MEMORY = (
    execution_abi.ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST
    | execution_abi.ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE
    | execution_abi.ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED
)


class KernelExecution(BaseExecution):
    def __init__(self, driver: LevelZeroDriver) -> None:
        super().__init__(driver)
        self._kernels: dict[int, list[int]] = {}
        self._parameter_counts: dict[int, int] = {}

    def load_module(self, index: int, image: bytes) -> int:
        device = self.devices[index]
        is_spirv = image.startswith(_SPIRV_MAGIC)
        # Buffers may be larger than the device's usual limit, and code must be built to address them.
        is_narrow = device.basics.maxMemAllocSize <= 1 << 32
        request = execution_abi.ze_module_desc_t(
            format=execution_abi.ZE_MODULE_FORMAT_IL_SPIRV
            if is_spirv
            else execution_abi.ZE_MODULE_FORMAT_NATIVE,
            inputSize=len(image),
            pInputModule=image,
            pBuildFlags=b"-ze-opt-greater-than-4GB-buffer-required" if is_spirv and is_narrow else b"",
        )
        module, log = abi.Handle(), abi.Handle()
        try:
            self.api.load_module(self.context(index), device.handle, request, module, log)
        except DriverError as error:
            raise with_build_log(error, self._read_log(log)) from None
        finally:
            if log:
                self.api.discard("destroy_log", log)
        return module.value or 0

    def _read_log(self, log: Any) -> bytes:
        size, read = c_size_t(), self.api.unchecked("read_log")
        if not log or read(log, size, None):
            return b""
        text = create_string_buffer(size.value + 1)
        read(log, size, text)
        return text.value

    def unload_module(self, module: int) -> None:
        for kernel in self._kernels.pop(module, ()):
            self._parameter_counts.pop(kernel, None)
            self.api.discard("destroy_kernel", kernel)
        self.api.unload_module(module)

    def find_kernel(self, module: int, name: bytes) -> int | None:
        handle, request = abi.Handle(), execution_abi.ze_kernel_desc_t(pKernelName=name)
        absent = (abi.ZE_RESULT_ERROR_INVALID_KERNEL_NAME,)
        if not self.api.answered("find_kernel", module, request, handle, declining=absent):
            return None
        kernel = handle.value or 0
        self._kernels.setdefault(module, []).append(kernel)
        self.api.allow_indirect_access(kernel, _ANY_MEMORY)  # or pointers inside structs would fault
        properties = execution_abi.ze_kernel_properties_t()
        self.api.kernel_properties(kernel, properties)
        self._parameter_counts[kernel] = properties.numKernelArgs
        return kernel

    def launch(
        self, kernel: int, grid: Dim3, block: Dim3, shared_memory: int, stream: int, arguments: Sequence[Any]
    ) -> None:
        # Arguments are state on the kernel, so one that is left out would keep an earlier launch's value.
        expected = self._parameter_counts[kernel]
        if len(arguments) + bool(shared_memory) != expected:
            raise TypeError(
                f"the kernel takes {expected} arguments, and got {len(arguments) + bool(shared_memory)} "
                "(on Level Zero, shared_memory is the last one)"
            )
        api = self.api
        with self.lock:
            for position, argument in enumerate(arguments):
                api.set_argument(kernel, position, sizeof(argument), addressof(argument))
            if shared_memory:
                api.set_argument(kernel, len(arguments), shared_memory, None)
            api.set_block(kernel, *block)
            api.launch(stream, kernel, execution_abi.ze_group_count_t(*grid), *NO_EVENTS)
