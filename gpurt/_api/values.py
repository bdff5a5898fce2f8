"""The public names that every platform's module shares as they are."""

from .._core.device_spec import DeviceSpec as DeviceSpec
from .._core.errors import DriverError as DriverError
from .._core.errors import Error as Error
from .._core.errors import ForkError as ForkError
from .._core.errors import InvalidDeviceError as InvalidDeviceError
from .._core.errors import NotAvailableError as NotAvailableError
from .._core.errors import NotSupportedError as NotSupportedError
from .._core.errors import OutOfMemoryError as OutOfMemoryError
from .._core.properties import Properties as Properties
