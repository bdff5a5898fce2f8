"""Each kind of mistake in a declaration is caught by the same check that gpurt's own go through."""

from ctypes import (
    POINTER,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint,
    c_uint32,
    c_uint64,
    c_void_p,
)
from types import ModuleType

import pytest

from gpurt._system.loader import Returns
from gpurt._vendors.amd import driver as hip
from gpurt._vendors.intel.structs import plain, tagged, words
from tests.headers.catalogue import HEADERS
from tests.headers.declared import declared_in

pytestmark = pytest.mark.slow


def faults(header, **declarations):
    module = ModuleType("mistaken")
    vars(module).update(declarations)
    ours = declared_in(module)
    return ours.disagreements(HEADERS[header].read(ours))


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        (("cuDeviceGetCount",), "declared with 0 arguments, but the header has 1"),
        (("cuCtxSynchronize_v2",), "declared with 0 arguments, but the header has 1"),
        (("cuInit", c_uint64), "argument 1: declared as 8-byte unsigned, but the header has 4-byte unsigned"),
        (("cuInit", c_int), "argument 1: declared as 4-byte signed, but the header has 4-byte unsigned"),
        (("cuDeviceGetCount", c_int64), "argument 1: declared as 8-byte signed, but the header has pointer"),
        (("cuMemFree_v2", c_void_p), "declared as pointer to void, but the header has 8-byte unsigned"),
        (("cuDeviceTotalMem_v2", POINTER(c_uint), c_int), "argument 1, pointee: declared as 4-byte unsigned"),
        (("cuEventElapsedTime", POINTER(c_double), c_void_p, c_void_p), "the header has 4-byte float"),
        (("cuCtxSetCurrent", POINTER(c_void_p)), "argument 1, pointee: declared as pointer to void"),
        (("cuInit", Returns(c_char_p), c_uint), "result: declared as pointer to 1-byte char"),
        # In C this name is a macro for the _v2 call, but the export writes only 32 bits.
        (("cuDeviceTotalMem", POINTER(c_size_t), c_int), "the header has 4-byte unsigned"),
    ],
)
def test_a_wrong_signature(row, fault):
    (found,) = faults("cuda-13.5", TABLE={"operation": row})
    assert fault in found


def test_a_value_taken_for_a_status():
    (found,) = faults("hip-7.1", TABLE={"error_name": ("hipGetErrorName", c_int)})
    assert "result: declared as 4-byte enum, but the header has pointer" in found


def test_a_wrong_number():
    assert faults("cuda-13.5", CU_DEVICE_ATTRIBUTE_WARP_SIZE=11) == [
        "CU_DEVICE_ATTRIBUTE_WARP_SIZE: declared as 11, but the header has 10"
    ]


def test_a_wrong_extension_name():
    (found,) = faults("level-zero-1.17", ZE_EU_COUNT_EXT_NAME=b"ZE_extension_EU_count")
    assert "but the header has b'ZE_extension_eu_count'" in found


def test_a_wrong_offset():
    swapped = plain("ze_pci_address_ext_t", *words("domain", "device", "bus", "function"))
    assert faults("level-zero-1.17", struct=swapped) == [
        "ze_pci_address_ext_t.bus: declared at offset 8, but the header has 4",
        "ze_pci_address_ext_t.device: declared at offset 4, but the header has 8",
    ]


@pytest.mark.parametrize(
    ("struct", "fault"),
    [
        (
            plain("ze_group_count_t", *words("groupCountX")),
            "4-byte struct, but the header has 12-byte struct",
        ),
        (plain("ze_device_uuid_t", ("bytes", c_char * 16)), "bytes: the header has no such field"),
        (plain("ze_device_uuid_t", ("id", c_uint32 * 4)), "id, element: declared as 4-byte unsigned"),
        (tagged("ze_eu_count_ext_t", 0x10005, ("numTotalEUs", c_uint64)), "numTotalEUs: declared as 8-byte"),
        (tagged("ze_eu_count_ext_t", 0x1000F, *words("numTotalEUs")), "ZE_STRUCTURE_TYPE_EU_COUNT_EXT"),
    ],
)
def test_a_wrong_struct(struct, fault):
    (found,) = faults("level-zero-1.17", struct=struct)
    assert fault in found


def test_the_new_hip_layout_under_the_old_symbol(monkeypatch):
    monkeypatch.setitem(hip.PROPERTY_LAYOUTS, "old_properties", hip.PROPERTY_LAYOUTS["properties"])
    ours = declared_in(hip)
    found = ours.disagreements(HEADERS["hip-7.1"].read(ours))
    assert any("gcnArchName: declared at offset 1160, but the header has 396" in fault for fault in found)


def test_a_misspelt_name_is_not_counted_as_checked():
    module = ModuleType("mistaken")
    module.CU_DEVICE_ATTRIBUTE_WARPSIZE = 10
    module.TABLE = {"init": ("cuInit", c_uint), "count": ("cuGetDeviceCount", POINTER(c_int))}
    assert HEADERS["cuda-13.5"].read(declared_in(module)).names() == {"cuInit"}
