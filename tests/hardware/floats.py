"""The tests of other libraries all work on arrays of `COUNT` floats, each element like the rest."""

import numpy

COUNT = 256
NBYTES = 4 * COUNT


def filled(gpu, value=0):
    buffer = gpu.malloc(NBYTES)
    gpu.copy(buffer, numpy.full(COUNT, value, numpy.float32))
    return buffer


def value_of(gpu, buffer):
    floats = numpy.empty(COUNT, numpy.float32)
    gpu.copy(floats, buffer)
    (value,) = set(floats.tolist())
    return value


def bytes_held(gpu):
    """What gpurt holds once all work is done. The first wait may queue a last release."""
    gpu.synchronize()
    gpu.synchronize()
    return gpu.buffer_stats().current
