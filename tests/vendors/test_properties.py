import pickle

import pytest

import gpurt
from tests.support import child, standins

FIGURES = (
    *("compute_capability", "pci_bus_id", "integrated", "total_memory", "multiprocessor_count", "warp_size"),
    *("max_threads_per_block", "max_block_dim", "max_grid_dim", "shared_memory_per_block"),
    *("shared_memory_per_block_optin", "l2_cache_size", "clock_rate_khz", "memory_clock_rate_khz"),
)
NOT_ON_LEVEL_ZERO = (
    "shared_memory_per_multiprocessor",
    "registers_per_block",
    "registers_per_multiprocessor",
    "memory_bus_width",
)


def test_every_figure_is_the_drivers_own(stand_in):
    gpu, driver = stand_in
    for index, card in enumerate(driver.gpus):
        found = gpu.properties(index).as_dict()
        expected = {field: getattr(card, field) for field in FIGURES}
        expected |= {
            field: None if gpu.name == "xpu" else getattr(card, field) for field in NOT_ON_LEVEL_ZERO
        }
        arch, *features = card.arch.split(":")
        expected |= {
            "name": card.name.decode(),
            "uuid": card.uuid_text,
            "arch": arch,
            "arch_features": (*features,),
        }
        assert {field: found[field] for field in expected} == expected
        free, total = gpu.memory_info(index)
        assert total == card.total_memory and 1 << 32 < free <= total


def test_free_memory_is_never_cached(stand_in):
    gpu, _ = stand_in
    before = gpu.memory_info(1).free
    with gpu.malloc(5 << 30, 1):
        assert gpu.memory_info(1).free == before - (5 << 30)
    assert gpu.memory_info(1).free == before


def test_api_version_is_in_each_vendors_encoding():
    for variant, number, version in (
        ("cuda", 13020, [13, 2]),
        ("musa", 10504, [1, 5, 4]),
        ("hip6", 60342134, [6, 3, 42134]),
        ("xpu", 12, [1, 12]),
    ):
        assert child.evaluate("gpurt.api_version()", standins.setup(variant, version=number).env) == version


def test_raw_attributes(stand_in):
    gpu, driver = stand_in
    if gpu.name == "xpu":
        with pytest.raises(gpurt.NotSupportedError, match="properties"):
            gpu.attribute(1)
        return
    assert gpu.attribute(63 if gpu.name == "hip" else 16, 2) == driver.gpus[2].multiprocessor_count
    with pytest.raises(ValueError, match="attribute"):
        gpu.attribute((1 << 32) + 16)
    with pytest.raises(gpurt.DriverError) as caught:
        gpu.attribute(987654)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.platform, error.code, str(error)) == (gpu.name, 1, str(caught.value))
    assert error.call.endswith("DeviceGetAttribute") and "invalid" in error.name.lower()


@pytest.mark.parametrize("platform", standins.PLATFORMS)
def test_odd_bytes_from_the_driver_stay_whole_and_printable(platform):
    card = standins.gpu(platform, name=b"\xf8Card\x1b[31m", uuid=bytes(range(1, 8)) + b"\0" + bytes(range(8)))
    found = child.evaluate("gpurt.properties().as_dict()", standins.setup(platform, [card]).env)
    assert found["name"] == "\N{REPLACEMENT CHARACTER}Card\\x1b[31m"
    assert found["uuid"] == "01020304-0506-0700-0001-020304050607"


def test_an_amd_card_with_no_uuid_or_name():
    card = standins.gpu("hip", name=b"", uuid=b"XX".ljust(16, b"\0"), arch="gfx1100")
    found = child.evaluate("gpurt.properties().as_dict()", standins.setup("hip", [card]).env)
    assert (found["name"], found["uuid"], found["arch_features"]) == ("AMD GPU gfx1100", None, [])


@pytest.mark.parametrize("platform", standins.PLATFORMS)
def test_listing_creates_no_context_and_free_memory_can_fail_alone(platform):
    code = 0x70000003 if platform == "xpu" else 2
    cards = [standins.gpu(platform), standins.gpu(platform, 1, context_error=code)]
    setup = f"""
from tests.support.standins import Driver
names = [gpurt.properties(index).name for index in range(gpurt.device_count())]
assert len(names) == 2 and gpurt.current_device() == 0 and Driver({platform!r}).contexts() == []
"""
    answer = child.evaluate("gpurt.memory_info(1)", standins.setup(platform, cards).env, setup)
    assert answer.startswith("OutOfMemoryError")


@pytest.mark.parametrize("variant", ["cuda", "hip7", "xpu-old"])
def test_an_integrated_gpu_has_a_total_and_never_a_false_zero(variant):
    card = standins.gpu(variant.rstrip("7").removesuffix("-old"), integrated=True)
    integrated, (free, total) = child.evaluate(
        "gpurt.properties().integrated, gpurt.memory_info()", standins.setup(variant, [card]).env
    )
    assert integrated is True and total == card.total_memory
    assert free is None if variant == "xpu-old" else free > 0


def test_an_old_driver_loses_only_what_it_lacks():
    machine = standins.setup("cuda", hide=["cuDeviceGetUuid_v2", "cuMemGetInfo_v2", "cuProfilerStart"])
    setup = f"""
with gpurt.device(1):
    gpurt.synchronize()
assert gpurt.properties(1).uuid == {machine.gpus[1].uuid_text!r} and gpurt.profiler_start() is False
"""
    answer = child.evaluate("gpurt.memory_info()", machine.env, setup)
    assert answer.startswith("NotSupportedError") and "cuMemGetInfo_v2" in answer


@pytest.mark.parametrize("platform", standins.PLATFORMS)
def test_peer_access_is_the_drivers_answer_and_copies_work_without_it(platform):
    setup = """
source, target, data = gpurt.malloc(4, 0), gpurt.malloc(4, 1), bytearray(4)
gpurt.copy(source, b"data", non_blocking=True)
gpurt.copy(target, source, non_blocking=True)
gpurt.copy(data, target)
"""
    for allowed in (True, False):
        env = standins.setup(platform, peer_access=allowed).env
        assert child.evaluate("gpurt.can_access_peer(0, 1), data.decode()", env, setup) == [allowed, "data"]


@pytest.mark.parametrize("platform", standins.PLATFORMS)
def test_a_machine_with_256_devices(platform):
    setup = """
seen = []
for index in range(gpurt.device_count()):
    with gpurt.device(index):
        seen.append((gpurt.current_device(), gpurt.properties().multiprocessor_count))
"""
    machine = standins.setup(platform, 256)
    expected = [[index, card.multiprocessor_count] for index, card in enumerate(machine.gpus)]
    assert child.evaluate("seen", machine.env, setup) == expected
