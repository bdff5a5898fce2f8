"""Reads Sysman in a child process, since starting it fixes ZE_AFFINITY_MASK for the rest of a process.

For each line on its input, it answers with one: the raw readings of the cards, by address.
"""

from __future__ import annotations

import atexit
import marshal
import os
import subprocess
import sys
from collections.abc import Iterator
from ctypes import POINTER, c_char, c_double, c_int32, c_uint8, c_uint32, c_uint64
from typing import TYPE_CHECKING, Any

from ..._core import settings
from ..._core.platforms import PLATFORMS
from ..._core.properties import decode, format_pci_address
from ..._system import WINDOWS, processes
from ..._system.loader import Library, Search, bind
from ..._system.own_life import limit_own_life
from . import abi, sysman
from .abi import Count, Handle, ze_device_properties_t
from .driver import LIBRARY
from .structs import listed, plain, tagged, words

if TYPE_CHECKING:
    from ..._backend.bindings import Table

ZES_ENGINE_GROUP_ALL = 0
ZES_TEMP_SENSORS_GPU = 1
ZES_FREQ_DOMAIN_GPU = 0
ZES_POWER_LEVEL_SUSTAINED = 1
ZES_LIMIT_UNIT_POWER = 2
_LOST = {abi.ZE_RESULT_ERROR_DEVICE_LOST, abi.ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET}
_LONGEST_READING = 60  # seconds, after which a child whose parent may be gone ends itself

_PLACE = ("onSubdevice", c_uint8), *words("subdeviceId")
zes_device_properties_t = tagged(
    "zes_device_properties_t",
    0x1,
    ("core", ze_device_properties_t),
    *words("numSubdevices"),
    ("_", c_char * 384),
)
zes_pci_address_t = plain("zes_pci_address_t", *words("domain", "bus", "device", "function"))
zes_pci_properties_t = tagged(
    "zes_pci_properties_t", 0x2, ("address", zes_pci_address_t), ("_", c_uint64 * 3)
)
zes_engine_properties_t = tagged("zes_engine_properties_t", 0x5, *words("type"), *_PLACE)
zes_engine_stats_t = plain("zes_engine_stats_t", ("activeTime", c_uint64), ("timestamp", c_uint64))
zes_power_properties_t = tagged("zes_power_properties_t", 0xD, *_PLACE, ("_", c_uint32 * 4))
zes_power_energy_counter_t = plain(
    "zes_power_energy_counter_t", ("energy", c_uint64), ("timestamp", c_uint64)
)
zes_power_limit_ext_desc_t = tagged(
    "zes_power_limit_ext_desc_t",
    0x27,
    *words("level", "source", "limitUnit"),
    ("_", c_uint32 * 3),
    ("limit", c_int32),
)
zes_temp_properties_t = tagged("zes_temp_properties_t", 0x14, *words("type"), *_PLACE, ("_", c_uint64 * 2))
zes_freq_properties_t = tagged("zes_freq_properties_t", 0x9, *words("type"), *_PLACE, ("_", c_uint32 * 5))
zes_freq_state_t = tagged(
    "zes_freq_state_t", 0x1B, ("_", c_double * 4), ("actual", c_double), *words("throttleReasons")
)

_LISTING = Handle, Count, POINTER(Handle)
FUNCTIONS: Table = {
    "cards": ("zesDeviceGet", *_LISTING),
    "card": ("zesDeviceGetProperties", Handle, POINTER(zes_device_properties_t)),
    "pci": ("zesDevicePciGetProperties", Handle, POINTER(zes_pci_properties_t)),
    "engines": ("zesDeviceEnumEngineGroups", *_LISTING),
    "engine_place": ("zesEngineGetProperties", Handle, POINTER(zes_engine_properties_t)),
    "activity": ("zesEngineGetActivity", Handle, POINTER(zes_engine_stats_t)),
    "supplies": ("zesDeviceEnumPowerDomains", *_LISTING),
    "supply_place": ("zesPowerGetProperties", Handle, POINTER(zes_power_properties_t)),
    "energy": ("zesPowerGetEnergyCounter", Handle, POINTER(zes_power_energy_counter_t)),
    "limits": ("zesPowerGetLimitsExt", Handle, Count, POINTER(zes_power_limit_ext_desc_t)),
    "sensors": ("zesDeviceEnumTemperatureSensors", *_LISTING),
    "sensor_place": ("zesTemperatureGetProperties", Handle, POINTER(zes_temp_properties_t)),
    "temperature": ("zesTemperatureGetState", Handle, POINTER(c_double)),
    "clocks": ("zesDeviceEnumFrequencyDomains", *_LISTING),
    "clock_place": ("zesFrequencyGetProperties", Handle, POINTER(zes_freq_properties_t)),
    "clock": ("zesFrequencyGetState", Handle, POINTER(zes_freq_state_t)),
}
_ROWS = sysman.FUNCTIONS | FUNCTIONS


class _Sysman:
    def __init__(self, library: Library | None) -> None:
        self._functions: dict[str, Any] = {
            name: library and bind(library, row) for name, row in _ROWS.items()
        }
        self.statuses: set[int] = set()
        drivers = self.each("sysman_drivers") if self.works("sysman_init", 0) else []
        self.cards = {}
        for card in (card for driver in drivers for card in self.each("cards", driver)):
            if pci := self.get("pci", card):
                at = pci.address
                self.cards[format_pci_address(at.domain, at.bus, at.device, at.function)] = card

    def works(self, operation: str, *arguments: object) -> bool:
        status = self._functions[operation](*arguments) if self._functions[operation] else -1
        self.statuses.add(status)
        return not status

    def get(self, operation: str, handle: int) -> Any:
        result = _ROWS[operation][-1]._type_()
        return result if self.works(operation, handle, result) else None

    def each(self, operation: str, *owner: int) -> list[Any]:
        def call(*arguments: Any) -> None:
            if not self.works(operation, *arguments):
                arguments[-2].value = 0  # the count

        return listed(call, _ROWS[operation][-1]._type_, *owner)

    def parts(self, card: int, listing: str, placing: str, reading: str) -> Iterator[tuple[Any, Any, Any]]:
        """Each part's tile (None for the whole card), kind and reading."""
        for handle in self.each(listing, card):
            place, state = self.get(placing, handle), self.get(reading, handle)
            if place and state is not None:
                yield place.subdeviceId if place.onSubdevice else None, getattr(place, "type", handle), state

    def read(self, card: int) -> dict[str, Any]:
        self.statuses.clear()
        found: dict[str, Any] = {}
        if about := self.get("card", card):
            found = {
                "name": decode(about.core.name),
                "uuid": bytes(about.core.uuid),
                "tiles": about.numSubdevices,
            }
        modules = self.parts(card, "memory_modules", "module_place", "module_state")
        found["memory"] = [(tile, state.size - state.free, state.size) for tile, _, state in modules]
        engines = self.parts(card, "engines", "engine_place", "activity")
        found["engines"] = [
            (tile, state.activeTime, state.timestamp)
            for tile, kind, state in engines
            if kind != ZES_ENGINE_GROUP_ALL
        ]
        # Power domains overlap, so the first that covers the card stands for it.
        for tile, supply, state in self.parts(card, "supplies", "supply_place", "energy"):
            if tile is None:
                found.setdefault("energy", (state.energy, state.timestamp))
                for limit in self.each("limits", supply):
                    if (limit.level, limit.limitUnit) == (ZES_POWER_LEVEL_SUSTAINED, ZES_LIMIT_UNIT_POWER):
                        found.setdefault("milliwatts", max(0, limit.limit))
        sensors = self.parts(card, "sensors", "sensor_place", "temperature")
        heats = [state.value for _, kind, state in sensors if kind <= ZES_TEMP_SENSORS_GPU]
        clocks = self.parts(card, "clocks", "clock_place", "clock")
        speeds = [state.actual for _, kind, state in clocks if kind == ZES_FREQ_DOMAIN_GPU]
        # It reports success with 0 degrees, or -1 MHz, for what it does not know.
        found["celsius"] = max([heat for heat in heats if heat > 0], default=None)
        found["megahertz"] = max([speed for speed in speeds if speed >= 0], default=None)
        found["lost"] = not _LOST.isdisjoint(self.statuses)
        return found


def _search() -> Search:
    return Search(LIBRARY, settings.library_variable(PLATFORMS["xpu"]))


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the driver may print
    limit_own_life(_LONGEST_READING)
    reader = _Sysman(next(_search().libraries(), None))
    limit_own_life(None)
    for line in sys.stdin:
        limit_own_life(_LONGEST_READING)
        cards = {
            address: reader.read(card)
            for address, card in reader.cards.items()
            if line.strip() in ("", address)
        }
        limit_own_life(None)
        print("\nsysman", marshal.dumps(cards).hex(), file=answers, flush=True)
    os._exit(0)  # a driver's exit handlers can hang


class SysmanPipe:
    """The parent's end. Each card has its own child, since one may hang or sleep; "" means all."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._child: subprocess.Popen[bytes] | None = None
        self.pid: int | None = None
        self.may_start = True

    def read(self) -> dict[str, dict[str, Any]]:
        """The cards' readings; none if Sysman is missing or has crashed."""
        cards = {}
        try:
            child = self._child or self._start()
            if child and child.stdin and child.stdout and child.poll() is None:  # SIGPIPE may be fatal
                child.stdin.write(f"{self._address}\n".encode())
                answer = b""
                while not (b"\nsysman " in answer and answer.endswith(b"\n")):
                    if not (chunk := child.stdout.read(1 << 16)):
                        raise EOFError
                    answer += chunk
                cards = marshal.loads(bytes.fromhex(answer.rpartition(b" ")[2].decode()))
        except (OSError, EOFError, ValueError):
            pass
        if not cards:
            self.close()
        return cards

    def _start(self) -> subprocess.Popen[bytes] | None:
        allowed, self.may_start = self.may_start, False
        if not (allowed and _search().files_on_disk()):
            return None
        # A bad mask would crash the driver, and Sysman's older mode excludes this one.
        environ = {k: v for k, v in os.environ.items() if k not in ("ZE_AFFINITY_MASK", "ZES_ENABLE_SYSMAN")}
        if self._address and not WINDOWS:  # otherwise the driver opens every card, which wakes it
            environ |= {"NEOReadDebugKeys": "1", "FilterBdfPath": self._address}
        self._child = processes.start(__name__, [], environ, conversing=True)
        self.pid = self._child.pid
        atexit.register(self.close)
        return self._child

    def close(self) -> None:
        child, self._child = self._child, None
        if child and child.stdin and child.stdout:
            atexit.unregister(self.close)
            child.stdin.close()
            child.stdout.close()
            child.kill()  # after a fork it is no child of this process, and is left alone
            try:
                child.wait(0.1)
            except subprocess.TimeoutExpired:  # it is stuck in the kernel
                pass
