"""Simulated machines as a program sees them: the catalogue, saved reports and `simulate`."""

import os
import re

import pytest

import gpurt
from gpurt._core.platforms import PLATFORMS
from gpurt._report.machine import Machine
from gpurt._report.records import Finding, Gpu, PlatformReport
from gpurt._simulation.catalogue import CATALOGUE
from gpurt.testing import simulate
from tests.support import child

NOT_READY = "cuInit failed with CUDA_ERROR_SYSTEM_NOT_READY (802) in /usr/lib/libcuda.so.1. Start the daemon."
RADEON = gpurt.Properties("hip", 0, "Radeon", "gfx1100", total_memory=2**30)


def save(path, *gpus, findings=(), encoding="utf-8", **reports):
    platforms = dict.fromkeys(PLATFORMS, PlatformReport("no-library")) | reports
    path.write_text(Machine(gpus, platforms, findings).to_json(), encoding=encoding)
    return path


def test_an_h100_has_its_published_figures():
    with simulate(" H100:8 "):
        found = gpurt.properties(7)
        assert (gpurt.platform(), gpurt.device_count(), gpurt.api_version()) == (gpurt.cuda, 8, (13, 0))
        assert gpurt.memory_info(7) == (84942979072, 84942979072)
    assert (found.arch, found.multiprocessor_count, found.shared_memory_per_block_optin) == (
        "sm_90",
        132,
        232448,
    )


@pytest.mark.parametrize("entry", CATALOGUE)
def test_every_entry_is_one_platform_and_says_that_it_is_simulated(entry):
    with simulate(entry):
        [platform] = gpurt.available_platforms()
        machine = gpurt.probe()
        assert machine.platforms[platform.name].devices == (gpurt.properties(),)
        shown = [gpurt.properties().name, gpurt.library_path(), machine.gpus[0].name, repr(machine)]
    assert all("simulated" in text for text in shown)
    assert Machine.from_json(machine.to_json())._simulated == entry


def test_a_probe_that_asks_no_driver_gets_no_drivers_answer():
    with simulate("h100:2"):
        machine = gpurt.probe(drivers=False)
    assert {(report.status, report.devices) for report in machine.platforms.values()} == {("skipped", ())}
    assert (len(machine.gpus), machine.torch_wheel("2.13").variant) == (2, "cu130")


def test_the_manual_lists_every_entry():
    manual = (child.ROOT / "docs/reference/catalogue.md").read_text(encoding="utf-8")
    section = manual.partition("## The catalogue")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| ([^|]+) \| `(\w+)` \|", section, re.MULTILINE)
    assert rows == [(name, entry.name, entry.arch) for name, entry in CATALOGUE.items()]


def test_devices_have_identities_of_their_own():
    with simulate("mi300x:64"):
        devices = [gpurt.properties(index) for index in range(64)]
    assert len({device.uuid for device in devices}) == len({device.pci_bus_id for device in devices}) == 64


def test_unknown_memory_stays_unknown_and_can_be_allocated():
    with simulate("radeon890m"), gpurt.malloc(1024):
        assert gpurt.memory_info() == (None, None)


@pytest.mark.parametrize(
    ("entry", "masks", "buses"),
    [
        ("h100:4", {"CUDA_VISIBLE_DEVICES": "3,1"}, [4, 2]),
        ("h100:4", {"CUDA_VISIBLE_DEVICES": "1,1"}, []),
        ("mi300x:8", {"ROCR_VISIBLE_DEVICES": "0,3,4,7", "HIP_VISIBLE_DEVICES": "0,1"}, [1, 4]),
        ("s4000:2", {"MUSA_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": ""}, [2]),
        ("max1550:4", {"ZE_AFFINITY_MASK": "2,0"}, [1, 3]),
    ],
)
def test_each_vendors_masks_are_obeyed(entry, masks, buses, monkeypatch):
    for variable, value in masks.items():
        monkeypatch.setenv(variable, value)
    with simulate(entry):
        assert gpurt.available() == bool(buses)
        devices = [gpurt.properties(index) for index in range(gpurt.device_count())]
        machine = gpurt.probe()
    assert [(device.index, int(device.pci_bus_id[5:7])) for device in devices] == list(enumerate(buses))
    assert [device for report in machine.platforms.values() for device in report.devices] == devices
    assert len(machine.gpus) == int(entry[-1])


def test_a_mask_may_name_a_uuid_and_is_read_once(monkeypatch):
    with simulate("h100:4"):
        uuid = gpurt.properties(2).uuid
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"GPU-{uuid[:8]}")
        assert gpurt.device_count() == 4
    with simulate("h100:4"):
        assert (gpurt.device_count(), gpurt.properties(0).uuid) == (1, uuid)


def test_simulations_nest_and_each_gives_back_what_it_found():
    with simulate("h100:2"):
        gpurt.set_device(1)
        with pytest.raises(KeyError), simulate("mi300x"):
            assert (gpurt.platform(), gpurt.current_device(), gpurt.cuda.available()) == (gpurt.hip, 0, False)
            raise KeyError
        assert (gpurt.platform(), gpurt.current_device()) == (gpurt.cuda, 1)
        assert os.environ["GPURT_SIMULATE"] == "h100:2"
    assert ("GPURT_SIMULATE" in os.environ, gpurt.available()) == (False, False)


def test_a_report_reaches_a_child_in_another_folder_which_needs_no_pytest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "box.json", hip=PlatformReport("ok", devices=(RADEON,)), encoding="utf-16")
    code = "import sys, gpurt.testing; print(gpurt.properties().name, 'pytest' in sys.modules)"
    with simulate("box.json"):
        printed = child.run(code, {"GPURT_SIMULATE": os.environ["GPURT_SIMULATE"]}, cwd="/")
        assert gpurt.library_path() == "<simulated box.json>"
    assert printed == "Radeon (simulated) False\n"


def test_a_simulated_machines_report_simulates_the_same_devices(tmp_path):
    with simulate("a100:2"):
        before = gpurt.properties(1)
        (tmp_path / "h100").write_text(gpurt.probe().to_json())
    with simulate(tmp_path / "h100"):
        assert gpurt.properties(1) == before


def test_a_broken_driver_fails_as_it_did_beside_a_healthy_one(tmp_path):
    finding = Finding("error", "driver-error", "It failed.", "Start the daemon.")
    broken = PlatformReport("error", "/usr/lib/libcuda.so.1", (12, 4), detail=NOT_READY)
    healthy = PlatformReport("ok", devices=(RADEON,))
    with simulate(save(tmp_path / "box.json", cuda=broken, hip=healthy, findings=[finding])):
        assert (gpurt.cuda.available(), gpurt.hip.device_count(), gpurt.xpu.device_count()) == (False, 1, 0)
        with pytest.raises(gpurt.DriverError, match=r"simulated.*Start the daemon") as caught:
            gpurt.device_count()
        assert (gpurt.cuda.api_version(), gpurt.probe().findings) == ((12, 4), (finding,))
    error = caught.value
    assert (error.call, error.code, error.name) == ("cuInit", 802, "CUDA_ERROR_SYSTEM_NOT_READY")


@pytest.mark.parametrize(
    ("status", "detail", "words", "code"),
    [
        ("timeout", None, "hung", 999),
        ("crashed", "SIGSEGV", "crashed while starting: SIGSEGV", 999),
        ("skipped", None, "was not asked", 999),
        ("error", "zeInit failed with an unknown error (0x70010000) in x.", "failed to start", 0x70010000),
    ],
)
def test_every_way_of_failing_is_an_error_and_never_no_gpu(status, detail, words, code, tmp_path):
    with simulate(save(tmp_path / "box.json", Gpu("intel"), xpu=PlatformReport(status, detail=detail))):
        assert (gpurt.xpu.available(), gpurt.probe().platforms["xpu"].status) == (False, status)
        with pytest.raises(gpurt.DriverError, match=words) as caught:
            gpurt.xpu.device_count()
    assert caught.value.code == code


def test_a_library_with_no_device_gives_the_recorded_reason(tmp_path):
    with simulate(save(tmp_path / "box.json", hip=PlatformReport("no-device", detail="no /dev/kfd"))):
        assert gpurt.hip.device_count() == 0
        with pytest.raises(gpurt.NotAvailableError, match="no /dev/kfd"):
            gpurt.hip.properties()


@pytest.mark.parametrize(
    "name",
    ["h1000", "", ".", "h100:", "h100:0", "h100:65", "h100:-1", "h100:2:2", "h100:²", "orin:2", "\x1b[2J\0"],
)
def test_a_bad_name_lists_the_known_ones_and_changes_nothing(name):
    with pytest.raises(gpurt.Error, match=r"cannot simulate.*h100.*mi300x") as caught, simulate(name):
        pytest.fail("the block ran")
    assert isinstance(caught.value, ValueError) and str(caught.value).isprintable()
    assert "GPURT_SIMULATE" not in os.environ


@pytest.mark.parametrize("call", ["available", "device_count", "probe"])
def test_a_bad_variable_raises_and_is_never_the_real_machine(call, monkeypatch):
    monkeypatch.setenv("GPURT_SIMULATE", "h1000")
    with pytest.raises(gpurt.Error, match=r"'h1000' \(GPURT_SIMULATE\).*rtx4090"):
        getattr(gpurt, call)()


@pytest.mark.parametrize(
    ("content", "size", "cause"),
    [(b"{", 1, "bad JSON"), (b'{"format": 2}', 13, "upgrade"), (b"", 2**33, "16 MiB")],
)
def test_a_bad_report_is_refused_with_its_cause(content, size, cause, tmp_path):
    path = tmp_path / "box.json"
    path.write_bytes(content)
    os.truncate(path, size)
    with pytest.raises(gpurt.Error, match=cause) as caught, simulate(path):
        pytest.fail("the block ran")
    assert "mi300x" not in str(caught.value)  # the catalogue is no remedy for it


def test_what_cannot_be_simulated_says_so():
    with simulate("h100"):
        with pytest.raises(gpurt.NotSupportedError, match="runs no kernels"):
            gpurt.load_module(b".version 8.0\n.target sm_90\n")
        with pytest.raises(gpurt.NotSupportedError, match="simulated"):
            gpurt.attribute(1)
        assert gpurt.profiler_start() is False


def test_the_fixture_gives_an_h100_and_can_change_it(simulated_gpu):
    assert gpurt.properties().arch == "sm_90"
    simulated_gpu("b580:2")
    assert (gpurt.platform(), gpurt.device_count()) == (gpurt.xpu, 2)


@pytest.mark.parametrize("simulated_gpu", ["mi300x:8"], indirect=True)
def test_the_fixture_takes_a_parameter(simulated_gpu):
    assert (gpurt.properties().arch, gpurt.device_count()) == ("gfx942", 8)
