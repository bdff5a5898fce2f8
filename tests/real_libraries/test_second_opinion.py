"""NVIDIA's and Intel's own Python bindings read the same stand-ins as gpurt, and see the same things.

A mistake that gpurt and a stand-in had in common would pass every other test.
"""

import importlib.util
import json

from tests.support import child, components, standins

NVIDIA = """
import json, gpurt
gpurt.cuda.library_path()  # loads the stand-in, which NVIDIA's bindings then find by its soname
from cuda.bindings import driver

def ask(call, *arguments):
    status, *values = call(*arguments)
    assert status == driver.CUresult.CUDA_SUCCESS, (call, status)
    return values[0] if len(values) == 1 else values
"""

NVIDIA_PROPERTIES = """
from cuda.core import Device

def describe(device):
    limits = device.properties
    return dict(
        name=device.name,
        arch=f"sm_{device.arch}",
        compute_capability=device.compute_capability,
        uuid=device.uuid,
        pci_bus_id=ask(driver.cuDeviceGetPCIBusId, 16, device.device_id).split(b"\\0")[0].decode().lower(),
        integrated=limits.integrated,
        total_memory=ask(driver.cuDeviceTotalMem, device.device_id),
        multiprocessor_count=limits.multiprocessor_count,
        warp_size=limits.warp_size,
        max_threads_per_block=limits.max_threads_per_block,
        max_threads_per_multiprocessor=limits.max_threads_per_multiprocessor,
        max_block_dim=[limits.max_block_dim_x, limits.max_block_dim_y, limits.max_block_dim_z],
        max_grid_dim=[limits.max_grid_dim_x, limits.max_grid_dim_y, limits.max_grid_dim_z],
        shared_memory_per_block=limits.max_shared_memory_per_block,
        shared_memory_per_block_optin=limits.max_shared_memory_per_block_optin,
        shared_memory_per_multiprocessor=limits.max_shared_memory_per_multiprocessor,
        registers_per_block=limits.max_registers_per_block,
        registers_per_multiprocessor=limits.max_registers_per_multiprocessor,
        l2_cache_size=limits.l2_cache_size,
        clock_rate_khz=limits.clock_rate,
        memory_clock_rate_khz=limits.memory_clock_rate,
        memory_bus_width=limits.global_memory_bus_width,
    )

ask(driver.cuInit, 0)
theirs = [describe(Device(index)) for index in range(ask(driver.cuDeviceGetCount))]
ours = [gpurt.properties(index).as_dict() for index in range(gpurt.device_count())]
print(json.dumps([theirs, ours]))
"""

NVIDIA_CURRENT_DEVICE = """
def seen_by_nvidia():
    return int(ask(driver.cuCtxGetDevice)) if int(ask(driver.cuCtxGetCurrent)) else None

with gpurt.device(1):
    assert seen_by_nvidia() == 1
    assert int(ask(driver.cuCtxGetCurrent)) == int(ask(driver.cuDevicePrimaryCtxRetain, 1))
    ask(driver.cuMemAlloc, 1 << 20)
    assert list(gpurt.memory_info()) == ask(driver.cuMemGetInfo)
assert seen_by_nvidia() is None

ask(driver.cuCtxSetCurrent, ask(driver.cuDevicePrimaryCtxRetain, 1))
assert gpurt.current_device() == 1
gpurt.set_device(0)
assert seen_by_nvidia() == 0

foreign = ask(driver.cuCtxCreate, None, 0, 1)
with gpurt.device(0):
    gpurt.synchronize()
assert int(ask(driver.cuCtxGetCurrent)) == int(foreign)

from tests.support import standins
print(json.dumps(standins.Driver("cuda").violations()))
"""

INTEL = """
import ctypes, json, uuid, gpurt
from unittest import mock

# pyzes opens the loader at one fixed path.
with mock.patch("ctypes.CDLL", return_value=ctypes.CDLL(gpurt.xpu.library_path())):
    import pyzes

def listed(call, kind, *leading):
    count = ctypes.c_uint32()
    assert call(*leading, ctypes.byref(count), None) == 0
    items = (kind * count.value)()
    assert call(*leading, ctypes.byref(count), items) == 0
    return list(items)

def filled(call, handle, kind, stype):
    struct = kind(stype)
    assert call(handle, ctypes.byref(struct)) == 0
    return struct

def describe(device):
    core = filled(
        pyzes.zesDeviceGetProperties, device, pyzes.zes_device_properties_t,
        pyzes.ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES,
    ).core
    (module,) = listed(pyzes.zesDeviceEnumMemoryModules, pyzes.zes_mem_handle_t, device)
    memory = filled(
        pyzes.zesMemoryGetProperties, module, pyzes.zes_mem_properties_t,
        pyzes.ZES_STRUCTURE_TYPE_MEM_PROPERTIES,
    )
    state = filled(pyzes.zesMemoryGetState, module, pyzes.zes_mem_state_t, pyzes.ZES_STRUCTURE_TYPE_MEM_STATE)
    return dict(
        name=core.name.decode(),
        uuid=str(uuid.UUID(bytes=bytes(core.uuid))),
        total_memory=memory.physicalSize,
        free=state.free,
    )

ours = [
    dict(gpurt.properties(index).as_dict(), free=gpurt.memory_info(index).free)
    for index in range(gpurt.device_count())
]
assert pyzes.zesInit(0) == 0
theirs = [
    describe(device)
    for driver in listed(pyzes.zesDriverGet, pyzes.zes_driver_handle_t)
    for device in listed(pyzes.zesDeviceGet, pyzes.zes_device_handle_t, driver)
]
print(json.dumps([theirs, ours]))
"""


def run(code, variant, *modules):
    for module in modules:
        if not (importlib.util.find_spec(module.partition(".")[0]) and importlib.util.find_spec(module)):
            components.skip_or_fail(f"the second opinion needs: pip install {module.replace('.', '-')}")
    return json.loads(child.run(code, standins.setup(variant, devices=2).env))


def assert_agree(theirs, ours):
    assert len(theirs) == 2
    assert theirs[0] != theirs[1]
    assert [{field: device[field] for field in theirs[0]} for device in ours] == theirs


def test_nvidias_bindings_read_the_same_properties():
    theirs, ours = run(NVIDIA + NVIDIA_PROPERTIES, "cuda", "cuda.bindings", "cuda.core")
    assert_agree(theirs, ours)
    assert ours[0].keys() - theirs[0].keys() == {"platform", "index", "arch_features", "dtypes"}


def test_nvidias_bindings_share_the_current_device():
    assert run(NVIDIA + NVIDIA_CURRENT_DEVICE, "cuda", "cuda.bindings") == []


def test_intels_binding_reads_the_same_devices():
    """pyzes covers only Sysman, which is where gpurt has free memory from on an older driver."""
    views = run(INTEL, "xpu-old", "pyzes")
    in_one_order = (sorted(view, key=lambda device: device["uuid"]) for view in views)
    assert_agree(*in_one_order)
