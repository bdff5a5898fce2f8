"""What the parts of Level Zero's work share: contexts, and the lock around command lists."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from ..._backend.bindings import Bindings
from ..._backend.execution import Execution
from ..._backend.host_memory import created
from . import execution_abi

if TYPE_CHECKING:
    from .driver import LevelZeroDriver

FOR_EVER = (1 << 64) - 1
NO_EVENTS = (None, 0, None)


class BaseExecution(Execution):
    table = execution_abi.FUNCTIONS

    def __init__(self, driver: LevelZeroDriver) -> None:
        self.driver = driver
        self.api = Bindings(driver, self.table)
        self.devices = driver.devices
        # Appends to a list, and a kernel's arguments, are not thread safe. No wait happens under this lock.
        self.lock = threading.RLock()
        self.capturing: set[int] = set()
        self._contexts: dict[int, int] = {}

    def context(self, index: int) -> int:
        """The driver's default context where there is one, since SYCL and PyTorch use it too."""
        device = self.devices[index]
        with self.lock:
            if device.driver not in self._contexts:
                has_default = device.version >= (1, 14) and self.api.has("default_context")
                self._contexts[device.driver] = (
                    has_default and self.api.default_context(device.driver)
                ) or created(self.api.create_context, device.driver, execution_abi.ze_context_desc_t())
            return self._contexts[device.driver]
