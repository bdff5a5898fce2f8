"""Streams, memory, kernels and graphs on MUSA."""

from ..nvidia import execution as cuda
from .symbols import renamed

FUNCTIONS = renamed(cuda.FUNCTIONS)


class MusaExecution(cuda.DriverApiExecution):
    table = FUNCTIONS
