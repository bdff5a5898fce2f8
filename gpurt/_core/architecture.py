"""The limits that an architecture fixes."""

from __future__ import annotations

from . import PACKAGE
from .record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Architecture(Record):
    """What every device of one architecture has in common, as `architecture` gives it.

    A figure that differs between devices, or that is not published, is `None`.

    Attributes:
        platform: "cuda", "hip", "musa" or "xpu".
        arch: The architecture's usual name.
        compute_capability: The vendor's own `(major, minor)`.
        warp_size: Threads that run in step.
        max_threads_per_block: The most threads in a block.
        max_threads_per_multiprocessor: The most threads that a multiprocessor holds at once.
        max_block_dim: The largest block in x, y and z.
        max_grid_dim: The largest grid in x, y and z, in blocks.
        shared_memory_per_block: The bytes that a block gets by default.
        shared_memory_per_block_optin: The most bytes that a launch can ask for.
        shared_memory_per_multiprocessor: The bytes that a multiprocessor's blocks share.
        registers_per_block: The most registers for a block.
        registers_per_multiprocessor: The registers that a multiprocessor's blocks share.
        dtypes: The number formats that it has instructions for.
    """

    __module__ = PACKAGE

    platform: str
    arch: str
    compute_capability: tuple[int, int] | None = None
    warp_size: int | None = None
    max_threads_per_block: int | None = None
    max_threads_per_multiprocessor: int | None = None
    max_block_dim: tuple[int, int, int] | None = None
    max_grid_dim: tuple[int, int, int] | None = None
    shared_memory_per_block: int | None = None
    shared_memory_per_block_optin: int | None = None
    shared_memory_per_multiprocessor: int | None = None
    registers_per_block: int | None = None
    registers_per_multiprocessor: int | None = None
    dtypes: tuple[str, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """Give the fields by name, in a new dict.

        Example:
            >>> gpurt.architecture("gfx942").as_dict()["warp_size"]
            64
        """
        return dict(self.__dict__)
