"""PyTorch on whichever GPU this machine has, and CUDA-only code on Moore Threads and Intel.

Importing this neither imports PyTorch nor patches it. `redirect` does the patching.
"""

from ._calls import (
    device,
    device_for_local_rank,
    empty_cache,
    max_memory_allocated,
    memory_allocated,
    reset_peak_memory_stats,
    seed_all,
)
from ._redirect import redirect

__all__ = [
    "device",
    "device_for_local_rank",
    "empty_cache",
    "max_memory_allocated",
    "memory_allocated",
    "redirect",
    "reset_peak_memory_stats",
    "seed_all",
]
