import pytest

import gpurt


@pytest.fixture
def last(gpu):
    """The last device, which is not device 0 wherever there are two."""
    return gpu.device_count() - 1


@pytest.fixture
def second(gpu):
    if gpu.device_count() < 2:
        pytest.skip("this needs two GPUs")
    return 1


@pytest.fixture
def capture(gpu):
    """`gpu.capture`, on a platform that has graphs. tests/runtime pins which of the stand-ins do."""
    try:
        with gpu.capture():
            return gpu.capture
    except gpurt.NotSupportedError as error:
        reason = str(error)
    pytest.skip(reason)
