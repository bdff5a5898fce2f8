"""The OS scan: the GPUs that sysfs, procfs and /dev show. It needs no vendor library, tool or root."""

from __future__ import annotations

import os
import sys

from .._core.platforms import PLATFORMS
from .._system.pci import name_from_pci_list, pci_cards
from .._system.sysroot import Sysroot
from .._vendors.nvidia import jetson
from . import kernel_drivers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._system.pci import Card


class Scan:
    """One look at the OS. For one vendor alone it is quick: it leaves out names, and cannot block."""

    def __init__(self, only: str | None = None, *, patience: float = 0) -> None:
        self.root = root = Sysroot()
        self.system = {"win32": "windows"}.get(sys.platform, sys.platform)
        self.environment: str | None = None
        self.cards: list[Card] = []
        if self.system != "linux" and not root.root:
            return
        if root.exists("/dev/dxg") or "microsoft" in (root.text("/proc/sys/kernel/osrelease") or "").lower():
            self.environment = "wsl"
        on_bus = pci_cards(root, only)
        for vendor in [only] if only else [platform.vendor for platform in PLATFORMS.values()]:
            cards = [card for card in on_bus if card.vendor == vendor]
            kernel_drivers.inspect(root, vendor, cards, patience)
            if vendor == "nvidia" and (board := jetson.find_board(root)):
                self.environment = "jetson"
                jetson.add_board(root, board, cards)
            # A virtual function is a slice of a card that is listed already, and mostly meant for a guest.
            self.cards += [
                card for card in cards if not (card.obstacle and root.link_name(f"{card.folder}/physfn"))
            ]
        if not only:
            name_from_pci_list(root, self.cards)

    @property
    def blind(self) -> bool:
        """Whether GPUs are out of the scan's sight here, so that finding none proves nothing."""
        return self.environment == "wsl" or (self.system == "windows" and not self.root.root)

    def misses(self, vendor: str) -> bool:
        """Whether only the vendor's driver can list its GPUs. A sandbox may show nothing but their nodes."""
        in_sandbox = vendor == "nvidia" and self.root.exists("/dev/nvidiactl")
        return (self.blind or in_sandbox) and not self.cards_of(vendor)

    def cards_of(self, vendor: str) -> list[Card]:
        return [card for card in self.cards if card.vendor == vendor]

    def usable(self, vendor: str) -> list[Card]:
        return [card for card in self.cards_of(vendor) if card.obstacle is None]


def cpu_name() -> str:
    if sys.platform == "win32":
        name = os.environ.get("PROCESSOR_ARCHITECTURE", "amd64").lower()
    else:
        name = os.uname().machine
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)
