"""The hardware suite must work on the day that it meets a GPU, so it is rehearsed here."""

import pytest

from tests.support import child, standins

pytestmark = pytest.mark.slow


def test_it_passes_on_a_stand_in():
    done = child.python("-m", "pytest", "--hardware", "-v", env=standins.setup("cuda").env, cwd=child.ROOT)
    assert done.returncode == 0, done.stdout[-4000:]
    assert "test_a_graph_replays_a_kernel[real-cuda] PASSED" in done.stdout
    assert "tests/runtime" not in done.stdout


def test_with_no_gpu_the_report_fails_and_says_why():
    done = child.python(child.ROOT / "tests/run.py", "--hardware")
    assert done.returncode and '"format": 1' in done.stdout and "no usable GPU" in done.stdout + done.stderr
