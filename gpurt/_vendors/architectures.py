"""The limits that an architecture fixes. docs/reference/catalogue.md has the sources."""

from __future__ import annotations

from .._core.dtypes import native_dtypes
from .._core.errors import InvalidDeviceError
from .._core.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_KIB = 1024


class Architecture(Record):
    """What every device of one architecture has in common, as `architecture` gives it.

    A figure that differs between devices, or that is not published, is `None`.

    Attributes:
        platform: "cuda", "hip", "musa" or "xpu".
        arch: The architecture's usual name.
        compute_capability: The vendor's own `(major, minor)`.
        warp_size: Threads that run in step.
        max_threads_per_block: The most threads in a block.
        max_threads_per_multiprocessor: The most threads that a multiprocessor holds at once.
        max_block_dim: The largest block in x, y and z.
        max_grid_dim: The largest grid in x, y and z, in blocks.
        shared_memory_per_block: The bytes that a block gets by default.
        shared_memory_per_block_optin: The most bytes that a launch can ask for.
        shared_memory_per_multiprocessor: The bytes that a multiprocessor's blocks share.
        registers_per_block: The most registers for a block.
        registers_per_multiprocessor: The registers that a multiprocessor's blocks share.
        dtypes: The number formats that it has instructions for.
    """

    platform: str
    arch: str
    compute_capability: tuple[int, int] | None = None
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
    dtypes: tuple[str, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """Give the fields by name, in a new dict.

        Example:
            >>> gpurt.architecture("gfx942").as_dict()["warp_size"]
            64
        """
        return dict(self.__dict__)


def _nvidia(arch: str, shared_kib: int, threads: int) -> Architecture:
    number = int(arch[3:])
    # Opting in came with Volta, and from Ampere on the driver keeps 1 KiB of each block for itself.
    optin_kib = 48 if number < 70 else shared_kib - (number >= 80)
    return Architecture(
        platform="cuda",
        arch=arch,
        compute_capability=divmod(number, 10),
        warp_size=32,
        max_threads_per_block=1024,
        max_threads_per_multiprocessor=threads,
        max_block_dim=(1024, 1024, 64),
        max_grid_dim=(2**31 - 1, 65535, 65535),
        shared_memory_per_block=48 * _KIB,
        shared_memory_per_block_optin=optin_kib * _KIB,
        shared_memory_per_multiprocessor=shared_kib * _KIB,
        registers_per_block=32768 if number in (53, 62) else 65536,
        registers_per_multiprocessor=65536,
    )


def _amd(arch: str, warp_size: int, shared_kib: int, threads: int | None) -> Architecture:
    """The grid and register limits are left out: the sources disagree on what HIP reports for them."""
    return Architecture(
        platform="hip",
        arch=arch,
        compute_capability=(int(arch[3:-2]), int(arch[-2], 16)),
        warp_size=warp_size,
        max_threads_per_block=1024,
        max_threads_per_multiprocessor=threads,
        max_block_dim=(1024, 1024, 1024),
        shared_memory_per_block=shared_kib * _KIB,
        shared_memory_per_block_optin=shared_kib * _KIB,
        # From gfx10 on, HIP's multiprocessor is a pair of compute units. It gives the memory of one.
        shared_memory_per_multiprocessor=shared_kib * _KIB if warp_size == 64 else None,
    )


def _moore_threads(arch: str, warp_size: int | None) -> Architecture:
    return Architecture("musa", arch, compute_capability=divmod(int(arch[3:]), 10), warp_size=warp_size)


def _intel(arch: str, shared_kib: int | None, threads: int | None) -> Architecture:
    return Architecture(
        platform="xpu",
        arch=arch,
        warp_size=32,  # the widest sub-group
        max_threads_per_block=threads,
        max_block_dim=(threads, threads, threads) if threads else None,
        max_grid_dim=(2**32 - 1, 2**32 - 1, 2**32 - 1),
        shared_memory_per_block=shared_kib and shared_kib * _KIB,
        shared_memory_per_block_optin=shared_kib and shared_kib * _KIB,
    )


# Each row is a vendor's function above, the architectures that share its figures, and those figures.
_ROWS: tuple[tuple[Any, ...], ...] = (
    (_nvidia, "sm_50 sm_53 sm_60 sm_62", 64, 2048),
    (_nvidia, "sm_52 sm_61 sm_70 sm_72", 96, 2048),
    (_nvidia, "sm_75", 64, 1024),
    (_nvidia, "sm_80", 164, 2048),
    (_nvidia, "sm_87", 164, 1536),
    (_nvidia, "sm_86 sm_88 sm_89 sm_120 sm_121", 100, 1536),
    (_nvidia, "sm_90 sm_100 sm_103", 228, 2048),
    (_nvidia, "sm_107", 228, 1024),
    (_nvidia, "sm_101 sm_110", 228, 1536),  # Thor, before and after CUDA 13 renamed it
    (_amd, "gfx900 gfx902 gfx904 gfx906 gfx908 gfx909 gfx90c", 64, 64, 2560),
    (_amd, "gfx90a gfx940 gfx941 gfx942", 64, 64, 2048),
    (_amd, "gfx950", 64, 160, 2048),
    (_amd, "gfx1010 gfx1011 gfx1012 gfx1013", 32, 64, 2560),
    (_amd, "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036", 32, 64, 2048),
    (_amd, "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201", 32, 64, 2048),
    (_amd, "gfx1170", 32, 64, None),
    (_amd, "gfx1250", 32, 320, None),
    (_moore_threads, "mp_21 mp_22", 128),
    (_moore_threads, "mp_31", 32),
    (_moore_threads, "mp_10", None),
    (_intel, "tgl rkl adl dg1 dg2 mtl arl-h", 64, None),
    (_intel, "pvc bmg", 128, 1024),
    (_intel, "lnl ptl wcl", 128, None),
    (_intel, "nvl", None, None),  # its two kinds differ
    (_intel, "cri", 384, None),
)


def architecture(arch: str) -> Architecture:
    """Give the fixed limits and dtypes of an architecture. No GPU is needed.

    Args:
        arch: A name such as "sm_90", "gfx942", "mp_31" or "pvc". A compiler's spelling, such as "sm_90a" or
            "gfx942:xnack-", means the architecture that it runs on.

    Raises:
        InvalidDeviceError: The name is unknown. The message lists the known ones.

    Example:
        >>> "bfloat16" in gpurt.architecture("sm_75").dtypes
        False
    """
    name = arch.strip().lower() if isinstance(arch, str) else ""
    if name.startswith("sm_") and name.endswith(("a", "f")):
        name = name[:-1]
    elif name.startswith("gfx"):
        name = name.partition(":")[0]
    for describe, names, *figures in _ROWS:
        if name in names.split():
            found: Architecture = describe(name, *figures)
            return found._replace(dtypes=native_dtypes(name))
    known = ", ".join(name for row in _ROWS for name in row[1].split())
    raise InvalidDeviceError(
        f"unknown architecture {arch!r}: use one of {known}. For a newer one, ask a device with properties()"
    )
