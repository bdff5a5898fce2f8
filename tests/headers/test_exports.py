"""Every symbol that gpurt binds is exported by the vendor's real libraries.

An older library's gaps are listed exactly. To add a name to such a list is to promise that the driver
module checks for it before use.
"""

import pytest

from tests.headers import musa_facts
from tests.headers.declared import declared_in, driver_modules
from tests.headers.elf import exports
from tests.support import components

OURS = declared_in(*driver_modules())
SYMBOLS = {name for name, _ in OURS.functions}

_NOT_IN_HIP_5_2 = """
    hipGetDevicePropertiesR0600 hipStreamGetDevice hipModuleLaunchCooperativeKernel
    hipUserObjectCreate hipUserObjectRelease hipGraphRetainUserObject
"""
_NOT_IN_LOADER_1_21 = """
    zeDeviceSynchronize zeDriverGetDefaultContext
    zeCommandListBeginGraphCaptureExt zeCommandListEndGraphCaptureExt zeCommandListAppendGraphExt
    zeGraphInstantiateExt zeGraphDestroyExt zeExecutableGraphDestroyExt
"""
_NOT_IN_LOADER_1_9 = f"""
    {_NOT_IN_LOADER_1_21}
    zeInitDrivers zesDriverGetDeviceByUuidExp zeCommandListGetDeviceHandle zeCommandListHostSynchronize
"""

# component: (its file, the prefix of its symbols, those that it lacks)
LIBRARIES = {
    "libcuda": ("libcuda.so.1", "cu", ""),
    "libcuda-12": ("libcuda.so.1", "cu", "cuFuncGetParamCount"),
    "libcuda-stub": ("libcuda.so", "cu", ""),
    "libnvml-stub": ("libnvidia-ml.so", "nvml", ""),
    "libnvtx": ("libnvtx3interop.so.1", "nvtx", ""),
    "libnvtx-11": ("libnvToolsExt.so.1", "nvtx", ""),
    "libamdhip64": ("libamdhip64.so.6", "hip", ""),
    "libamdhip64-6.0": ("libamdhip64.so.6", "hip", ""),
    "libamdhip64-5.2": ("libamdhip64.so.5", "hip", _NOT_IN_HIP_5_2),
    "libnvrtc": ("libnvrtc.so.13", "nvrtc", ""),
    "libnvrtc-11": ("libnvrtc.so.11.2", "nvrtc", ""),
    "libamdhip64-7 for hiprtc": ("libhiprtc.so.7", "hiprtc", ""),
    "libamdhip64-7 for comgr": ("libamd_comgr.so.3", "amd_comgr", ""),
    "libroctx": ("libroctx64.so.4", "roctx", "roctxProfilerPause roctxProfilerResume"),
    "level-zero-loader": ("libze_loader.so.1", "ze", ""),
    "level-zero-loader-1.21": ("libze_loader.so.1", "ze", _NOT_IN_LOADER_1_21),
    "level-zero-loader-1.9": (
        "libze_loader.so.1",
        "ze",
        _NOT_IN_LOADER_1_9,
    ),
}


def bound(prefix):
    found = {symbol for symbol in SYMBOLS if symbol.startswith(prefix)}
    return found - bound("hiprtc") if prefix == "hip" else found


@pytest.mark.parametrize("component", LIBRARIES)
def test_the_library_lacks_only_what_gpurt_can_do_without(component):
    file, prefix, lacking = LIBRARIES[component]
    assert bound(prefix)
    assert bound(prefix) - exports(components.path(component.split()[0]) / file) == set(lacking.split())


def test_musa_symbols_are_in_its_public_sources():
    optional = bound("mu") - musa_facts.EXPORTED_BY_1_5
    named_later = {
        "muDeviceGetUuid",
        "muGraphInstantiateWithFlags",
        "muLaunchCooperativeKernel",
        "muMemAllocAsync",
        "muMemFreeAsync",
        "muStreamIsCapturing",
    }
    assert optional & musa_facts.NAMED_BY_5_3 == named_later
    assert optional - named_later == {"muFuncGetParamInfo", "muThreadExchangeStreamCaptureMode"}  # assumed


def test_intels_driver_knows_the_extensions_that_gpurt_looks_for():
    driver = (components.path("level-zero-driver") / "libze_intel_gpu.so.1").read_bytes()
    names = {value for name, value in OURS.constants if name.endswith("_EXT_NAME")}
    assert names
    assert {name for name in names if name + b"\0" not in driver} == set()


def test_no_symbol_is_left_without_a_library():
    # An ITT collector is part of a profiler, and no package has one. Nor has any MTML.
    prefixes = {"mu", "mtml", "__itt_", *(prefix for _, prefix, _ in LIBRARIES.values())}
    assert set().union(*map(bound, prefixes)) == SYMBOLS
