# The type of what `gpurt.platform()` returns, which at run time is a module such as `gpurt.hip`.

from gpurt._runtime import buffers, events, graphs, streams
from gpurt._runtime.device_api import DeviceApi
from gpurt._runtime.work_api import WorkApi

class PlatformModule(DeviceApi, WorkApi):
    name: str
    Buffer: type[buffers.Buffer]
    Event: type[events.Event]
    Graph: type[graphs.Graph]
    Stream: type[streams.Stream]
