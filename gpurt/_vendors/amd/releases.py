"""Keeps the faults of particular HIP releases from gpurt's users. tests/rigs/amd shows each of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._backend.host_memory import address_of
from ..._backend.images import bundles, elf
from .code_objects import CodeObjects
from .execution import HipExecution

if TYPE_CHECKING:
    from .driver import HipDriver

_EVERY_BYTE = bytes(range(256))


def execution_for(driver: HipDriver) -> HipExecution:
    if driver.release < (6, 0):
        return Hip5Execution(driver)
    # 6.3 and 7.2 fill rightly. 7.0 and 7.1 have not been tried.
    return Hip64Execution(driver) if (6, 4) <= driver.release < (7, 2) else HipExecution(driver)


class Hip5Execution(HipExecution):
    """HIP 5 reads an event's stream to wait for the event, even once that stream has been destroyed.

    Destroying a stream ends its work, and a query leaves the stream alone. So ask first.
    """

    def __init__(self, driver: HipDriver) -> None:
        super().__init__(driver)
        self._outside_captures: set[int] = set()  # a captured event seems done too, but must be waited for

    def record_event(self, event: int, stream: int) -> None:
        captured = self.is_capturing(stream)
        super().record_event(event, stream)
        (self._outside_captures.discard if captured else self._outside_captures.add)(event)

    def destroy_event(self, event: int) -> None:
        self._outside_captures.discard(event)
        super().destroy_event(event)

    def wait_for_event(self, stream: int, event: int) -> None:
        if not (event in self._outside_captures and self.event_done(event)):
            super().wait_for_event(stream, event)

    def synchronize_event(self, event: int) -> None:
        if not self.event_done(event):
            super().synchronize_event(event)

    def refusal_of(self, code: CodeObjects) -> str | None:
        """It takes whatever is not a plain bundle for ELF, and follows the offsets that it finds."""
        if not code.image.startswith((elf.MAGIC, bundles.MAGIC)):
            return "The image is damaged, or is not one that HIP 5 loads"
        return super().refusal_of(code)


class Hip64Execution(HipExecution):
    """HIP 6.4 runs a captured fill of pinned memory once, as the graph is made. Copies it does replay."""

    def fill(self, pointer: int, byte: int, nbytes: int, stream: int) -> None:
        if not (self.is_capturing(stream) and self.is_pinned(pointer)):
            super().fill(pointer, byte, nbytes, stream)
            return
        self.copy(pointer, address_of(memoryview(_EVERY_BYTE)) + byte, 1, stream)
        filled = 1
        while filled < nbytes:
            self.copy(pointer + filled, pointer, min(filled, nbytes - filled), stream)
            filled *= 2
