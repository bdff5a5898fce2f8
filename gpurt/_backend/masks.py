"""The one model of the visibility variables: which are at work, and what they leave.

The driver has the last word. This model explains, predicts and simulates; it never fails on a value.
"""

from __future__ import annotations

import sys

from .._core.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .._core.platforms import Platform

HIERARCHY = "ZE_FLAT_DEVICE_HIERARCHY"
# No machine has a device with this index.
NO_SUCH_INDEX = 9999


class MaskVerdict(Record):
    """What the masks do, as far as can be told without the driver."""

    hides_all: bool = False  # for certain
    doubtful: bool = False  # only the driver can tell
    explanation: str | None = None  # each variable at work, with its value


class Mask(Record):
    """A variable that is set. This base reads it as NVIDIA's driver does; a subclass says what differs."""

    variable: str
    value: str

    on_repeat = "hide all"

    def entries(self) -> list[str]:
        return [entry.strip() for entry in self.value.split(",")]

    def number(self, entry: str) -> int | None:
        """The index that an entry spells, if it does. Letters after it are ignored."""
        end = int(entry[:1] in ("+", "-"))
        while entry[end : end + 1].isdigit():
            end += 1
        return _integer(entry[:end])

    def named(self, entry: str, uuids: Sequence[str | None]) -> list[int]:
        """The devices that an entry names by UUID."""
        kind, start = entry[:4], entry[4:].lower()
        if kind not in ("GPU-", "MIG-") or not start:
            return []
        return [index for index, uuid in enumerate(uuids) if uuid and uuid.startswith(start)]

    def select(self, uuids: Sequence[str | None]) -> list[int]:
        """The positions in `uuids` that are left, in their new order."""
        chosen: list[int] = []
        for entry in self.usable_entries():
            number = self.number(entry)
            found = self.named(entry, uuids) if number is None else [number]
            if len(found) != 1 or not 0 <= found[0] < len(uuids):
                break
            if found[0] not in chosen:
                chosen.append(found[0])
            elif self.on_repeat != "skip":
                return chosen if self.on_repeat == "stop" else []
        return chosen

    def usable_entries(self) -> list[str]:
        """The first entry decides between indices and UUIDs, and one of the other kind ends the list."""
        entries = self.entries()
        by_uuid = [self.number(entry) is None for entry in entries]
        return entries[: by_uuid.index(not by_uuid[0])] if len(set(by_uuid)) > 1 else entries

    def is_dead(self, entry: str) -> bool:
        """Whether the entry names no device on any machine. What the driver does with words is not known."""
        number = self.number(entry)
        return not entry if number is None else not 0 <= number < NO_SUCH_INDEX

    def ceiling(self, limit: int) -> int:
        """The most devices that can be left of `limit` at most."""
        left = 0
        for entry in self.entries():
            if self.is_dead(entry) or (self.number(entry) or 0) >= limit:
                break
            left += 1
        return min(left, limit)

    def floor(self, count: int) -> int:
        """The fewest devices that can be left of `count` at least."""
        if not all(entry.isdigit() for entry in self.entries()):
            return 0
        return len(self.select([None] * count))


class _RocrMask(Mask):
    on_repeat = "stop"

    def number(self, entry: str) -> int | None:
        return _c_integer(entry)

    def named(self, entry: str, uuids: Sequence[str | None]) -> list[int]:
        return self._starting_with(entry[:4].upper() + entry[4:].lower(), uuids) if entry[4:] else []

    def _starting_with(self, start: str, uuids: Sequence[str | None]) -> list[int]:
        if not start.startswith("GPU-"):
            return []
        return [index for index, uuid in enumerate(uuids) if (amd_name(uuid) or "").startswith(start)]

    def usable_entries(self) -> list[str]:
        return self.entries()

    def is_dead(self, entry: str) -> bool:
        return super().is_dead(entry) if self.number(entry) is not None else entry[:4].upper() != "GPU-"


class _HipMask(_RocrMask):
    on_repeat = "skip"

    def entries(self) -> list[str]:
        return self.value.split(",")

    def number(self, entry: str) -> int | None:
        number = _integer(entry)
        return number if str(number) == entry else None

    def named(self, entry: str, uuids: Sequence[str | None]) -> list[int]:
        return self._starting_with(entry, uuids)[:1]


class LevelZeroMask(Mask):
    """A set, not a list: bad entries are skipped, and the devices keep their order."""

    hierarchy: str  # "COMPOSITE" counts cards, the others tiles; empty leaves it to the product

    def number(self, entry: str) -> int | None:
        return _c_integer(entry.partition(".")[0])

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


def at_work(platform: Platform, environ: Mapping[str, str]) -> list[Mask]:
    """The masks that the platform obeys, in the order applied: each counts what the one before left."""
    present = [variable for variable in platform.mask_variables if variable in environ]
    if platform.name == "hip":
        lower = [name for name in present if name.startswith("ROCR") and sys.platform != "win32"]
        upper = [name for name in present if not name.startswith("ROCR")][:1]
        return [(_RocrMask if name in lower else _HipMask)(name, environ[name]) for name in lower + upper]
    if platform.name == "xpu":
        return [
            LevelZeroMask(name, environ[name], environ.get(HIERARCHY, ""))
            for name in present
            if environ[name] not in ("", "default")
        ]
    return [Mask(name, environ[name]) for name in present]


def verdict(platform: Platform, environ: Mapping[str, str], device_count: int | None) -> MaskVerdict:
    """Judge the masks, given how many GPUs the OS shows.

    That count never proves an index wrong: tiles and partitions give a driver more devices than cards.
    """
    masks = at_work(platform, environ)
    if not masks:
        return MaskVerdict()
    most, fewest = NO_SUCH_INDEX, device_count or 1
    for mask in masks:
        most, fewest = mask.ceiling(most), mask.floor(fewest)
    explanation = " and ".join(f"{mask.variable}={mask.value!r}" for mask in masks)
    if len(masks) > 1:
        explanation += " (the second counts only the devices that the first leaves)"
    return MaskVerdict(hides_all=not most, doubtful=bool(most) and not fewest, explanation=explanation)


def visible_indices(platform: Platform, environ: Mapping[str, str], uuids: Sequence[str | None]) -> list[int]:
    """The physical devices that the masks leave, in order. `uuids` has each one's `Properties.uuid`."""
    left = list(range(len(uuids)))
    for mask in at_work(platform, environ):
        left = [left[position] for position in mask.select([uuids[index] for index in left])]
    return left


def hiding_all(platform: Platform) -> tuple[str, str]:
    """The variable that is applied last, and a value of it that hides every device.

    An empty value would not do: Level Zero and HIP 5 ignore it, and Windows drops it.
    """
    variable = next(name for name in platform.mask_variables if not name.startswith("ROCR"))
    return variable, str(NO_SUCH_INDEX) if platform.name == "xpu" else "-1"


def amd_name(uuid: str | None) -> str | None:
    """What AMD's masks call a device. HIP's 16 bytes are the text of a 16-digit hexadecimal number."""
    try:
        digits = bytes.fromhex((uuid or "").replace("-", "")).decode("ascii")
        return f"GPU-{digits.lower()}" if len(bytes.fromhex(digits)) == 8 else None
    except ValueError:
        return None


def _integer(text: str, base: int = 10) -> int | None:
    if not text.isascii() or "_" in text:
        return None
    try:
        return int(text, base)
    except ValueError:
        return None


def _c_integer(text: str) -> int | None:
    """As C's `strtol` reads it with base 0: `0x10` is hexadecimal and `010` octal."""
    digits = text.lstrip("+-").lower()
    return _integer(text, 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10)
