# The type of what `gpurt.platform()` returns, which at run time is a module such as `gpurt.hip`.

from .._runtime.execution import buffers, events, graphs, streams
from .devices import DeviceApi
from .execution import ExecutionApi

class PlatformModule(DeviceApi, ExecutionApi):
    name: str
    Buffer: type[buffers.Buffer]
    Event: type[events.Event]
    Graph: type[graphs.Graph]
    Stream: type[streams.Stream]
