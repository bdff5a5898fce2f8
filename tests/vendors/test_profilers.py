import pytest

from tests.support import child, standins

PROGRAM = """
from tests.support.standins import Profiler
with gpurt.profiler() as hooked, gpurt.profiler():
    try:
        with gpurt.profiler_range("step %n \\N{SNOWMAN}"):
            raise KeyError
    except KeyError:
        pass
"""
NAME = "step %n \N{SNOWMAN}"


def calls_to(tool, platform):
    path = standins.build(tool)
    found_by = {"INTEL_LIBITTNOTIFY64": path} if tool == "itt" else {"LD_LIBRARY_PATH": path.parent}
    hooked, calls = child.evaluate(
        f"hooked, Profiler({str(path)!r}).calls()", standins.setup(platform).env | found_by, PROGRAM
    )
    return hooked, [tuple(call) for call in calls]


@pytest.mark.parametrize("tool", ["nvtx", "nvtx-old"])
def test_nvtx_gets_named_ranges(tool):
    assert calls_to(tool, "cuda") == (True, [("nvtxRangePushA", NAME), ("nvtxRangePop", "")])


def test_roctx_gets_the_capture_range_and_named_ranges():
    ranges = [("roctxRangePushA", NAME), ("roctxRangePop", "")]
    assert calls_to("roctx", "hip") == (
        True,
        [("roctxProfilerResume", "0")] * 2 + ranges + [("roctxProfilerPause", "0")],
    )
    assert calls_to("roctx-old", "hip") == (False, ranges)


def test_an_itt_collector_gets_both():
    hooked, calls = calls_to("itt", "xpu")
    acted = [call for call in calls if "create" not in call[0]]
    assert hooked and [name for name, _ in acted] == [
        *("__itt_resume", "__itt_resume", "__itt_task_begin", "__itt_task_end", "__itt_pause")
    ]
    assert NAME in acted[2][1]


@pytest.mark.parametrize("stand_in", ["cuda", "musa"], indirect=True)
def test_the_capture_range_stops_on_the_device_where_it_started(stand_in):
    gpu, driver = stand_in
    driver.clear_trace()
    with pytest.raises(KeyError), gpu.profiler() as hooked:
        gpu.set_device(1)
        raise KeyError
    assert hooked and gpu.current_device() == 1
    assert [call[2:] for call in driver.trace() if "Profiler" in call] == ["ProfilerStart", "ProfilerStop"]


@pytest.mark.parametrize("stand_in", ["musa"], indirect=True)
@pytest.mark.parametrize("code", [34, 801])
def test_a_placeholder_is_no_hook(stand_in, code):
    gpu, driver = stand_in
    driver.fail(code, "muProfilerStart")
    assert gpu.profiler_start() is False


@pytest.mark.parametrize("machine", ["no GPU", "a broken driver", "a GPU"])
def test_a_named_range_starts_no_driver_and_never_raises(machine):
    nvtx = standins.build("nvtx")
    env = {"LD_LIBRARY_PATH": nvtx.parent}
    if machine != "no GPU":
        env |= standins.setup("cuda", start_error=803 * (machine != "a GPU")).env
    setup = """
from tests.support.standins import Driver, Profiler
with gpurt.profiler_range("top"), gpurt.cuda.profiler_range("own"), gpurt.hip.profiler_range("other"):
    pass
"""
    started = "False" if machine == "no GPU" else "Driver('cuda').started()"
    started, calls = child.evaluate(f"{started}, Profiler({str(nvtx)!r}).calls()", env, setup)
    assert not started and [text for _, text in calls] == ["top", "own", "", ""]


def test_a_named_range_works_in_a_child_forked_after_the_start():
    setup = """
import os
gpurt.set_device(0)
with gpurt.profiler_range("across the fork"):
    if not (pid := os.fork()):
        with gpurt.profiler_range("in the child"):
            os._exit(7)
"""
    assert child.evaluate("os.waitstatus_to_exitcode(os.wait()[1])", standins.setup("cuda").env, setup) == 7
