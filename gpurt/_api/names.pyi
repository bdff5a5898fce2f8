# What every platform's module offers, for type checkers and editors. `_namespace` does it at run time.

from .._core.device_spec import DeviceSpec as DeviceSpec
from .._core.errors import DriverError as DriverError
from .._core.errors import Error as Error
from .._core.errors import ForkError as ForkError
from .._core.errors import InvalidDeviceError as InvalidDeviceError
from .._core.errors import NotAvailableError as NotAvailableError
from .._core.errors import NotSupportedError as NotSupportedError
from .._core.errors import OutOfMemoryError as OutOfMemoryError
from .._core.properties import Properties as Properties
from .._runtime.execution.buffers import Buffer as Buffer
from .._runtime.execution.events import Event as Event
from .._runtime.execution.graphs import Graph as Graph
from .._runtime.execution.streams import Stream as Stream
from .devices import DeviceApi
from .execution import ExecutionApi

_devices: DeviceApi
_work: ExecutionApi

api_version = _devices.api_version
attribute = _devices.attribute
available = _devices.available
can_access_peer = _devices.can_access_peer
compute_capability = _devices.compute_capability
current_device = _devices.current_device
device = _devices.device
device_count = _devices.device_count
is_initialized = _devices.is_initialized
library_path = _devices.library_path
memory_info = _devices.memory_info
profiler = _devices.profiler
profiler_range = _devices.profiler_range
profiler_start = _devices.profiler_start
profiler_stop = _devices.profiler_stop
properties = _devices.properties
set_device = _devices.set_device
synchronize = _devices.synchronize

buffer_stats = _work.buffer_stats
capture = _work.capture
copy = _work.copy
current_stream = _work.current_stream
default_stream = _work.default_stream
load_module = _work.load_module
malloc = _work.malloc
malloc_async = _work.malloc_async
malloc_host = _work.malloc_host
memset = _work.memset
set_stream = _work.set_stream
stream = _work.stream
