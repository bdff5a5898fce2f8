"""The cards, and the files in /dev and /sys through which the driver, its Sysman and gpurt find them."""

import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Model(NamedTuple):
    """All but the clock go to `struct model` in card/xe.h, in this order. Sizes are those of one tile."""

    pci_id: int
    revision: int
    ip_major: int  # 0 before Xe2, where the driver knows the version by the PCI id
    ip_minor: int
    ip_revision: int
    tiles: int
    memory_gib: int  # 0 on an integrated GPU
    slices: int
    cores: int
    working_cores: int
    units: int  # in a core
    cache_banks: int
    bank_kib: int
    address_bits: int
    compute_engines: int
    clock_mhz: int


MODELS = {
    "b580": Model(0xE20B, 0x00, 20, 1, 0, 1, 12, 5, 20, 20, 8, 18, 1024, 48, 1, 2850),
    "lnl": Model(0x64A0, 0x04, 20, 4, 4, 1, 0, 2, 8, 8, 8, 4, 2048, 48, 1, 1950),
    "a770": Model(0x56A0, 0x08, 0, 0, 0, 1, 16, 8, 32, 32, 16, 32, 512, 48, 4, 2400),
    "max1100": Model(0x0BDA, 0x2F, 0, 0, 0, 1, 48, 4, 64, 56, 8, 54, 2048, 57, 4, 1550),
    "max1550": Model(0x0BD5, 0x2F, 0, 0, 0, 2, 64, 4, 64, 64, 8, 96, 2048, 57, 4, 1600),
}


def describe(root: Path, cards: Sequence[str]) -> None:
    """Fills `root` with a machine that has these cards, named as in `MODELS`."""
    for folder in ("sys/bus/pci/drivers/xe", "sys/module/xe", "dev/dri"):
        (root / folder).mkdir(parents=True)
    for number, name in enumerate(cards):
        device = root / "sys/devices/pci0000:00" / _pci_path(number, MODELS[name])
        _describe_device(root, device, MODELS[name])
        _add_nodes(root, device, number, MODELS[name])


def _pci_path(number: int, model: Model) -> str:
    """A discrete card lies behind a root port and a switch of its own."""
    if not model.memory_gib:
        return "0000:00:02.0"
    bus = 0x10 * (number + 1)
    return f"0000:00:{number + 3:02x}.0/0000:{bus:02x}:00.0/0000:{bus + 1:02x}:01.0/0000:{bus + 2:02x}:00.0"


def _describe_device(root: Path, device: Path, model: Model) -> None:
    files = {"vendor": "0x8086", "device": f"{model.pci_id:#06x}", "class": "0x030000", "numa_node": 0}
    files |= {"hwmon/hwmon0/name": "xe", "hwmon/hwmon0/energy1_input": 5_000_000}
    top = model.clock_mhz
    clocks = {"max": top, "rp0": top, "min": 400, "rpn": 400, "rpe": 400, "cur": 1200, "act": 1200}
    for tile in range(model.tiles):
        files |= {f"tile{tile}/gt{tile}/freq0/{kind}_freq": mhz for kind, mhz in clocks.items()}
    for name, value in files.items():
        (device / name).parent.mkdir(parents=True, exist_ok=True)
        (device / name).write_text(f"{value}\n")
    _link(device / "driver", root / "sys/bus/pci/drivers/xe")
    _link(root / "sys/bus/pci/devices" / device.name, device)


def _add_nodes(root: Path, device: Path, number: int, model: Model) -> None:
    for role, prefix, minor in (("card", "card", number), ("render", "renderD", 128 + number)):
        node = root / f"dev/dri/{prefix}{minor}"
        node.write_bytes(struct.pack(f"{len(model)}I", number, *model[:-1]))
        _link(root / f"dev/dri/by-path/pci-{device.name}-{role}", node)
        _link(device / "drm" / node.name / "device", device)
        _link(root / "sys/class/drm" / node.name, device / "drm" / node.name)
        _link(root / f"sys/dev/char/226:{minor}", device / "drm" / node.name)


def _link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # As in sysfs, the last part is spelled out. Sysman reads a card's address from it.
    path.symlink_to(Path(os.path.relpath(target.parent, path.parent), target.name))
