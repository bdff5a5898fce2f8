"""Ids and product names are from the PCI ID Repository; each product's architecture is model-labelled."""

import pytest

from gpurt._vendors import VENDORS
from gpurt._vendors.architectures import architecture

FACTS = {vendor.platform.vendor: vendor.facts for vendor in VENDORS.values()}


def identify(vendor, device_id):
    return FACTS[vendor].identify(device_id)


PRODUCTS = [
    ("Tesla K80", "nvidia", 0x102D, "sm_37", False),
    ("GeForce GT 710", "nvidia", 0x128B, "sm_35", False),
    ("GeForce GTX 750 Ti", "nvidia", 0x1380, "sm_50", False),
    ("GeForce MX130, a late Maxwell among Pascal's ids", "nvidia", 0x174D, "sm_50", False),
    ("GeForce GTX 980", "nvidia", 0x13C0, "sm_52", False),
    ("Tesla P100, an early Pascal among Maxwell's ids", "nvidia", 0x15F8, "sm_60", False),
    ("GeForce GTX 1080 Ti", "nvidia", 0x1B06, "sm_61", False),
    ("GeForce GT 1030", "nvidia", 0x1D01, "sm_61", False),
    ("Tesla V100", "nvidia", 0x1DB1, "sm_70", False),
    ("Tesla T4", "nvidia", 0x1EB8, "sm_75", False),
    ("GeForce GTX 1660, a Turing above the A100", "nvidia", 0x2184, "sm_75", False),
    ("A100", "nvidia", 0x20B0, "sm_80", False),
    ("GeForce RTX 3090", "nvidia", 0x2204, "sm_86", False),
    ("GeForce RTX 3060", "nvidia", 0x2503, "sm_86", False),
    ("H100, between two blocks of Ampere", "nvidia", 0x2330, "sm_90", False),
    ("GH200", "nvidia", 0x2342, "sm_90", False),
    ("GeForce RTX 4090", "nvidia", 0x2684, "sm_89", False),
    ("L4", "nvidia", 0x27B8, "sm_89", False),
    ("B200", "nvidia", 0x2901, "sm_100", False),
    ("B300", "nvidia", 0x3182, "sm_103", False),
    ("Jetson AGX Thor", "nvidia", 0x2B00, "sm_110", True),
    ("GeForce RTX 5090", "nvidia", 0x2B85, "sm_120", False),
    ("GeForce RTX 5070", "nvidia", 0x2F04, "sm_120", False),
    ("GB10", "nvidia", 0x2E12, "sm_121", True),
    ("A100 NVSwitch", "nvidia", 0x1AF1, None, None),
    ("H100 NVSwitch", "nvidia", 0x22A3, None, None),
    ("Radeon RX 580", "amd", 0x67DF, "gfx803", False),
    ("Radeon VII", "amd", 0x66AF, "gfx906", False),
    ("Instinct MI250X", "amd", 0x740C, "gfx90a", False),
    ("Instinct MI300A", "amd", 0x74A0, "gfx942", True),
    ("Instinct MI300X VF", "amd", 0x74B5, "gfx942", False),
    ("Instinct MI355X", "amd", 0x75A3, "gfx950", False),
    ("Radeon RX 6600", "amd", 0x73FF, "gfx1032", False),
    ("Radeon RX 7600M XT, inside the RX 6600's block", "amd", 0x73F0, "gfx1102", False),
    ("Radeon RX 7900 XTX", "amd", 0x744C, "gfx1100", False),
    ("Radeon 890M", "amd", 0x150E, "gfx1150", True),
    ("Radeon RX 9070 XT", "amd", 0x7550, "gfx1201", False),
    ("MTT S30", "mthreads", 0x0102, "mp_10", False),
    ("MTT S80", "mthreads", 0x0201, "mp_21", False),
    ("MTT S4000", "mthreads", 0x0327, "mp_22", False),
    ("MTT HDMI/DP Audio", "mthreads", 0x02FF, None, None),
    ("UHD Graphics 630", "intel", 0x3E92, None, True),
    ("Iris Xe, Tiger Lake", "intel", 0x9A49, "tgl", True),
    ("UHD Graphics 770, Raptor Lake", "intel", 0xA780, "adl", True),
    ("Iris Xe MAX", "intel", 0x4905, "dg1", False),
    ("Arc A770", "intel", 0x56A0, "dg2", False),
    ("Data Center GPU Max 1550", "intel", 0x0BD5, "pvc", False),
    ("Arc Graphics, Meteor Lake", "intel", 0x7D55, "mtl", True),
    ("Arrow Lake-S", "intel", 0x7D67, "mtl", True),
    ("Arc 140T, inside Meteor Lake's block", "intel", 0x7D51, "arl-h", True),
    ("Arc 140V", "intel", 0x64A0, "lnl", True),
    ("Arc B580", "intel", 0xE20B, "bmg", False),
    ("Arc B390", "intel", 0xB080, "ptl", True),
]


@pytest.mark.parametrize("row", PRODUCTS, ids=lambda row: row[0])
def test_a_product_is_identified(row):
    _, vendor, device_id, arch, integrated = row
    assert identify(vendor, device_id) == (arch, integrated)


@pytest.mark.parametrize("vendor", ["nvidia", "amd", "mthreads", "intel"])
@pytest.mark.parametrize("device_id", [-1, 0, 0xFFFF, 0x23300, 0x12330])
def test_an_unknown_id_is_not_guessed(vendor, device_id):
    assert identify(vendor, device_id) == (None, None)


@pytest.mark.parametrize(
    ("vendor", "platform"), [("nvidia", "cuda"), ("amd", "hip"), ("mthreads", "musa"), ("intel", "xpu")]
)
def test_every_name_is_an_architecture_of_that_vendor(vendor, platform):
    names = {arch for arch, _, _ in FACTS[vendor].pci_devices} - {None, "sm_30", "sm_35", "sm_37", "gfx803"}
    assert {architecture(name).platform for name in names} == {platform}
    for arch, integrated, ranges in FACTS[vendor].pci_devices:
        for ids in ranges.split():  # none is mistyped, reversed, or hidden by an earlier row
            assert len(ids) in (4, 9)
            assert {identify(vendor, int(end, 16)) for end in ids.split("-")} == {(arch, integrated)}
