"""A current device for drivers that have none of their own."""

from __future__ import annotations

from _thread import _local

from gpurt._drivers import Driver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpurt._drivers import Call


class _Current(_local):
    def __init__(self) -> None:
        self.cell = [0]


class ThreadDeviceDriver(Driver):
    """Keeps each thread's current device in Python."""

    def __init__(self) -> None:
        self._current = _Current()

    def prepare_read(self) -> tuple[Call, Sequence[int]]:
        return int, self._current.cell  # the cell is always up to date, and int() is 0

    def prepare_select(self, index: int) -> Call:
        current = self._current

        def select() -> int:
            current.cell[0] = index
            return 0

        return select

    def prepare_bookmark(self) -> tuple[Call, Call]:
        cell = self._current.cell
        saved = 0

        def save() -> int:
            nonlocal saved
            saved = cell[0]
            return 0

        def restore() -> int:
            cell[0] = saved
            return 0

        return save, restore
