import random
from types import SimpleNamespace

import pytest

import gpurt
from gpurt import DeviceSpec
from gpurt.testing import simulate
from tests.selection.machines import MASK, SIMULATED, laptop
from tests.support import child, standins
from tests.support.sysroots import Tree

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("spec", "index"),
    [
        *((name, None) for name in ("auto", " AUTO ", "gpu", "hip", "ROCm", "amd", "cuda", None)),
        *((text, 1) for text in ("1", " 1\n", "GPU:1", " hip : 1 ", "rocm:01", "cuda:1")),
        (1, 1),
        (DeviceSpec("amd", 1), 1),
        (SimpleNamespace(type="cuda", index=1), 1),
        (SimpleNamespace(type="cuda", index=None), None),
    ],
)
def test_specs_are_read_as_people_type_them(spec, index):
    with simulate("mi300x:2"):
        assert gpurt.resolve(spec) == DeviceSpec("hip", index)


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "tpu",
        "mps:0",
        "cuda:",
        ":1",
        "cuda:-1",
        "cuda:1:2",
        "cuda1",
        "0,1",
        "auto:1",
        "٣",
        True,
        1.0,
        b"1",
    ],
)
def test_a_bad_spec_says_what_was_asked_what_exists_and_what_is_accepted(spec):
    with simulate("h100:2"), pytest.raises(gpurt.InvalidDeviceError) as caught:
        gpurt.resolve(spec)
    for part in (repr(spec), "cuda:0 to cuda:1", "auto", "cpu", "gpu", "level_zero"):
        assert part in str(caught.value)


def test_a_spec_cannot_drive_the_terminal():
    with pytest.raises(gpurt.InvalidDeviceError) as caught:
        gpurt.resolve("x\x1b[2J{0}%s")
    assert r"'x\x1b[2J{0}%s'" in str(caught.value)


@pytest.mark.parametrize(
    ("platform", "torch_device", "backend"),
    [
        ("cuda", "cuda:1", "nccl"),
        ("hip", "cuda:1", "nccl"),
        ("musa", "musa:1", "mccl"),
        ("xpu", "xpu:1", "xccl"),
    ],
)
def test_code_written_for_cuda_keeps_its_strings(platform, torch_device, backend):
    with simulate(f"{SIMULATED[platform]}:2"):
        device = gpurt.resolve("cuda:1", portable=True)
        assert (device, device.torch_device) == (DeviceSpec(platform, 1), torch_device)
        assert gpurt.collective_backend("nccl", device) == backend
        assert gpurt.collective_backend(" NCCL ") == gpurt.collective_backend(None, "gpu:1") == backend
        assert gpurt.collective_backend("nccl", "cpu") == gpurt.collective_backend("gloo", device) == "gloo"
        assert gpurt.collective_backend("UCC") == "UCC"


@pytest.mark.parametrize("platform", SIMULATED)
def test_a_spec_survives_being_printed(platform):
    seeded = random.Random(platform)
    for _ in range(10):
        count = seeded.randint(1, 64)
        with simulate(f"{SIMULATED[platform]}:{count}"):
            for spec in (
                DeviceSpec(platform, seeded.randrange(count)),
                DeviceSpec(platform),
                DeviceSpec("cpu"),
            ):
                assert gpurt.resolve(str(spec)) == gpurt.resolve(str(spec), portable=True) == spec


@pytest.mark.parametrize("spec", ["cuda:1", "nvidia:1", DeviceSpec("cuda", 1), "musa"])
def test_an_absent_platform_is_never_replaced(spec):
    with simulate("b580:2"):
        with pytest.raises(gpurt.NotAvailableError, match="xpu:0 to xpu:1") as caught:
            gpurt.resolve(spec, portable=spec != "cuda:1")
        assert ("portable=True" in str(caught.value)) == (spec == "cuda:1")


def test_no_backend_is_chosen_for_a_device_that_is_absent():
    with simulate("b580"), pytest.raises(gpurt.NotAvailableError, match="NVIDIA"):
        gpurt.collective_backend("nccl", "cuda:0")


def test_a_device_in_the_backends_place_is_refused():
    with pytest.raises(TypeError, match="a device comes second"):
        gpurt.collective_backend(DeviceSpec("xpu", 0))


@pytest.mark.parametrize("platform", SIMULATED)
def test_an_index_past_the_end_names_this_vendors_mask(platform, setenv):
    setenv(**{MASK[platform]: "1,2"})
    with simulate(f"{SIMULATED[platform]}:4"), pytest.raises(gpurt.InvalidDeviceError) as caught:
        gpurt.resolve("gpu:2")
    assert str(caught.value) == (
        f"there is no device {platform}:2: this process sees 2 devices, {platform}:0 to {platform}:1, "
        f"under {MASK[platform]}='1,2'"
    )


def test_with_no_gpu_only_auto_gives_the_cpu():
    assert gpurt.resolve() == gpurt.resolve("CPU:0") == DeviceSpec("cpu")
    assert gpurt.collective_backend("nccl") == "gloo"
    for spec in ("gpu", "0", "cuda", "xpu:0"):
        with pytest.raises(gpurt.NotAvailableError, match="/nonexistent/"):
            gpurt.resolve(spec, portable=True)
    with pytest.raises(gpurt.InvalidDeviceError, match="cpu:1"):
        gpurt.resolve("cpu:1")


def test_masked_gpus_give_the_cpu(setenv):
    setenv(CUDA_VISIBLE_DEVICES="")
    with simulate("h100"):
        assert gpurt.resolve() == DeviceSpec("cpu")


def test_passing_over_a_card_for_lack_of_a_library_warns_at_the_callers_line(tmp_path, setenv):
    setenv(GPURT_SYSROOT=Tree(tmp_path).nvidia())
    for call in (gpurt.resolve, gpurt.device_for_local_rank, gpurt.collective_backend):
        with pytest.warns(RuntimeWarning, match="H100.*NVIDIA's library is missing") as caught:
            assert str(call()) in ("cpu", "gloo")
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(("missing", "warnings"), [(None, 0), ("no driver", 1)])
def test_a_level_zero_loader_with_no_driver_behind_it_warns_too(tmp_path, missing, warnings):
    env = standins.setup("xpu", 0).env | {"GPURT_SYSROOT": Tree(tmp_path).intel()}
    code = f"""
import gpurt
from unittest import mock
from gpurt._vendors.intel.driver import LevelZeroDriver
# Whatever this machine has installed.
with mock.patch.object(LevelZeroDriver, "missing_part", return_value={missing!r}):
    print(gpurt.resolve())
"""
    done = child.python("-c", code, env=env)
    assert done.stdout == "cpu\n", done.stderr
    assert done.stderr.count("<string>:7: RuntimeWarning") == warnings
    assert done.stderr.count("Intel's library is missing") == warnings


@pytest.mark.parametrize("variables", [{"GPURT_PLATFORM": "cpu"}, {"CUDA_VISIBLE_DEVICES": ""}])
def test_a_card_that_was_turned_down_draws_no_warning(tmp_path, setenv, variables):
    setenv(GPURT_SYSROOT=Tree(tmp_path).nvidia(), **variables)
    assert gpurt.resolve() == DeviceSpec("cpu")


@pytest.mark.parametrize("device_id", [0x9A49, 0x0166], ids=["known", "unknown"])
def test_built_in_graphics_draw_no_warning(tmp_path, setenv, device_id):
    setenv(GPURT_SYSROOT=Tree(tmp_path).intel(device_id))
    assert gpurt.resolve() == DeviceSpec("cpu")


def test_a_forced_platform_is_not_given_up(setenv):
    with simulate("h100"):
        setenv(GPURT_PLATFORM="xpu")
        with pytest.raises(gpurt.NotAvailableError, match="GPURT_PLATFORM asks for xpu"):
            gpurt.resolve()
        setenv(GPURT_PLATFORM="cpu")
        assert (gpurt.resolve(), gpurt.resolve("cuda:0")) == (DeviceSpec("cpu"), DeviceSpec("cuda", 0))
        setenv(GPURT_PLATFORM="tpu")
        with pytest.raises(gpurt.InvalidDeviceError, match="GPURT_PLATFORM='tpu'"):
            gpurt.resolve("cpu")


@pytest.mark.parametrize(("forced", "cuda_means"), [("", "cuda:0"), ("amd", "hip:0")])
def test_with_two_vendors_cuda_follows_the_selection_and_nvidia_does_not(forced, cuda_means):
    specs = "'cuda:0', 'nvidia:0', gpurt.DeviceSpec('cuda', 0), 'amd:1'"
    found = child.evaluate(
        f"[str(gpurt.resolve(spec)) for spec in ({specs})]", laptop() | {"GPURT_PLATFORM": forced}
    )
    assert found == [cuda_means, "cuda:0", "cuda:0", "hip:1"]


def test_a_wrong_prediction_is_not_passed_on(tmp_path):
    machine = standins.setup("cuda", 0).env | standins.setup("hip", 1).env
    machine["GPURT_SYSROOT"] = Tree(tmp_path).nvidia().amd()
    assert child.evaluate("gpurt.cuda.available(), str(gpurt.resolve())", machine) == [True, "hip"]


FAILURE = """
def failure(call):
    try:
        call()
    except gpurt.DriverError as error:
        return [error.platform, error.call, error.code, error.name]
"""


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"start_error": 803}, ["cuda", "cuInit", 803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"]),
        ({"start_crash": True}, ["cuda", "start", 999, "crashed"]),
    ],
)
def test_a_broken_driver_gives_neither_the_cpu_nor_another_vendor(tmp_path, fault, expected):
    machine = laptop() | standins.setup("cuda", 1, **fault).env | {"GPURT_SYSROOT": Tree(tmp_path).nvidia()}
    calls = "gpurt.resolve, gpurt.collective_backend, gpurt.device_for_local_rank"
    calls += ", lambda: gpurt.visibility_env([0])"
    assert child.evaluate(f"[failure(call) for call in ({calls})]", machine, FAILURE) == [expected] * 4


@pytest.mark.parametrize(
    ("platform", "code"), [("cuda", 803), ("hip", 999), ("musa", 3), ("xpu", 0x70000001)]
)
def test_a_broken_driver_raises_what_device_count_does(platform, code):
    calls = "gpurt.resolve, gpurt.device_count, gpurt.resolve"
    machine = standins.setup(platform, 1, start_error=code).env
    in_child, counting, here = child.evaluate(f"[failure(call) for call in ({calls})]", machine, FAILURE)
    assert in_child == counting == here and in_child[0] == platform


def test_with_no_interpreter_to_count_in_only_device_0_is_vouched_for(tmp_path):
    machine = standins.setup("cuda", 2).env | {"GPURT_SYSROOT": Tree(tmp_path).nvidia(count=2)}
    frozen = "import sys; sys.frozen = True; assert gpurt.resolve('gpu:0').index == 0"
    error = child.evaluate("str(gpurt.resolve('gpu:1'))", machine, frozen)
    assert error.startswith("NotSupportedError: ") and "gpurt.cuda.device_count()" in error


@pytest.mark.parametrize("platform", SIMULATED)
def test_choosing_starts_no_driver_and_asks_one_child_once(platform):
    code = f"""
        import sys, gpurt
        from tests.support.standins import Driver

        def choose():
            gpurt.resolve(), gpurt.resolve("cuda:1", portable=True), gpurt.collective_backend()
            gpurt.device_for_local_rank(rank=1), gpurt.visibility_env([1])

        driver, children = Driver({platform!r}), []
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and children.append(event))
        choose()
        driver.clear_trace()  # the loader asks for the version, to tell a link stub from a driver
        choose()
        print(len(children), driver.started(), driver.trace())

        gpurt.device_count()
        choose()
        driver.clear_trace()
        choose()
        print(len(children), driver.trace())
    """
    assert child.run(code, standins.setup(platform).env) == "1 False []\n1 []\n"
