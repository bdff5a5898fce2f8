"""Streams, memory, kernels and graphs on MUSA."""

from ..nvidia import execution as cuda
from .symbols import renamed

FUNCTIONS = renamed(cuda.FUNCTIONS)


class MusaExecution(cuda.DriverApiExecution):
    table = FUNCTIONS

    def wait_beside_captures(self, index: int) -> bool:
        return False  # nothing says that a free waits here, as it was seen to on NVIDIA's and AMD's
