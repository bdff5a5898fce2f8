"""A header or library that cannot be had skips its tests on a developer's machine, and fails CI."""

import pytest

from tests.support import child


@pytest.mark.parametrize(("ci", "status", "outcome"), [(None, 0, "1 skipped"), ("true", 1, "1 failed")])
def test_the_outcome(ci, status, outcome, tmp_path):
    test = tmp_path / "test_it.py"
    test.write_text("from tests.support import components\ndef test_it(): components.path('libcuda')\n")
    env = {
        "CI": ci,
        "GPURT_TEST_CACHE": tmp_path,
        "GPURT_TEST_OFFLINE": 1,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
    }
    done = child.python("-m", "pytest", "-rsf", test, env=env, cwd=tmp_path)
    assert (done.returncode, outcome in done.stdout) == (status, True), done.stdout
    assert "cuda-compat==13.2.0" in done.stdout
