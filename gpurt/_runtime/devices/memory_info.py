"""The result of `memory_info`."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple

    class MemoryInfo(NamedTuple):
        free: int | None
        total: int | None

else:
    from collections import namedtuple  # `typing` is several times slower to import

    MemoryInfo = namedtuple("MemoryInfo", "free total")
