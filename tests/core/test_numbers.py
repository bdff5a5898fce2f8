"""Every argument that is a number reads other libraries' numbers alike."""

import numpy
import pytest

import gpurt
from gpurt.testing import simulate


class TensorOfTrue:
    """What a PyTorch bool offers, whatever the version of NumPy at hand."""

    dtype = "torch.bool"

    def __index__(self):
        return 1

    def __float__(self):
        return 1.0


@pytest.mark.parametrize("true", [True, numpy.True_, numpy.array(True), TensorOfTrue()])
def test_no_library_s_bool_is_a_number(true):
    with simulate("h100:2"):
        with pytest.raises(gpurt.InvalidDeviceError, match="is not a device"):
            gpurt.properties(true)
        with pytest.raises(gpurt.InvalidDeviceError, match="is not a local rank"):
            gpurt.device_for_local_rank(rank=true)
        with pytest.raises(TypeError, match="must be an integer"):
            gpurt.malloc(true)
        with pytest.raises(TypeError, match="must be a number of seconds"):
            gpurt.probe(timeout=true)


@pytest.mark.parametrize("one", [numpy.uint8(1), numpy.array(1)])
def test_any_integer_type_is(one):
    with simulate("h100:2"):
        assert gpurt.properties(one).index == gpurt.device_for_local_rank(rank=one).index == 1
        assert gpurt.malloc(one).nbytes == 1


def test_an_array_is_no_rank():
    with simulate("h100:2"), pytest.raises(gpurt.InvalidDeviceError, match="is not a local rank"):
        gpurt.device_for_local_rank(rank=numpy.array([0.5, 1]))
