"""These tests run in a process of their own, redirected to the rig: `tox -e torch`."""

import os
import sys

import pytest

from tests.rigs import torch as rig
from tests.support import child

for variable in filter(child.is_steering, list(os.environ)):
    del os.environ[variable]
os.environ.update(child.no_gpu() | rig.environment())
sys.path.insert(0, str(rig.FOLDER))

import gpurt.torch  # noqa: E402

gpurt.torch.redirect(cuda_available=True)


@pytest.fixture
def calls():
    """What the test makes the rig record."""
    import torch_musa

    torch_musa.calls.clear()
    yield torch_musa.calls
    torch_musa.set_device(0)
