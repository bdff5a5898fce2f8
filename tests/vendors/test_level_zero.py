import pytest

from tests.support import child, standins

LOADERS = ("level-zero-loader", "level-zero-loader-1.21", "level-zero-loader-1.9")
NAMES = "[gpurt.properties(index).name for index in range(gpurt.device_count())]"
COUNT_NPUS = """
import ctypes, os
loader = ctypes.CDLL(os.environ["STANDIN_XPU_LOADER"])

def npus():
    count, handles, found = ctypes.c_uint32(8), (ctypes.c_void_p * 8)(), 0
    if hasattr(loader, "zeInitDrivers"):
        assert loader.zeInitDrivers(ctypes.byref(count), handles, (ctypes.c_uint64 * 3)(0x20021, 0, 2)) == 0
    else:
        assert loader.zeInit(2) == 0 and loader.zeDriverGet(ctypes.byref(count), handles) == 0
    for driver in handles[: count.value]:
        number, devices = ctypes.c_uint32(8), (ctypes.c_void_p * 8)()
        loader.zeDeviceGet(ctypes.c_void_p(driver), ctypes.byref(number), devices)
        for device in devices[: number.value]:
            properties = (ctypes.c_uint32 * 92)(3)
            loader.zeDeviceGetProperties(ctypes.c_void_p(device), properties)
            found += properties[4] == 5
    return found
"""


@pytest.mark.slow
def test_the_whole_suite_passes_on_an_old_driver():
    suites = [child.ROOT / "tests" / suite for suite in ("contract", "runtime", "vendors")]
    done = child.python(
        "-m",
        "pytest",
        *suites,
        "-q",
        "--stand-in=xpu-old",
        "-k",
        "xpu-old and not an_integrated_gpu_has_a_total",
        timeout=300,
    )
    assert done.returncode == 0, done.stdout[-4000:]
    assert " skipped" in done.stdout, "its graph tests must have been refused"


@pytest.mark.parametrize("loader", LOADERS)
def test_the_gpu_is_counted_and_the_npu_is_left_for_others(loader):
    env = standins.setup("xpu", 1, loader=loader, npu=True, validation=False).env
    assert child.evaluate(f"{NAMES}, npus()", env, COUNT_NPUS) == [["Intel Stand-in 0"], 1]


def test_the_gpu_is_found_after_someone_asked_for_npus_alone():
    setup = COUNT_NPUS + "assert loader.zeInit(2) == 0"
    assert child.evaluate(NAMES, standins.setup("xpu", 1, npu=True).env, setup) == ["Intel Stand-in 0"]


def test_the_oldest_loader_describes_devices_and_names_what_streams_need():
    env = standins.setup("xpu-old", loader=LOADERS[-1]).env
    setup = "assert gpurt.properties(1).arch == 'pvc' and gpurt.malloc(4).ptr"
    reason = child.evaluate("gpurt.Stream()", env, setup)
    assert reason.startswith("NotSupportedError") and "zeCommandListHostSynchronize" in reason


@pytest.mark.parametrize("loader", LOADERS[:-1])
@pytest.mark.parametrize("variant", ["xpu", "xpu-old"])
def test_each_loader_works_over_each_driver(loader, variant):
    machine = standins.setup(variant, loader=loader, validation=False)
    setup = """
import warnings
from tests.support.standins import Driver
warnings.simplefilter("ignore")
buffer, data = gpurt.malloc(4, 1), bytearray(4)
gpurt.copy(buffer, b"data", non_blocking=True)
gpurt.copy(data, buffer, non_blocking=True)
gpurt.synchronize(1)
"""
    expression = (
        "gpurt.properties(1).arch, gpurt.memory_info(1).total, data.decode(), Driver('xpu').violations()"
    )
    assert child.evaluate(expression, machine.env, setup) == ["pvc", machine.gpus[1].total_memory, "data", []]


def test_pytorchs_devices_come_first_and_families_do_not_mix():
    cards = [
        standins.gpu("xpu", 0, arch="mtl", integrated=True),
        standins.gpu("xpu", 1, arch="bmg"),
        standins.gpu("xpu", 2, arch="dg2"),
        standins.gpu("xpu", 3, arch="bmg"),
    ]
    env = standins.setup("xpu", cards).env | {"ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"}
    setup = """
from tests.support.standins import Driver
first, last, data = gpurt.malloc(4, 0), gpurt.malloc(4, 3), bytearray(4)
gpurt.copy(first, b"data", non_blocking=True)
gpurt.copy(last, first, non_blocking=True)
gpurt.copy(data, last)
assert data == b"data" and not gpurt.can_access_peer(0, 3) and Driver("xpu").violations() == []
"""
    found = child.evaluate("[gpurt.properties(index).arch for index in range(4)]", env, setup)
    assert found == ["bmg", "bmg", "dg2", "mtl"]


def test_an_unknown_architecture_shows_its_numbers():
    env = standins.setup("xpu", [standins.gpu("xpu", arch="41.2")]).env
    arch, capability = child.evaluate("gpurt.properties().arch, gpurt.compute_capability()", env)
    assert arch.startswith("41.2.") and capability == [41, 2]


@pytest.mark.parametrize("set_from_c", [False, True], ids=["zesInit", "ZES_ENABLE_SYSMAN"])
def test_sysman_gives_each_tiles_own_free_memory(set_from_c):
    cards = [standins.gpu("xpu", number, tiles=2) for number in range(2)]
    env = standins.setup("xpu-old", cards, npu=True).env | {"ZE_AFFINITY_MASK": "2,3"}
    setup = "import ctypes; ctypes.CDLL(None).setenv(b'ZES_ENABLE_SYSMAN', b'1', 1)\n" * set_from_c
    setup += """
before = [gpurt.memory_info(index).free for index in range(gpurt.device_count())]
buffer = gpurt.malloc(1 << 30, 1)
"""
    expression = "[free - gpurt.memory_info(index).free for index, free in enumerate(before)]"
    assert child.evaluate(expression, env, setup) == [0, 1 << 30]


def test_an_old_driver_waits_for_what_it_can_and_warns_once():
    setup = """
import sys, types, warnings
waited = []
sys.modules["torch.xpu"] = types.SimpleNamespace(
    is_initialized=lambda: True, device_count=lambda: 2, synchronize=waited.append
)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    gpurt.synchronize(1)
    gpurt.synchronize(0)
"""
    expression = "waited, [(each.filename, 'not covered' in str(each.message)) for each in caught]"
    assert child.evaluate(expression, standins.setup("xpu-old").env, setup) == [[1, 0], [["<string>", True]]]


def test_an_old_driver_names_what_graphs_need():
    reason = child.evaluate("gpurt.capture().__enter__()", standins.setup("xpu-old").env)
    assert reason.startswith("NotSupportedError") and "ZE_extension_record_replay_graph" in reason


@pytest.mark.parametrize("stand_in", ["xpu"], indirect=True)
def test_elapsed_time_survives_the_counters_wrap(stand_in):
    gpu, driver = stand_in
    start, end = gpu.Event(enable_timing=True), gpu.Event(enable_timing=True)
    for _ in range(2):  # the counter wraps after 224 s, so within one of these
        start.record()
        start.synchronize()
        driver.advance_clock(150)
        end.record()
        assert start.elapsed_time(end) == pytest.approx(150_000, abs=1)
