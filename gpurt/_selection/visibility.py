"""The variables that narrow a child process to some of the devices that are visible now."""

from __future__ import annotations

import os

from .._backend import masks as _masks
from .._core.errors import InvalidDeviceError, NotSupportedError
from .._core.platforms import PLATFORMS, find, lookup
from .._runtime.devices.registry import runtime_for
from .resolve import check_index, choose, read, visible_devices

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from .._core.platforms import Platform
    from .._core.properties import Properties

_PCI_ORDER = "ZE_ENABLE_PCI_ID_DEVICE_ORDER"
# What a mask's indices depend on, besides the machine.
_NUMBERING = {
    "cuda": ("CUDA_DEVICE_ORDER",),
    "hip": ("ROCR_VISIBLE_DEVICES",),
    "xpu": (_masks.HIERARCHY, _PCI_ORDER),
}


def visibility_env(devices: Iterable[object], platform: object = None) -> dict[str, str]:
    """Give the variables to lay over `os.environ` so that a child process sees only some devices.

    Args:
        devices: Those devices in order, numbered as they are now, under any mask that is set already.
            `[]` hides the platform's devices or, if none is named, every vendor's.
        platform: A name or a platform's module; by default the one that the devices name, else the
            selected one.

    Raises:
        InvalidDeviceError: A device is repeated, has no index or does not exist, or two platforms are mixed.
        NotSupportedError: The platform cannot express that order.

    Example:
        >>> with gpurt.testing.simulate("h100:4"):
        ...     gpurt.visibility_env([2, 0])
        {'CUDA_VISIBLE_DEVICES': '2,0'}
    """
    if isinstance(devices, str | bytes) or not hasattr(devices, "__iter__"):
        raise TypeError(f"devices must be a list such as [0, 1] or ['cuda:1'], not {devices!r}")
    named = None if platform is None else lookup(getattr(platform, "name", platform))
    devices = list(devices)
    if not devices:
        return dict(_masks.hiding_all(row) for row in ([named] if named else PLATFORMS.values()))
    row, indices = _read_all(devices, named)
    environ = runtime_for(row).environ
    for setting in _NUMBERING.get(row.name, ()):
        if environ.get(setting) != os.environ.get(setting):
            raise NotSupportedError(
                f"{setting} has changed since the driver started, so a child would number the devices "
                "differently. Set it before the first GPU call"
            )
    variable, _ = _masks.hiding_all(row)
    spell = _set_entries if row.name == "xpu" else _list_entries
    return {variable: ",".join(spell(row, environ, indices))}


def _read_all(devices: list[object], named: Platform | None) -> tuple[Platform, list[int]]:
    """The one platform of all the devices, and their indices."""
    parsed = [read(device) for device in devices]
    names = [name for name, _ in parsed if name not in ("gpu", "auto", "cpu")]
    # "cuda" may be AMD's too, so it decides only if nothing else does.
    deciding = named.vendor if named else min(names, key=lambda name: name == "cuda", default="gpu")
    platform = choose(deciding, devices)
    assert platform is not None  # only "auto" and "cpu" give the CPU
    indices: list[int] = []
    for device, (name, index) in zip(devices, parsed, strict=True):
        if name not in ("gpu", platform.torch_device) and find(name) is not platform:
            raise InvalidDeviceError(
                f"{device!r} is not a {platform.name} device: list the GPUs of one platform at a time"
            )
        if index is None:
            raise InvalidDeviceError(f"{device!r} has no index: give one, as in 1 or '{platform.name}:1'")
        if index in indices:
            raise InvalidDeviceError(f"{platform.name}:{index} is listed twice: a child can see it only once")
        check_index(platform, index)
        indices.append(index)
    return platform, indices


def _list_entries(platform: Platform, environ: Mapping[str, str], indices: list[int]) -> list[str]:
    """Device n is the mask's entry n, so the child's mask is a choice of this one's entries.

    AMD's lower mask stays as it is: HIP's counts what that one leaves.
    """
    # As there are devices, an empty variable is being ignored, as it is by HIP 5.
    obeyed = {name: value for name, value in environ.items() if value and name != "ROCR_VISIBLE_DEVICES"}
    masks = _masks.at_work(platform, obeyed)
    if not masks:
        return [str(index) for index in indices]
    [mask] = masks
    visible = visible_devices(platform)
    entries = list(dict.fromkeys(mask.entries()))
    by_uuid = [mask.number(entry) is None for entry in entries]
    if mask.on_repeat == "skip" and any(by_uuid):  # two entries may be one device
        names = [_masks.amd_name(visible[index].uuid) for index in indices]
        if all(names):
            return list(filter(None, names))
    if len(entries) < len(visible):
        raise _unreadable(platform, environ, len(visible))
    return [entries[index] for index in indices]


def _set_entries(platform: Platform, environ: Mapping[str, str], indices: list[int]) -> list[str]:
    """Level Zero's mask picks devices, but cannot move them."""
    visible = visible_devices(platform)
    places = _places_in_driver_order(visible, environ)
    listed = [(bool(visible[index].integrated), places[index]) for index in indices]
    if indices != sorted(indices) or listed != sorted(listed):
        raise NotSupportedError(
            f"{platform.mask_variables[0]} cannot put devices in the order {indices}, since the driver keeps "
            "its own. List them in rising order, and only those of one product family"
        )
    groups = _entries_by_place(platform, environ, len(visible))
    return [entry for place in sorted(places[index] for index in indices) for entry in groups[place]]


def _places_in_driver_order(visible: Sequence[Properties], environ: Mapping[str, str]) -> list[int]:
    """Intel's driver counts discrete devices first, unless told otherwise, and then by PCI address."""
    by_address_alone = environ.get(_PCI_ORDER) == "1"
    keys = [
        (bool(device.integrated) and not by_address_alone, device.pci_bus_id or "", device.index)
        for device in visible
    ]
    in_order = sorted(keys)
    return [in_order.index(key) for key in keys]


def _entries_by_place(platform: Platform, environ: Mapping[str, str], count: int) -> list[list[str]]:
    """The entries behind each visible device. A card may have several, such as 0.0 and 0.1."""
    for mask in _masks.at_work(platform, environ):
        assert isinstance(mask, _masks.LevelZeroMask)
        # Whether devices are cards or tiles by default goes by the product, but may show in the count.
        choices = [mask.hierarchy == "COMPOSITE"] if mask.hierarchy else [True, False]
        readings = [list(mask.by_device(cards=cards).values())[:count] for cards in choices]
        readings = [reading for reading in readings if len(reading) == count]
        if not readings or readings[0] != readings[-1]:
            raise _unreadable(platform, environ, count)
        return readings[0]
    return [[str(place)] for place in range(count)]


def _unreadable(platform: Platform, environ: Mapping[str, str], count: int) -> NotSupportedError:
    return NotSupportedError(
        f"the driver lists {count} devices under {_masks.verdict(platform, environ, None).explanation}, "
        "and it is not clear which entry is which device. Unset the mask, or give it one index for each"
    )
