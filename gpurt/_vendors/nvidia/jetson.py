"""NVIDIA's Jetson boards, whose GPU is part of the chip and, before Thor, not on the PCI bus."""

import os

from ..._system.device_nodes import DeviceNodes
from ..._system.pci import Card
from ..._system.sysroot import Sysroot

# The device tree's name for the chip: its id in /sys/devices/soc0, its product name and its architecture.
_CHIPS = {
    "tegra210": (0x21, "NVIDIA Tegra X1", "sm_53"),
    "tegra186": (0x18, "NVIDIA Tegra X2", "sm_62"),
    "tegra194": (0x19, "Xavier", "sm_72"),
    "tegra234": (0x23, "Orin", "sm_87"),
    "tegra264": (0x26, "NVIDIA Thor", "sm_110"),
}
_CONTROL_NODES = ("/dev/nvgpu/igpu0/ctrl", "/dev/nvhost-ctrl-gpu", "/dev/nvhost-gpu")


def find_board(root: Sysroot) -> Card | None:
    """The chip's own GPU, if this is a Jetson."""
    compatible = (
        root.read("/sys/firmware/devicetree/base/compatible")
        or root.read("/proc/device-tree/compatible")
        or b""
    )
    # Containers hide the device tree, but not this.
    soc_id = (
        root.number("/sys/devices/soc0/soc_id") if root.text("/sys/devices/soc0/family") == "Tegra" else None
    )
    card = Card("nvidia", None)
    card.integrated = True
    for chip, (chip_id, name, arch) in _CHIPS.items():
        if f"nvidia,{chip}".encode() in compatible or soc_id == chip_id:
            card.name, card.arch = name, arch
            return card
    return card if any(map(root.exists, ("/etc/nv_tegra_release", *_CONTROL_NODES))) else None


def add_board(root: Sysroot, nodes: DeviceNodes, board: Card, cards: list[Card]) -> None:
    node = next(filter(root.exists, _CONTROL_NODES), None)
    on_bus = [card for card in cards if card.integrated or card.arch in (None, board.arch)]
    if node is None and on_bus:  # Thor's GPU is a PCI device under the usual driver
        card = on_bus[0]
        card.name, card.arch, card.integrated = card.name or board.name, card.arch or board.arch, True
        return
    board.driver = "nvgpu"
    board.obstacle = nodes.obstacle_at(node or _CONTROL_NODES[0])
    if root.exists("/dev/nvmap"):  # its mode is 0440 on recent releases
        board.obstacle = board.obstacle or nodes.obstacle_at("/dev/nvmap", os.R_OK)
    # Its display runs under the nvidia module, and must not count as a second GPU.
    cards[:] = [board, *(card for card in cards if card.device_id is not None)]
