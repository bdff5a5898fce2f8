"""A GPU while the scan learns about it, and the PCI bus that lists most of them."""

from __future__ import annotations

from .._core.properties import decode
from .._core.record import Record
from .._report.machine import Gpu
from .._scan.pci_ids import identify

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .sysroot import Sysroot

PCI_DEVICES = "/sys/bus/pci/devices"
_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x1ED5: "mthreads", 0x8086: "intel"}
_VENDOR_IDS = {vendor: number for number, vendor in _VENDORS.items()}
_DISPLAY, _ACCELERATOR = 0x03, 0x12
# Rage XL and ES1000: the VGA of older management controllers carries AMD's vendor id.
_MANAGEMENT_VGA = {("amd", 0x4752), ("amd", 0x515E), ("amd", 0x5969)}
_INTEL_GRAPHICS = "0000:00:02.0"  # where Intel's processors have their own GPU
_NAME_LISTS = ("/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids")


class Obstacle(Record):
    """Why a GPU cannot be used. Findings add which GPU it is, and how much it matters."""

    code: str
    cause: str
    remedy: str


class Card:
    def __init__(self, vendor: str, address: str | None, device_id: int | None = None) -> None:
        self.vendor = vendor
        self.address = address
        self.device_id = device_id
        self.folder = f"{PCI_DEVICES}/{address}"
        self.name: str | None = None
        self.arch, self.integrated = (None, None) if device_id is None else identify(vendor, device_id)
        self.driver: str | None = None
        self.version: tuple[int, ...] | None = None
        self.numa_node: int | None = None
        self.obstacle: Obstacle | None = None
        # What may keep an accessible card from working. Only the vendor's library can settle it.
        self.doubt: Obstacle | None = None

    def as_gpu(self) -> Gpu:
        return Gpu(
            vendor=self.vendor,
            pci_bus_id=self.address,
            name=self.name,
            arch=self.arch,
            integrated=self.integrated,
            usable=self.obstacle is None,
            kernel_driver=self.driver,
            kernel_driver_version=self.version,
            numa_node=self.numa_node,
        )


def is_pci_address(name: str) -> bool:
    shape = "".join("x" if char in "0123456789abcdef" else char for char in name)
    return shape.lstrip("x") == ":xx:xx.x" and shape.startswith("xxxx") and "x" not in name


def pci_cards(root: Sysroot, only: str | None) -> list[Card]:
    """The GPUs on the bus, of one vendor or of all.

    Only files that the kernel answers from memory are read: `config` or a link speed would wake the card.
    """
    folders = {address: f"{PCI_DEVICES}/{address}" for address in root.entries(PCI_DEVICES)}
    if not folders:  # some sandboxes show the DRM class and not the bus
        folders = {address: folder for address, (folder, _) in render_nodes_by_address(root).items()}
    cards = []
    for address, folder in folders.items():
        vendor = _VENDORS.get(root.pci_field(f"{folder}/vendor", 4) or 0)
        if vendor is None or only not in (None, vendor) or not is_pci_address(address):
            continue
        kind = (root.pci_field(f"{folder}/class", 6) or 0) >> 16
        # Instinct cards are of the accelerator class. So are Intel's NPUs, which are no GPUs.
        if kind != _DISPLAY and (kind != _ACCELERATOR or vendor not in ("amd", "mthreads")):
            continue
        card = Card(vendor, address, root.pci_field(f"{folder}/device", 4))
        if (vendor, card.device_id) in _MANAGEMENT_VGA:
            continue
        if (vendor, address, card.integrated) == ("intel", _INTEL_GRAPHICS, None):
            card.integrated = True
        card.folder = folder
        card.driver = root.link_name(f"{folder}/driver")
        node = root.number(f"{folder}/numa_node")
        card.numa_node = node if node is not None and 0 <= node < 1 << 16 else None
        cards.append(card)
    return cards


def render_nodes_by_address(root: Sysroot) -> dict[str, tuple[str, str]]:
    """Each PCI device's sysfs folder and render node, as the DRM class lists them."""
    found = {}
    for name in root.entries("/sys/class/drm"):
        folder = f"/sys/class/drm/{name}/device"
        address = root.link_name(folder) if name.startswith("renderD") else None
        if address and is_pci_address(address):
            found[address] = folder, f"/dev/dri/{name}"
    return found


def name_from_pci_list(root: Sysroot, cards: list[Card]) -> None:
    """Name the nameless from the system's own copy of the PCI id list, where it has one."""
    nameless = [card for card in cards if card.name is None and card.device_id is not None]
    path = next((path for path in _NAME_LISTS if nameless and root.exists(path)), None)
    if path is None:
        return
    listing = b"\n" + (root.read(path, limit=1 << 22) or b"")
    names: dict[str, dict[bytes, bytes]] = {}
    for card in nameless:
        if card.vendor not in names:
            names[card.vendor] = _devices_of(listing, _VENDOR_IDS[card.vendor])
        name = decode(names[card.vendor].get(b"%04x" % (card.device_id or 0), b""))
        # "AD102 [GeForce RTX 4090]" is the chip, then the product.
        card.name = (name.partition("[")[2].rpartition("]")[0] or name) or None


def _devices_of(listing: bytes, vendor_id: int) -> dict[bytes, bytes]:
    start = listing.find(b"\n%04x  " % vendor_id)
    devices = {}
    for line in listing[start + 1 : start + (1 << 20)].split(b"\n")[1:] if start >= 0 else ():
        if line[5:7] == b"  " and line[:1] == b"\t":
            devices[line[1:5]] = line[7:]
        elif line[:1].isalnum():
            break
    return devices
