import subprocess

import pytest

from tests.support.sysroots import Tree


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """An empty machine, which GPURT_SYSROOT names."""
    root = Tree(tmp_path / "root")
    monkeypatch.setenv("GPURT_SYSROOT", str(root))
    for name in ("CUDA", "HIP", "MUSA", "XPU"):
        monkeypatch.setenv(f"GPURT_{name}_LIBRARY", "")
    # With no variable set, the loader would find this machine's own libraries.
    monkeypatch.setattr("gpurt._system.loader.Search.files_on_disk", _only_overrides)
    monkeypatch.setattr("gpurt._probe.libraries.loaded_copy", lambda platform: None)
    return root


def _only_overrides(search):
    return list(filter(None, [search.override]))


@pytest.fixture
def install(monkeypatch):
    """Sets up a stand-in driver for `probe`, which loads it only in children."""
    from tests.support import standins

    def install(variant, *arguments, **options):
        setup = standins.setup(variant, *arguments, **options)
        for variable, value in setup.env.items():
            monkeypatch.setenv(variable, value)
        return setup

    return install


@pytest.fixture
def spawned(monkeypatch):
    """The children that the probe starts."""
    processes = []

    class Recorded(subprocess.Popen):
        def __init__(self, arguments, **options):
            super().__init__(arguments, **options)
            if "-S" in arguments:
                processes.append(self)

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    return processes
