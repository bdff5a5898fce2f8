"""Choosing a device. Nothing here starts a driver in the caller: devices are counted in a child process."""

from gpurt._choosing.ranks import device_for_local_rank, local_rank
from gpurt._choosing.resolving import collective_backend, resolve
from gpurt._choosing.visibility import visibility_env

__all__ = ["collective_backend", "device_for_local_rank", "local_rank", "resolve", "visibility_env"]
