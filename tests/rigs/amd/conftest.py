import pytest

from tests.rigs import amd

_IN_TOX = ("5.7", "6.4")


@pytest.fixture(
    params=[pytest.param(v, marks=[pytest.mark.more_rigs] * (v in _IN_TOX)) for v in amd.RUNTIMES]
)
def version(request):
    """Each version of HIP in turn."""
    return request.param


@pytest.fixture
def rig(version):
    return amd.rig(version)
