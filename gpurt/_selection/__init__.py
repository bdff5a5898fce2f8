"""Choosing a device. Nothing here starts a driver in the caller: devices are counted in a child process."""

from .ranks import device_for_local_rank, local_rank
from .resolve import collective_backend, resolve
from .visibility import visibility_env

__all__ = ["collective_backend", "device_for_local_rank", "local_rank", "resolve", "visibility_env"]
