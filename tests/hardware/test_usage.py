import os

import pytest

import gpurt
from tests.support.standins import MIB

SLACK = 256 * MIB  # other programs may be at work


def test_a_device_and_the_snapshot_agree_on_what_it_is(gpu):
    cards = {usage.pci_bus_id and usage.pci_bus_id[:-1] for usage in gpurt.snapshot()}
    if not cards:
        pytest.skip("the OS shows no GPU")
    for index in range(gpu.device_count()):
        usage, device = gpu.usage(index), gpu.properties(index)
        assert usage.status in ("ok", "asleep") and usage.uuid in (None, device.uuid)
        assert usage.pci_bus_id is None or usage.pci_bus_id[:-1] == device.pci_bus_id[:-1] in cards


def test_an_allocation_shows_in_the_usage(gpu):
    gpu.malloc(1).free()
    before = gpu.usage()
    if before.used_memory is None or gpu.properties().integrated:
        pytest.skip("the monitor does not tell this GPU's own memory")
    buffer = gpu.malloc(2 * SLACK)
    assert gpu.usage().used_memory - before.used_memory == pytest.approx(buffer.nbytes, abs=SLACK)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pynvml_reads_the_same(gpu):
    if gpu.name != "cuda" or gpu.usage().utilization is None:
        pytest.skip("NVML does not watch this device as a whole")
    pynvml = pytest.importorskip("pynvml", reason="pip install nvidia-ml-py")
    buffer = gpu.malloc(MIB)
    pynvml.nvmlInit()
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{gpu.properties().uuid}")
        ours = gpu.usage()
        assert ours.name == pynvml.nvmlDeviceGetName(handle)
        assert ours.temperature_celsius == pytest.approx(pynvml.nvmlDeviceGetTemperature(handle, 0), abs=5)
        assert ours.power_watts == pytest.approx(pynvml.nvmlDeviceGetPowerUsage(handle) / 1000, rel=0.5)
        theirs = {each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)}
        assert theirs <= {each.pid for each in ours.processes}
        assert all(each.used_memory >= buffer.nbytes for each in ours.processes if each.pid == os.getpid())
        if not gpu.properties().integrated:
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
            assert (ours.total_memory, ours.free_memory) == (
                memory.total,
                pytest.approx(memory.free, abs=SLACK),
            )
            assert ours.power_limit_watts == pynvml.nvmlDeviceGetEnforcedPowerLimit(handle) / 1000
    finally:
        pynvml.nvmlShutdown()
