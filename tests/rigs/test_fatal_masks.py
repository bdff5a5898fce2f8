"""Masks on which a vendor's real driver ends the process."""

import os
import sys

import pytest

import gpurt
from tests.rigs import amd, intel

pytestmark = pytest.mark.slow

RIGS = {"xpu": (intel.rig, "ZE_AFFINITY_MASK"), "hip": (amd.rig, "ROCR_VISIBLE_DEVICES")}
FATAL = {
    "xpu": ["none", ",1", "0,,1", "0,abc", "0.x", "0.0.0.0", "0," + "9" * 25],
    "hip": ["1,,2", ",1", " "],
}


def message_of(call, *arguments):
    with pytest.raises(gpurt.DriverError) as caught:
        call(*arguments)
    return str(caught.value)


def try_each_and_then_correct_it(platform, variable, masks):
    gpu, messages = gpurt.platform(platform), []
    for os.environ[variable] in masks:
        messages.append(message_of(gpu.device_count))
        assert not gpu.available() and not gpu.is_initialized()
    os.environ[variable] = "1"
    return messages, gpu.device_count()


@pytest.mark.parametrize("platform", RIGS)
def test_a_mask_that_would_end_the_process_is_named_and_can_be_corrected(platform):
    rig, variable = RIGS[platform]
    messages, count = rig().call(try_each_and_then_correct_it, platform, variable, FATAL[platform])
    for mask, message in zip(FATAL[platform], messages, strict=True):
        assert message.startswith(f"{variable}={mask!r} crashes")
    assert count == 1


def ask_in_every_way(platform):
    calls = (gpurt.device_count, gpurt.resolve, gpurt.Stream, gpurt.platform(platform).api_version)
    errors = [finding for finding in gpurt.probe().findings if finding.severity == "error"]
    return [*map(message_of, calls)], [(finding.code, finding.cause, finding.remedy) for finding in errors]


@pytest.mark.parametrize(("platform", "mask"), [("xpu", "none"), ("hip", "1,,2")])
def test_every_way_in_survives_such_a_mask_and_the_doctor_blames_it(platform, mask):
    rig, variable = RIGS[platform]
    messages, [(code, cause, remedy)] = rig().call(ask_in_every_way, platform, env={variable: mask})
    assert all(f"{variable}={mask!r} crashes" in text for text in (*messages, cause))
    assert (code, remedy[:8]) == ("mask-crashes-driver", "Unset it")


def count_devices_and_children(platform):
    children = []
    sys.addaudithook(lambda event, details: event == "subprocess.Popen" and children.append(details))
    return gpurt.platform(platform).device_count(), len(children)


@pytest.mark.parametrize(
    ("platform", "mask", "devices", "children"),
    [("xpu", "0,1.0", 2, 0), ("xpu", "1x", 1, 1), ("hip", "1, 0", 2, 0), ("hip", "1,", 1, 1)],
)
def test_a_plain_mask_costs_no_child_and_an_odd_one_that_works_is_obeyed(platform, mask, devices, children):
    rig, variable = RIGS[platform]
    assert rig().call(count_devices_and_children, platform, env={variable: mask}) == [devices, children]
