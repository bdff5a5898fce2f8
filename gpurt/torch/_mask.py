"""Carries CUDA_VISIBLE_DEVICES over to the variable that the backend's driver reads."""

import os
import warnings
from itertools import takewhile

from .. import InvalidDeviceError, visibility_env

CUDA = "CUDA_VISIBLE_DEVICES"
# What was carried, so that a child with a CUDA mask of its own can tell its parent's copy from a user's.
_CARRIED = "_GPURT_CARRIED_MASK"


def carry(backend: str, *, in_time: bool) -> None:
    [(variable, hiding_all)] = visibility_env([], backend).items()
    current = os.environ.get(variable)
    is_ours = current is None or current == os.environ.get(_CARRIED)
    if CUDA not in os.environ:
        if is_ours and current is not None:
            del os.environ[variable], os.environ[_CARRIED]
        return
    asked = os.environ[CUDA]
    if not is_ours:
        if current != asked:
            _warn(f"{CUDA}={asked!r} is ignored, since {variable}={current!r} is set too: unset one of them")
        return
    if asked.lstrip().startswith(("GPU-", "MIG-")):
        raise InvalidDeviceError(f"{CUDA}={asked!r} names NVIDIA's devices: give indices, or set {variable}")
    # As for CUDA, the list ends at the first entry that is no index.
    indices = list(takewhile(str.isdecimal, map(str.strip, asked.split(","))))
    mask = ",".join(indices) or hiding_all
    if mask == current:
        return
    os.environ[variable] = os.environ[_CARRIED] = mask
    if not in_time:
        _warn(
            f"{CUDA}={asked!r} may be ignored, since PyTorch was loaded before it could be copied to "
            f"{variable}: set it, and import gpurt.torch.auto, before importing torch"
        )
    if backend == "xpu" and indices != sorted(indices, key=int):
        _warn(f"{variable} cannot reorder devices, so those of {CUDA}={asked!r} keep their own order")


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
