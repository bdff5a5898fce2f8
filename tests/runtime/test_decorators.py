"""A decorator runs when its module is imported, long before the function is called."""

import pytest

import gpurt
from tests.support import child, standins


def test_decorating_starts_no_driver():
    setup = "where = gpurt.device(1)(gpurt.current_device)"
    answers = "[gpurt.is_initialized(), where(), gpurt.current_device()]"
    assert child.evaluate(answers, standins.setup("cuda").env, setup) == [False, 1, 0]


@pytest.mark.parametrize("started", [False, True])
def test_a_decorated_function_follows_the_machine(started):
    with gpurt.testing.simulate("h100:2"):
        assert not started or gpurt.device_count() == 2
        where = gpurt.device(1)(lambda: (gpurt.name, gpurt.current_device()))
        with gpurt.testing.simulate("mi300x:2"):
            assert where() == ("hip", 1)
        with gpurt.testing.simulate("b580"), pytest.raises(gpurt.InvalidDeviceError, match="no device xpu:1"):
            where()
        assert where() == ("cuda", 1)


def test_with_no_gpu_only_the_call_fails():
    decorated = gpurt.device(1)(print)
    with pytest.raises(gpurt.NotAvailableError):
        decorated()
    with pytest.raises(gpurt.InvalidDeviceError, match="is not a device"):
        gpurt.device(1.5)


def test_a_guard_from_before_the_start_nests_and_restores():
    with gpurt.testing.simulate("h100:3"):
        guard = gpurt.device(2)
        with guard:
            with gpurt.device(1), guard:
                assert gpurt.current_device() == 2
            assert gpurt.current_device() == 2
        assert gpurt.current_device() == 0
        with pytest.raises(gpurt.Error, match="another thread"):
            guard.__exit__(None, None, None)
