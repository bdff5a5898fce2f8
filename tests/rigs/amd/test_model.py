"""tests/runtime/model.py's random programs, on AMD's real runtime."""

import pytest

from gpurt import hip
from tests.hardware import kernels
from tests.rigs import amd
from tests.rigs.amd import images
from tests.runtime import model

# Each packet is held back, and each stream has a queue of its own, so that a missing wait shows.
RACING = {"RIG_KFD_DELAY_US": 1000, "GPU_MAX_HW_QUEUES": 32}


def first_failure(seeds, without):
    image = images.code_object(hip.library_path(), "gfx90a", kernels.CUDA_SOURCE.partition("\n")[2])
    return model.first_failure("hip", image, range(seeds), 150, without)


@pytest.mark.parametrize(
    ("version", "seeds"),
    [("7", 2), *(pytest.param(version, 12, marks=pytest.mark.more_rigs) for version in ("7", "6.3"))],
)
def test_every_byte_agrees_with_the_sequential_model(version, seeds):
    assert amd.rig(version).call(first_failure, seeds, None, env=RACING) is None


@pytest.mark.more_rigs
def test_the_programs_fail_if_gpurt_keeps_no_order_with_an_arrays_library():
    assert amd.rig("7").call(first_failure, 30, "order with an array's library", env=RACING)
