"""Arm Linux, under qemu-user."""

import json

import pytest

from tests.rigs.rig import Rig
from tests.support import standins
from tests.systems import foreign

pytestmark = pytest.mark.arm


@pytest.fixture
def arm():
    folder = foreign.arm()
    return Rig(folder / "python", {"GPURT_CUDA_LIBRARY": folder / "libcuda.so.1"})


def test_the_device_api(arm):
    assert arm.run(foreign.DEVICE_API) == foreign.DEVICE_API_PRINTS


def test_the_probe_asks_a_child_and_the_wheel_is_for_arm(arm, tree):
    env = {"GPURT_SYSROOT": tree.nvidia(0x2786, count=2)}
    report = json.loads(arm.python("-m", "gpurt", "--json", env=env).stdout)
    assert (report["cpu"], report["libc"], report["platforms"]["cuda"]["status"]) == (
        "aarch64",
        "glibc",
        "ok",
    )
    done = arm.python("-m", "gpurt", "wheel", "2.14", env=env)
    assert done.stdout.endswith("/cu130\n") and "linux aarch64" in done.stderr


def test_a_crash_stays_in_the_child(arm):
    report = json.loads(arm.python("-m", "gpurt", "--json", env={"FAKE_DRIVER": "crash"}).stdout)
    assert report["platforms"]["cuda"]["status"] == "crashed"


def test_a_library_for_x86_is_named_as_such(arm):
    done = arm.python("-m", "gpurt", "doctor", env=standins.setup("cuda").env)
    assert "another processor" in done.stdout
