"""Beside JAX, where it is installed. Its arrays are on the GPU if it is built for one, or else on the CPU."""

import os

import numpy
import pytest

from tests.hardware.floats import COUNT, NBYTES, filled, value_of

ROUNDS = 200_000


@pytest.fixture
def jax(gpu):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most of the GPU
    jax = pytest.importorskip("jax")
    on_gpu = jax.default_backend() != "cpu"
    if on_gpu and not str(jax.devices()[0]).startswith({"hip": "rocm"}.get(gpu.name, gpu.name)):
        pytest.skip(f"this JAX is not built for {gpu.name}")
    return jax


def test_a_copy_waits_for_a_result_that_is_not_ready(gpu, jax):
    count_slowly = jax.jit(lambda start: jax.lax.fori_loop(0, ROUNDS, lambda _, floats: floats + 1, start))
    buffer, zeros = filled(gpu), jax.numpy.zeros(COUNT, "float32")
    count_slowly(zeros).block_until_ready()
    gpu.copy(buffer, count_slowly(zeros + 1))
    assert value_of(gpu, buffer) == ROUNDS + 1


def test_a_copy_takes_a_dtype_that_numpy_lacks(gpu, jax):
    buffer, words = gpu.malloc(4), numpy.zeros(2, numpy.uint16)
    gpu.copy(buffer, jax.numpy.array([1, -2], "bfloat16"))
    gpu.copy(words, buffer)
    assert words.tolist() == [0x3F80, 0xC000]


def test_it_takes_a_buffer_that_is_then_freed(gpu, jax):
    buffer = gpu.malloc_host(NBYTES) if jax.default_backend() == "cpu" else gpu.malloc(NBYTES)
    gpu.copy(buffer, filled(gpu, 4), gpu.Stream(), non_blocking=True)
    array = jax.numpy.from_dlpack(buffer.as_array("float32", (16, 16)))
    buffer.free()
    assert array.shape == (16, 16) and float(array.sum()) == 4 * COUNT
