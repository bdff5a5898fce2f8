"""The check on a `timeout` argument."""

from __future__ import annotations

from gpurt._numbers import is_bool

_LONGEST = 1_000_000  # the system's timers overflow long before infinity


def seconds(timeout: float) -> float:
    if is_bool(timeout) or not hasattr(timeout, "__float__"):
        raise TypeError(f"timeout must be a number of seconds, not {timeout!r}")
    if not timeout > 0:
        raise ValueError(f"timeout must be more than 0 seconds, not {timeout!r}")
    return float(min(timeout, _LONGEST))
