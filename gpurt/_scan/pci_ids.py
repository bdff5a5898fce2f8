"""A GPU's architecture from its PCI device id. docs/internals/wheel-sources.md names the sources.

Vendors give each chip a block of ids, so a range also covers boards that are newer than this table.
Other functions, such as audio and bridges, can fall inside one: ask only about GPUs.
"""

from __future__ import annotations

# vendor: rows of (architecture, integrated, hexadecimal ids and ranges). The first match counts.
_ROWS: dict[str, tuple[tuple[str | None, bool, str], ...]] = {
    "nvidia": (
        ("sm_30", False, "0fc0-0fff 1180-11ff"),
        ("sm_37", False, "102d"),
        ("sm_35", False, "1000-103f 1280-12bf"),
        ("sm_50", False, "1340-13bf 1740-17bf"),
        ("sm_52", False, "13c0-143f 1600-167f 17c0-17ff"),
        ("sm_60", False, "15c0-15ff 1700-173f"),
        ("sm_61", False, "1b00-1d7f"),
        ("sm_70", False, "1d80-1dff"),
        ("sm_75", False, "1e00-1fff 2180-21ff"),
        ("sm_80", False, "2080-20ff"),
        ("sm_86", False, "2200-227f 2400-25ff"),
        ("sm_89", False, "2680-28ff"),
        ("sm_90", False, "2300-23ff"),
        ("sm_100", False, "2900-29ff"),
        ("sm_103", False, "3180-31ff"),
        ("sm_110", True, "2b00"),
        ("sm_120", False, "2b80-2dff 2f00-2f7f"),
        ("sm_121", True, "2e00-2e3f"),
    ),
    "amd": (
        ("gfx803", False, "67c0-67ff 694c-694f 6980-699f 6fdf"),
        ("gfx900", False, "6860-687f"),
        ("gfx902", True, "15d8 15dd"),
        ("gfx904", False, "69a0-69af"),
        ("gfx906", False, "66a0-66af"),
        ("gfx908", False, "7388-7390"),
        ("gfx90a", False, "7408-7410"),
        ("gfx90c", True, "15e7 1636 1638 164c"),
        ("gfx942", True, "74a0"),
        ("gfx942", False, "74a1-74bf"),
        ("gfx950", False, "75a0-75a8"),
        ("gfx1010", False, "7310-731f"),
        ("gfx1011", False, "7360-7362"),
        ("gfx1012", False, "7340-734f"),
        ("gfx1013", True, "13f9-13fe 143f"),
        ("gfx1030", False, "73a0-73bf"),
        ("gfx1031", False, "73c0-73df"),
        ("gfx1102", False, "73f0 7480-749f"),
        ("gfx1032", False, "73e0-73ff"),
        ("gfx1033", True, "1435 163f"),
        ("gfx1034", False, "7420-743f"),
        ("gfx1035", True, "164d 1681"),
        ("gfx1036", True, "13c0 164e"),
        ("gfx1100", False, "7448-745f"),
        ("gfx1101", False, "7460-747f"),
        ("gfx1103", True, "15bf 15c8 164f 1900-1901"),
        ("gfx1150", True, "150e"),
        ("gfx1151", True, "1586"),
        ("gfx1152", True, "1114"),
        ("gfx1200", False, "7590"),
        ("gfx1201", False, "7550-7551"),
        (None, True, "1506 1902"),
    ),
    "mthreads": (
        ("mp_10", False, "0100-0123"),
        ("mp_21", False, "0200-0251"),
        ("mp_22", False, "0300-0328"),
        ("mp_31", False, "0400"),
    ),
    "intel": (
        ("tgl", True, "9a40-9a78"),
        ("rkl", True, "4c80-4c9a"),
        ("adl", True, "4626-46d4 a720-a7ad"),
        ("dg1", False, "4905-4909"),
        ("dg2", False, "4f80-4f88 5690-56c2"),
        ("pvc", False, "0b69 0b6e 0bd0-0bdb"),
        ("arl-h", True, "7d51 7dd1"),
        ("mtl", True, "7d40-7d67 7dd5"),  # Arrow Lake S and U have Meteor Lake's GPU
        ("bmg", False, "e202-e223"),
        ("lnl", True, "6420 64a0 64b0"),
        ("ptl", True, "b080-b0ff"),
        ("wcl", True, "fd80-fd81"),
        ("nvl", True, "d740-d75f"),
        ("cri", False, "674c-6750"),
        # Sandy Bridge to Ice Lake, which have no `arch` name.
        (None, True, "0102-016a 0402-042e 0a02-0a2e 0d02-0d36 0f31 1602-163e 1902-193d 22b0-22b1 3184-3185"),
        (None, True, "3e90-3ea9 4541-4571 4e51-4e71 5902-593b 5a84-5a85 87c0 87ca 8a50-8a71 9b21-9bf6"),
    ),
}


def identify(vendor: str, device_id: int) -> tuple[str | None, bool | None]:
    """The architecture of a GPU, and whether it is integrated. What is not known is None."""
    if 0 <= device_id <= 0xFFFF:
        # Four hexadecimal digits sort as their numbers do, so the table needs no parsing.
        digits = f"{device_id:04x}"
        for arch, integrated, ranges in _ROWS.get(vendor, ()):
            for ids in ranges.split():
                if ids[:4] <= digits <= ids[-4:]:
                    return arch, integrated
    return None, None
