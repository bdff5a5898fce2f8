"""What a vendor adds to the OS scan: its kernel driver, and the device nodes that its cards need."""

from __future__ import annotations

from abc import ABC, abstractmethod

from .._core.failure import Failure
from .._core.text import dotted
from .._system.device_nodes import DeviceNodes
from .._system.pci import DISPLAY, Card, render_nodes_by_address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._system.sysroot import Sysroot
    from .vendor import Vendor


class Scanner(ABC):
    kernel_drivers: tuple[str, ...]  # those that the vendor's library can use
    install: str  # how to get one
    pass_in: str  # how a container is given the GPU
    version_file: str | None = None  # where the module's version stands, if not in /sys/module
    pci_classes: tuple[int, ...] = (DISPLAY,)
    not_gpus: tuple[int, ...] = ()  # device ids

    def __init__(self, vendor: Vendor) -> None:
        self.vendor = vendor

    @abstractmethod
    def inspect(self, root: Sysroot, cards: list[Card], patience: float) -> None:
        """Complete the vendor's cards, and add those that only its kernel driver lists.

        `patience` is how many seconds may go on files that a hung kernel driver would block. With 0 they
        stay unread.
        """

    def add_board(self, root: Sysroot, cards: list[Card]) -> str | None:
        """If the machine is one of the vendor's own boards, add its GPU and give the board's kind."""
        return None

    def has_hidden_gpus(self, root: Sysroot) -> bool:
        """Whether there are signs of a GPU, though the scan found none."""
        return False

    def wsl_obstacle(self) -> Failure | None:
        """What may blind the vendor's library under WSL, when /dev/dxg is in order."""
        return None

    def library_fits(self, library: tuple[int, ...], module: tuple[int, ...]) -> bool:
        """Whether a library with this version in its file name goes with the kernel module."""
        return True

    def version_text(self, version: tuple[int, ...]) -> str:
        return dotted(version)

    def card(self, address: str | None, device_id: int | None = None) -> Card:
        card = Card(self.vendor.platform.vendor, address, device_id)
        if device_id is not None:
            card.arch, card.integrated = self.vendor.facts.identify(device_id)
        return card

    def card_on_bus(self, root: Sysroot, address: str, folder: str) -> Card | None:
        """Only files that the kernel answers from memory are read: `config` would wake the card."""
        if (root.pci_field(f"{folder}/class", 6) or 0) >> 16 not in self.pci_classes:
            return None
        card = self.card(address, root.pci_field(f"{folder}/device", 4))
        if card.device_id in self.not_gpus:
            return None
        card.folder = folder
        card.driver = root.link_name(f"{folder}/driver")
        node = root.number(f"{folder}/numa_node")
        card.numa_node = node if node is not None and 0 <= node < 1 << 16 else None
        return card

    def nodes(self, root: Sysroot) -> DeviceNodes:
        return DeviceNodes(root, self.pass_in)

    def driven(self, root: Sysroot, cards: list[Card]) -> list[Card]:
        """The cards under the right kernel driver, with its version. The others get their obstacle."""
        wanted, install = self.kernel_drivers, self.install
        versions: dict[str, tuple[int, ...] | None] = {}
        driven = []
        for card in cards:
            if card.driver is None:
                remedy = f"{install}. If it is installed, `dmesg` says why it did not take the card."
                card.obstacle = Failure("no-kernel-driver", "no kernel driver is bound to it", remedy)
            elif "vfio" in card.driver or card.driver in ("pci-stub", "pciback"):
                cause = f"it is reserved for a virtual machine by {card.driver}"
                card.obstacle = Failure(
                    "passthrough", cause, f"To use it here, bind it to {wanted[0]} instead."
                )
            elif card.driver not in wanted:
                cause = f"its kernel driver is {card.driver}, and compute needs {' or '.join(wanted)}"
                remedy = f"{install}. Then blacklist {card.driver} and reboot."
                card.obstacle = Failure("wrong-kernel-driver", cause, remedy)
            else:
                if card.driver not in versions:
                    versions[card.driver] = root.version(f"/sys/module/{card.driver}/version") or (
                        root.version(self.version_file) if self.version_file else None
                    )
                card.version = versions[card.driver]
                driven.append(card)
        return driven


def render_nodes_of(root: Sysroot, cards: list[Card]) -> list[list[str]]:
    found = [
        [f"/dev/dri/{name}" for name in root.entries(f"{card.folder}/drm") if name.startswith("renderD")]
        for card in cards
    ]
    by_address = {} if all(found) else render_nodes_by_address(root)
    return [
        nodes or list(by_address.get(card.address or "", ())[1:])
        for card, nodes in zip(cards, found, strict=True)
    ]
