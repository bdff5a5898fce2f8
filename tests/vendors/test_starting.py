"""Starting drivers, selecting among them, masks and fork."""

import pytest

from tests.support import child, standins


@pytest.mark.parametrize(
    ("code", "name", "hint"),
    [
        (802, "SYSTEM_NOT_READY", "nvidia-fabricmanager"),
        (803, "SYSTEM_DRIVER_MISMATCH", "compat"),
        (804, "COMPAT_NOT_SUPPORTED_ON_DEVICE", "cuda-compat"),
        (999, "UNKNOWN", "nvidia_uvm"),
    ],
)
def test_a_broken_driver_is_selected_and_raises_with_a_hint(code, name, hint):
    broken = standins.setup("cuda", start_error=code)
    setup = """
from tests.support.standins import Driver
assert gpurt.available(verify=True) is False and gpurt.platform() is gpurt.cuda
for _ in range(2):
    try:
        gpurt.cuda.device_count()
    except gpurt.DriverError as error:
        assert error.call == "cuInit"
assert Driver("cuda").counts()["cuInit"] == 1 and gpurt.cuda.api_version() and not gpurt.is_initialized()
"""
    reason = child.evaluate("gpurt.device_count()", broken.env | standins.setup("hip").env, setup)
    assert reason.startswith("DriverError")
    assert all(part in reason for part in (f"CUDA_ERROR_{name} ({code})", str(broken.path), hint))


def test_a_level_zero_driver_that_may_not_open_its_node_says_so():
    reason = child.evaluate("gpurt.device_count()", standins.setup("xpu", start_error=0x70010000).env)
    assert "ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS" in reason and "render" in reason


@pytest.mark.parametrize("platform", standins.PLATFORMS)
def test_no_device_is_a_count_of_zero_and_a_reason(platform):
    machine = standins.setup(platform, 0)
    setup = f"assert gpurt.device_count() == gpurt.{platform}.device_count() == 0 and not gpurt.available()"
    reason = child.evaluate("gpurt.current_device()", machine.env, setup)
    assert reason.startswith("NotAvailableError") and "found no device" in reason
    assert all(f"({name})" in reason for name in standins.PLATFORMS)


@pytest.mark.parametrize("platform", standins.PLATFORMS)
def test_the_calls_that_promise_not_to_start_the_driver_do_not(platform):
    setup = f"""
from tests.support.standins import Driver
assert gpurt.available() and gpurt.platform().name == gpurt.name == {platform!r}
assert gpurt.available_platforms() == [gpurt.{platform}]
assert gpurt.library_path() and not gpurt.is_initialized()
before = Driver({platform!r}).started()
gpurt.device_count()
"""
    expression = f"before, Driver({platform!r}).started(), gpurt.is_initialized()"
    assert child.evaluate(expression, standins.setup(platform).env, setup) == [False, True, True]


def test_the_first_platform_wins_unless_the_user_names_one():
    both = standins.setup("cuda", 1).env | standins.setup("hip", 3).env
    expression = "gpurt.device_count(), gpurt.properties('cuda:0').platform, "
    expression += "'libcuda' in open('/proc/self/maps').read()"
    assert child.evaluate(expression, both) == [1, "cuda", True]
    assert child.evaluate(expression, both | {"GPURT_PLATFORM": " ROCm "}) == [3, "hip", False]


def test_platforms_work_side_by_side():
    env = {name: value for each in standins.PLATFORMS for name, value in standins.setup(each).env.items()}
    child.run(
        """
        import os, pytest, gpurt
        assert gpurt.platform("rocm") is gpurt.hip and gpurt.platform("level_zero") is gpurt.xpu
        assert gpurt.device_count() == 2
        with gpurt.device("xpu:1"), gpurt.hip.device("cuda:1"):
            assert [each.current_device() for each in gpurt.available_platforms()] == [0, 1, 0, 1]
        os.environ["GPURT_PLATFORM"] = "hip"
        assert gpurt.platform() is gpurt.cuda, "the selection is fixed once its driver has started"

        stream, buffer = gpurt.Stream("musa:1"), gpurt.malloc(4, "amd:0")
        with gpurt.stream(stream):
            assert gpurt.musa.current_stream() is stream
        gpurt.memset(buffer, 1)
        for mixed in (
            lambda: gpurt.hip.properties("nvidia:0"),
            lambda: gpurt.hip.stream(stream),
            lambda: gpurt.cuda.memset(buffer, 0),
            lambda: gpurt.memset(buffer, 0, stream),
            lambda: gpurt.copy(gpurt.malloc(4), buffer),
            lambda: stream.wait_event(gpurt.Event()),
            lambda: gpurt.can_access_peer("nvidia:0", "amd:0"),
        ):
            with pytest.raises(gpurt.InvalidDeviceError):
                mixed()
        """,
        env,
    )


def test_a_platform_with_no_device_is_passed_over_and_cuda_then_means_amd():
    env = standins.setup("cuda", 0).env | standins.setup("hip").env
    setup = "assert gpurt.platform() is gpurt.hip and gpurt.properties('cuda:1').platform == 'hip'"
    assert child.evaluate("gpurt.properties('nvidia:0')", env, setup).startswith("NotAvailableError")


def test_a_forced_platform_never_gives_way():
    cuda = standins.setup("cuda").env
    for call in ("device_count()", "properties()", "platform()", "library_path()"):
        setup = "assert not gpurt.available()"
        reason = child.evaluate(f"gpurt.{call}", cuda | {"GPURT_PLATFORM": "xpu"}, setup)
        assert reason.startswith("NotAvailableError: GPURT_PLATFORM asks for xpu")
    setup = "assert not gpurt.available() and gpurt.device_count() == 0 and gpurt.cuda.device_count() == 2"
    assert "GPURT_PLATFORM=cpu" in child.evaluate(
        "gpurt.properties()", cuda | {"GPURT_PLATFORM": "cpu"}, setup
    )
    for call in ("available()", "device_count()", "is_initialized()"):
        reason = child.evaluate(f"gpurt.{call}", cuda | {"GPURT_PLATFORM": "cudaa"})
        assert "GPURT_PLATFORM='cudaa'" in reason and "hip (rocm, amd)" in reason


CARDS = "[gpurt.properties(index).multiprocessor_count - {base} for index in range(gpurt.device_count())]"


def test_count_and_order_are_the_drivers():
    cards = [standins.gpu("cuda", number) for number in range(3)]
    cards.append(standins.gpu("cuda", 3, mig=True, total_memory=10 << 30))
    env = standins.setup("cuda", cards).env
    for mask, expected in (
        ("1,0", [1, 0]),
        (f"GPU-{cards[2].uuid_text}", [2]),
        (f"GPU-{cards[1].uuid_text[:6]},GPU-{cards[0].uuid_text[:6]}", [1, 0]),
        ("0,2,-1,1", [0, 2]),
    ):
        assert child.evaluate(CARDS.format(base=132), env | {"CUDA_VISIBLE_DEVICES": mask}) == expected
    slice_only = env | {"CUDA_VISIBLE_DEVICES": f"MIG-{cards[3].uuid_text}"}
    assert child.evaluate("gpurt.properties().total_memory", slice_only) == 10 << 30
    for mask in ("", "-1"):
        reason = child.evaluate("gpurt.cuda.properties()", env | {"CUDA_VISIBLE_DEVICES": mask})
        assert reason.startswith("NotAvailableError") and "CUDA_VISIBLE_DEVICES" in reason
    assert "repeat" in child.evaluate("gpurt.device_count()", env | {"CUDA_VISIBLE_DEVICES": "1,1"})


def test_amd_masks_stack():
    env = standins.setup("hip", 8).env
    masks = {"ROCR_VISIBLE_DEVICES": "0,3,4,7", "HIP_VISIBLE_DEVICES": "0,1"}
    assert child.evaluate(CARDS.format(base=304), env | masks) == [0, 3]
    masks = {"ROCR_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "1"}
    setup = "import os; assert gpurt.device_count() == 0 and os.environ['CUDA_VISIBLE_DEVICES'] == '1'"
    reason = child.evaluate("gpurt.hip.properties()", env | masks, setup)
    assert all(variable in reason for variable in masks)


@pytest.mark.parametrize("platform", standins.PLATFORMS)
def test_a_forked_child_answers_queries_and_refuses_the_rest(platform):
    child.run(
        """
        import os, sys, threading, traceback, warnings, pytest, gpurt
        from tests.support.standins import Driver
        warnings.simplefilter("ignore", DeprecationWarning)
        driver, guard, stream, buffer = Driver(gpurt.name), gpurt.device(0), gpurt.Stream(), gpurt.malloc(4)
        event = gpurt.Event()

        # A fork drops other threads' objects before any hook has run.
        ready, done = threading.Event(), threading.Event()
        threading.Thread(target=lambda: (gpurt.set_stream(gpurt.Stream()), ready.set(), done.wait())).start()
        ready.wait()

        gpurt.set_device(0), gpurt.synchronize(), gpurt.current_device()
        with gpurt.stream(gpurt.Stream(1)), gpurt.profiler():
            pid = os.fork()
            if not pid:
                driver.clear_trace()
        if pid:
            done.set()
            gpurt.memset(buffer, 1)
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

        assert gpurt.available() and gpurt.device_count() == 3 and gpurt.current_device() == 1
        assert gpurt.properties().index == 1 and gpurt.compute_capability(2)
        for call in (
            gpurt.synchronize, gpurt.memory_info, gpurt.Stream, gpurt.profiler_start, guard.__enter__,
            stream.synchronize, stream.query, event.record, event.query, gpurt.current_stream,
            lambda: gpurt.set_device(0), lambda: gpurt.device(0), lambda: gpurt.memset(buffer, 0, stream),
        ):
            with pytest.raises(gpurt.ForkError, match="spawn"):
                call()
        buffer.free()
        del stream, event
        assert driver.trace() == [] and driver.violations() == []
        """,
        standins.setup(platform, 3).env,
    )


@pytest.mark.parametrize(("code", "outcome"), [(100, "0"), (999, "DriverError")])
def test_a_failed_start_is_inherited_and_never_retried(code, outcome):
    printed = child.run(
        """
        import os, sys, gpurt
        def count():
            try:
                return gpurt.cuda.device_count()
            except gpurt.Error as error:
                return type(error).__name__
        count()
        if pid := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        print(count())
        """,
        standins.setup("cuda", start_error=code).env,
    )
    assert printed.strip() == outcome
