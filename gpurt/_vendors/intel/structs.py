"""Level Zero's conventions for structs and lists."""

from __future__ import annotations

from ctypes import Structure, addressof, c_uint32, c_void_p

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def tagged(name: str, stype: int, *fields: tuple[str, Any]) -> Any:
    """A struct that begins with `stype` and `pNext`, and sets the first by itself."""

    def initialize(self: Structure, chained: Structure | None = None, **values: Any) -> None:
        Structure.__init__(self, stype, chained and addressof(chained), **values)
        self._chained = chained  # keeps it alive

    members = [("stype", c_uint32), ("pNext", c_void_p), *fields]
    return type(name, (Structure,), {"_fields_": members, "_stype_": stype, "__init__": initialize})


def plain(name: str, *fields: tuple[str, Any]) -> Any:
    return type(name, (Structure,), {"_fields_": list(fields)})


def words(*names: str) -> list[tuple[str, Any]]:
    """Fields that are each a 32-bit unsigned number, flag set or enum."""
    return [(name, c_uint32) for name in names]


def listed(call: Callable[..., object], kind: Any, *leading: Any, make: Any = None) -> list[Any]:
    """Ask `call` how many there are, and then for them. `make` builds each empty element."""
    count = c_uint32()
    call(*leading, count, None)
    if not count.value:
        return []
    blanks = [(make or kind)() for _ in range(count.value)]
    items = (kind * count.value)(*blanks)
    call(*leading, count, items)
    return list(items[: count.value])
