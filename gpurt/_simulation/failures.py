"""The simulated driver's errors, under the numbers that CUDA, HIP and MUSA share."""

from __future__ import annotations

from .._core.errors import DriverError, OutOfMemoryError

_CODES = {
    "INVALID_VALUE": 1,
    "OUT_OF_MEMORY": 2,
    "INVALID_HANDLE": 400,
    "NOT_READY": 600,
    "STREAM_CAPTURE_UNSUPPORTED": 900,
    "UNKNOWN": 999,
}


def failure(platform: str, call: str, kind: str, cause: str) -> DriverError:
    error = OutOfMemoryError if kind == "OUT_OF_MEMORY" else DriverError
    code, name = _CODES[kind], f"SIMULATED_ERROR_{kind}"
    return error(f"{call} failed with {name} ({code}): {cause}", platform, call, code, name)
