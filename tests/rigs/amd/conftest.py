import pytest

from tests.rigs import amd


@pytest.fixture(params=amd.each_version(always=("6.3", "7")))
def version(request):
    """Each version of HIP in turn."""
    return request.param


@pytest.fixture
def rig(version):
    return amd.rig(version)
