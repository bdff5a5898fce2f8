import pytest

from gpurt._choosing.ranks import RANK_VARIABLES


@pytest.fixture(autouse=True)
def _no_launcher(monkeypatch):
    """The tests may themselves be running under one."""
    for variable in RANK_VARIABLES:
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def setenv(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all
