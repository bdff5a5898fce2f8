"""The public names that every platform's module shares are."""

# ruff: noqa: F401

from .._core.device_spec import DeviceSpec
from .._core.errors import (
    CompileError,
    DriverError,
    Error,
    ForkError,
    InvalidDeviceError,
    NotAvailableError,
    NotSupportedError,
    OutOfMemoryError,
)
from .._core.properties import Properties
