"""The vendors' real libraries, where they see no GPU: each loads and is diagnosed, with no crash or noise."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import child, components, standins

PROGRAM = Path(__file__).with_name("first_contact.py")
MASKS = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1", "ZE_AFFINITY_MASK": "9999"}
MAY_HAVE_A_GPU = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dri", "/dev/dxg")))
LOADERS = ("level-zero-loader", "level-zero-loader-1.21", "level-zero-loader-1.9")
# Only a machine with a GPU needs the masks. Without them the driver's own answer is all that gpurt has.
HIDDEN = MASKS if MAY_HAVE_A_GPU else {}


def first_contact(platform, env, launcher=()):
    """The platform's answers, once it is shown that they never change and that nothing else is printed."""
    command = [*launcher, sys.executable, PROGRAM, platform]
    done = subprocess.run(
        command, env=child.environment(HIDDEN, env), capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    answers = json.loads(done.stdout)
    assert (answers["verified"], answers["started_early"]) == (False, False)
    assert answers["second"] == answers["first"]
    assert answers["forked"] == answers["first"]
    assert answers["first"]["available"] is False
    return answers["first"]


def assert_no_device(answers, *words):
    assert answers["device_count"] == 0
    for call in ("properties", "current_device", "synchronize"):
        assert answers[call]["error"] == "NotAvailableError"
        for word in words:
            assert str(word) in answers[call]["message"]


def status_of(call, library, env):
    """What a call gives to a bare ctypes script."""
    return int(child.run(f"import ctypes; print(ctypes.CDLL({str(library)!r}).{call})", HIDDEN | env))


@pytest.mark.parametrize(("component", "version"), [("libcuda", [13, 2]), ("libcuda-12", [12, 9])])
def test_libcuda(component, version):
    library = components.path(component) / "libcuda.so.1"
    answers = first_contact("cuda", {"GPURT_CUDA_LIBRARY": library})
    assert (answers["library_path"], answers["api_version"]) == (str(library), version)
    status = status_of("cuInit(0)", library, {})
    if status == 100:
        assert_no_device(answers, library, "cuInit", "CUDA_ERROR_NO_DEVICE")
    else:  # this machine has NVIDIA's kernel module, in a version that this library does not suit
        assert (answers["device_count"]["error"], answers["device_count"]["code"]) == ("DriverError", status)


def test_the_link_stub_is_not_taken_for_a_driver():
    stub = components.path("libcuda-stub") / "libcuda.so"
    answers = first_contact("cuda", {"GPURT_CUDA_LIBRARY": stub})
    assert answers["library_path"] is None
    assert_no_device(answers, stub, "link stub", "GPURT_CUDA_LIBRARY")


def test_the_link_stub_does_not_hide_the_driver_behind_it(tmp_path):
    """The two share a soname, so a stub that stayed loaded would answer the CUDA runtime too."""
    (tmp_path / "libcuda.so.1").symlink_to(components.path("libcuda-stub") / "libcuda.so")
    real = components.path("libcuda")
    env = {"GPURT_CUDA_LIBRARY": None, "LD_LIBRARY_PATH": f"{tmp_path}:{real}"}
    opened_by_name = "ctypes.CDLL('libcuda.so.1').cuDriverGetVersion(ctypes.byref(ctypes.c_int()))"
    path, status = child.evaluate(f"gpurt.cuda.library_path(), {opened_by_name}", env, setup="import ctypes")
    assert path in (str(real / "libcuda.so.1"), "/usr/lib/wsl/lib/libcuda.so.1")
    assert status == 0


@pytest.mark.parametrize(
    ("component", "version"),
    [("libamdhip64", [6, 3]), ("libamdhip64-6.0", [6, 0]), ("libamdhip64-5.2", [5, 2])],
)
def test_libamdhip64(component, version):
    folder = components.path(component)
    library = folder / f"libamdhip64.so.{version[0]}"
    env = {"GPURT_HIP_LIBRARY": library, "LD_LIBRARY_PATH": folder if version[0] == 5 else None}
    answers = first_contact("hip", env)
    assert (answers["library_path"], answers["api_version"][:2]) == (str(library), version)
    assert_no_device(answers, library, "hipGetDeviceCount", "hipErrorNoDevice")


def test_libamdhip64_without_its_dependencies(tmp_path):
    library = tmp_path / "libamdhip64.so.6"
    library.write_bytes((components.path("libamdhip64") / library.name).read_bytes())
    (tmp_path / "libhsa-runtime64.so.1").touch()  # outranks a copy that this machine may have
    env = {"GPURT_HIP_LIBRARY": library, "LD_LIBRARY_PATH": f"{tmp_path}:{components.path('libamdhip64')}"}
    assert_no_device(first_contact("hip", env), library, "would not load", "libhsa-runtime64.so.1")


@pytest.mark.parametrize("component", LOADERS)
def test_a_level_zero_loader_without_a_compute_runtime(component, tmp_path):
    loader = components.path(component) / "libze_loader.so.1"
    for driver in ("libze_intel_gpu.so.1", "libze_intel_gpu_legacy1.so.1"):
        (tmp_path / driver).touch()  # outranks a copy that this machine may have
    answers = first_contact("xpu", {"GPURT_XPU_LIBRARY": loader, "LD_LIBRARY_PATH": tmp_path})
    assert answers["library_path"] == str(loader)
    assert_no_device(answers, loader, "compute runtime is missing", "libze-intel-gpu1")


@pytest.mark.parametrize("component", LOADERS)
def test_a_level_zero_loader_that_is_started_with_no_driver(component, tmp_path):
    """Loader 1.21 crashes if this is tried a second time."""
    loader = components.path(component) / "libze_loader.so.1"
    env = {"GPURT_XPU_LIBRARY": loader, "ZE_ENABLE_ALT_DRIVERS": tmp_path / "absent.so"}
    assert_no_device(first_contact("xpu", env), loader, "ZE_RESULT_ERROR_UNINITIALIZED")


@pytest.mark.parametrize("component", LOADERS)
def test_intels_driver(component):
    """Loader 1.9 crashes if it is asked for its drivers after this one has declined to start."""
    loader = components.path(component) / "libze_loader.so.1"
    folder = components.path("level-zero-driver")
    launcher = (folder / "ld-linux-x86-64.so.2", "--library-path", folder)  # it needs its own release's glibc
    answers = first_contact("xpu", {"GPURT_XPU_LIBRARY": loader}, launcher)
    assert_no_device(answers, loader, *([] if MAY_HAVE_A_GPU else ["ZE_RESULT_ERROR_UNINITIALIZED"]))


def test_a_driver_that_only_the_loaders_run_path_finds(tmp_path):
    """So it is in a conda environment. The driver here is a stand-in, since a real one would see no GPU."""
    machine = standins.setup("xpu", devices=2, loader="level-zero-loader-1.21", validation=False)
    for file in (*components.path("level-zero-loader-1.21").iterdir(), machine.path):
        (tmp_path / file.name).symlink_to(file)
    env = {"GPURT_XPU_LIBRARY": tmp_path / "libze_loader.so.1", "ZE_ENABLE_ALT_DRIVERS": None}
    assert (
        child.run(
            f"import ctypes; print(ctypes.CDLL('{tmp_path}/libze_loader.so.1').zeInit(0))", machine.env | env
        )
        == "0\n"
    )
    assert child.evaluate("gpurt.xpu.device_count()", machine.env | env) >= 2


def real_libraries():
    return {
        "GPURT_CUDA_LIBRARY": components.path("libcuda-stub") / "libcuda.so",
        "GPURT_HIP_LIBRARY": components.path("libamdhip64") / "libamdhip64.so.6",
        "GPURT_XPU_LIBRARY": components.path("level-zero-loader") / "libze_loader.so.1",
    }


def test_the_top_level_names_every_vendor_and_the_mask():
    env = real_libraries() | MASKS
    count, available, message = child.evaluate(
        "gpurt.device_count(), gpurt.available(), message",
        env,
        setup="""
        try:
            gpurt.properties()
        except gpurt.NotAvailableError as error:
            message = str(error)
        """,
    )
    assert (count, available) == (0, False)
    for word in (*map(str, real_libraries().values()), "link stub", "HIP_VISIBLE_DEVICES", "musa"):
        assert word in message
