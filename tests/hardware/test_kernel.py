import numpy
import pytest

import gpurt

COUNT = 100_003  # no multiple of the block


def launch(kernel, target, source):
    kernel.launch(-(-COUNT // 256), 256, target, source, numpy.int32(COUNT))


def test_a_kernel_agrees_with_numpy_and_can_be_timed(gpu, add_one):
    numbers = numpy.random.default_rng(0).standard_normal(COUNT, numpy.float32)
    result = numpy.zeros_like(numbers)
    source, target = gpu.malloc(numbers.nbytes), gpu.malloc(numbers.nbytes)
    start, end = gpu.Event(enable_timing=True), gpu.Event(enable_timing=True)
    with gpu.stream(gpu.Stream()):
        gpu.copy(source, numbers, non_blocking=True)
        start.record()
        launch(add_one, target, source)
        end.record()
        gpu.copy(result, target)
    assert (result == numbers + numpy.float32(1)).all()
    assert 0 < start.elapsed_time(end) < 60_000


def test_a_graph_replays_a_kernel(gpu, add_one):
    result, buffer = numpy.zeros(COUNT, numpy.float32), gpu.malloc(COUNT * 4)
    gpu.memset(buffer, 0)
    try:
        with gpu.capture() as graph:
            launch(add_one, buffer, buffer)
            launch(add_one, buffer, buffer)
    except gpurt.NotSupportedError as error:
        pytest.skip(str(error))
    for _ in range(3):
        graph.replay()
    gpu.copy(result, buffer)
    assert (result == 6).all()


def test_a_corrupt_image_and_a_missing_kernel_raise(gpu, add_one):
    with pytest.raises(gpurt.Error):
        gpu.load_module(b".version 7.0\n.target sm_50\nnonsense here\n")
    with pytest.raises(gpurt.Error, match="no kernel"):
        add_one._module.kernel("absent")
