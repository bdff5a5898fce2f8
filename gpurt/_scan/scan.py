"""The OS scan: the GPUs that sysfs, procfs and /dev show. It needs no vendor library, tool or root."""

from .._backend.vendor import Vendor
from .._system import native
from .._system.pci import Card, name_from_pci_list, pci_functions
from .._system.sysroot import Sysroot
from .._vendors import VENDORS


class Scan:
    """One look at the OS. For one vendor alone it is quick: it leaves out names, and cannot block."""

    def __init__(self, only: Vendor | None = None, *, patience: float = 0, names: bool = True) -> None:
        self.root = root = Sysroot()
        self.system = native.SYSTEM
        self.environment: str | None = None
        self.cards: list[Card] = []
        if self.system != "linux" and not root.root:
            return
        if root.exists("/dev/dxg") or "microsoft" in (root.text("/proc/sys/kernel/osrelease") or "").lower():
            self.environment = "wsl"
        bus = list(pci_functions(root))
        for vendor in [only] if only else VENDORS.values():
            scanner, own_id = vendor.scanner, vendor.facts.pci_id
            on_bus = [scanner.card_on_bus(root, at, folder) for at, folder, maker in bus if maker == own_id]
            cards = list(filter(None, on_bus))
            scanner.inspect(root, cards, patience)
            self.environment = scanner.add_board(root, cards) or self.environment
            # A virtual function is a slice of a card that is listed already, and mostly meant for a guest.
            self.cards += [
                card for card in cards if not (card.obstacle and root.link_name(f"{card.folder}/physfn"))
            ]
        if names and not only:
            ids = {vendor.platform.vendor: vendor.facts.pci_id for vendor in VENDORS.values()}
            name_from_pci_list(root, self.cards, ids)

    @property
    def blind(self) -> bool:
        """Whether GPUs are out of the scan's sight here, so that finding none proves nothing."""
        return self.environment == "wsl" or (self.system == "windows" and not self.root.root)

    def misses(self, vendor: Vendor) -> bool:
        """Whether only the vendor's driver can list its GPUs."""
        return (self.blind or vendor.scanner.has_hidden_gpus(self.root)) and not self.cards_of(vendor)

    def cards_of(self, vendor: Vendor) -> list[Card]:
        return [card for card in self.cards if card.vendor == vendor.platform.vendor]

    def usable(self, vendor: Vendor) -> list[Card]:
        return [card for card in self.cards_of(vendor) if card.obstacle is None]
