"""What a device is, in the same terms on every platform."""

from __future__ import annotations

from .record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Properties(Record):
    """A device's fixed facts. Sizes are bytes, and a figure that the driver does not give is `None`."""

    __module__ = "gpurt"

    platform: str
    index: int
    name: str
    arch: str | None = None
    arch_features: tuple[str, ...] = ()
    compute_capability: tuple[int, int] | None = None
    uuid: str | None = None
    pci_bus_id: str | None = None
    integrated: bool | None = None
    total_memory: int | None = None
    multiprocessor_count: int | None = None
    warp_size: int | None = None
    max_threads_per_block: int | None = None
    max_threads_per_multiprocessor: int | None = None
    max_block_dim: tuple[int, int, int] | None = None
    max_grid_dim: tuple[int, int, int] | None = None
    shared_memory_per_block: int | None = None
    shared_memory_per_block_optin: int | None = None
    shared_memory_per_multiprocessor: int | None = None
    registers_per_block: int | None = None
    registers_per_multiprocessor: int | None = None
    l2_cache_size: int | None = None
    clock_rate_khz: int | None = None
    memory_clock_rate_khz: int | None = None
    memory_bus_width: int | None = None
    dtypes: tuple[str, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """The fields by name, in a new dict."""
        return dict(self.__dict__)


def decode(raw: bytes) -> str:
    """A driver's C string as printable text, whatever its encoding."""
    text = raw.partition(b"\0")[0].decode(errors="replace").strip()
    if text.isprintable():
        return text
    from .text import printable

    return printable(text)


def format_uuid(raw: bytes) -> str | None:
    """A driver's 16 bytes as 8-4-4-4-12 text. All zeros mean that it has none."""
    text = raw.hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}" if any(raw) else None


def format_pci_address(domain: int, bus: int, device: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"
