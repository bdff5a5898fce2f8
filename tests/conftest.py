import os

import pytest

from gpurt._runtime.registry import fresh_runtimes
from tests.support import child


def pytest_addoption(parser):
    parser.addoption("--hardware", action="store_true", help="run the contract suite on this machine's GPUs")


@pytest.fixture(autouse=True)
def _no_gpu(request, monkeypatch):
    """Each test begins on a machine with no GPU, no library and no driver started."""
    if request.config.getoption("--hardware"):
        yield
        return
    for variable in filter(child.is_steering, list(os.environ)):
        monkeypatch.delenv(variable)
    for variable, value in child.no_gpu().items():
        monkeypatch.setenv(variable, value)
    with fresh_runtimes():
        yield
