"""The hardware suite with real PyTorch, CuPy and JAX."""

import pytest

from tests.rigs import frameworks

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize(
    ("suite", "platform"),
    [("pytorch", "cuda"), ("cupy", "hip"), ("jax", "cuda"), ("jax", "hip"), ("other_streams", "cuda")],
)
def test_the_hardware_suite_passes_with_nothing_skipped(suite, platform):
    outcomes = frameworks.rig().suite(
        f"tests/hardware/test_{suite}.py", "-k", f"real-{platform}", timeout=900
    )
    assert set(outcomes.values()) == {"passed"}
