"""Test GPU logic on machines that you do not have."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ._core import settings
from ._runtime.devices.registry import fresh_runtimes
from ._simulation.machines import catalogue_entry, load_machine

__all__ = ["simulate"]


@contextmanager
def simulate(name: str | os.PathLike[str]) -> Iterator[None]:
    """Put a simulated machine in the real one's place, for every thread and for child processes.

    Blocks nest, and each starts with its drivers not yet started.

    Args:
        name: A catalogue entry such as "h100" or "mi300x:8", or the path of a report from `gpurt --json`.

    Raises:
        Error: The name is neither an entry nor a readable report. The message lists the entries.

    Example:
        >>> with gpurt.testing.simulate("mi300x:8"):
        ...     gpurt.device_count()
        8
    """
    value = os.fsdecode(name)
    if not isinstance(name, str):
        value = os.path.abspath(value)  # a path is never an entry, whatever the file is called
    load_machine(value)  # refuse a bad name here, before anything has changed
    if not catalogue_entry(value):
        value = os.path.abspath(value)  # a child process may start in another folder
    with fresh_runtimes():
        previous = settings.set_simulation(value)
        try:
            yield
        finally:
            settings.set_simulation(previous)
