"""ZE_AFFINITY_MASK, and the variables that decide what its entries mean."""

from __future__ import annotations

from ..._backend.masks import NO_SUCH_INDEX, Mask, Masks, c_integer
from ..._core.errors import NotSupportedError
from ..._core.properties import Properties

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

_MASK = "ZE_AFFINITY_MASK"
_HIERARCHY = "ZE_FLAT_DEVICE_HIERARCHY"
_PCI_ORDER = "ZE_ENABLE_PCI_ID_DEVICE_ORDER"


class LevelZeroMask(Mask):
    """A set, not a list: bad entries are skipped, and the devices keep their order."""

    hierarchy: str  # "COMPOSITE" counts cards, the others tiles; empty leaves it to the product

    def number(self, entry: str) -> int | None:
        return c_integer(entry.partition(".")[0])

    def by_device(self, *, cards: bool) -> dict[int, list[str]]:
        """The entries that make up each device, in the driver's order. Only cards take `card.tile`."""
        found: dict[int, list[str]] = {}
        for entry in self.entries():
            number = self.number(entry)
            if number is not None and 0 <= number < NO_SUCH_INDEX and (cards or "." not in entry):
                found.setdefault(number, []).append(entry)
        return dict(sorted(found.items()))

    def select(self, uuids: Sequence[str | None]) -> list[int]:
        return [index for index in self.by_device(cards=self.hierarchy == "COMPOSITE") if index < len(uuids)]

    def ceiling(self, limit: int) -> int:
        if any(self.number(entry) is None for entry in self.entries()):
            return limit
        return len(self.by_device(cards=self.hierarchy not in ("FLAT", "COMBINED")))


class LevelZeroMasks(Masks):
    variables = (_MASK,)
    numbering = (_HIERARCHY, _PCI_ORDER)
    hiding_all = (_MASK, str(NO_SUCH_INDEX))

    def at_work(self, environ: Mapping[str, str]) -> list[Mask]:
        value = environ.get(_MASK, "")
        return [] if value in ("", "default") else [LevelZeroMask(_MASK, value, environ.get(_HIERARCHY, ""))]

    def narrowed(
        self, environ: Mapping[str, str], visible: Sequence[Properties], indices: list[int]
    ) -> list[str]:
        """Level Zero's mask picks devices, but cannot move them."""
        places = _places_in_driver_order(visible, environ)
        listed = [(bool(visible[index].integrated), places[index]) for index in indices]
        if indices != sorted(indices) or listed != sorted(listed):
            raise NotSupportedError(
                f"{_MASK} cannot put devices in the order {indices}, since the driver keeps "
                "its own. List them in rising order, and only those of one product family"
            )
        groups = self._entries_by_place(environ, len(visible))
        return [entry for place in sorted(places[index] for index in indices) for entry in groups[place]]

    def _entries_by_place(self, environ: Mapping[str, str], count: int) -> list[list[str]]:
        """The entries behind each visible device. A card may have several, such as 0.0 and 0.1."""
        for mask in self.at_work(environ):
            assert isinstance(mask, LevelZeroMask)
            # Whether devices are cards or tiles by default goes by the product, but may show in the count.
            choices = [mask.hierarchy == "COMPOSITE"] if mask.hierarchy else [True, False]
            readings = [list(mask.by_device(cards=cards).values())[:count] for cards in choices]
            readings = [reading for reading in readings if len(reading) == count]
            if not readings or readings[0] != readings[-1]:
                raise self.unreadable(environ, count)
            return readings[0]
        return [[str(place)] for place in range(count)]


def _places_in_driver_order(visible: Sequence[Properties], environ: Mapping[str, str]) -> list[int]:
    """Intel's driver counts discrete devices first, unless told otherwise, and then by PCI address."""
    by_address_alone = environ.get(_PCI_ORDER) == "1"
    keys = [
        (bool(device.integrated) and not by_address_alone, device.pci_bus_id or "", device.index)
        for device in visible
    ]
    in_order = sorted(keys)
    return [in_order.index(key) for key in keys]
