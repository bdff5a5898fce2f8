"""Another library in the process, as small as can be. It calls CUDA or HIP directly, real or stand-in."""

import contextlib
import ctypes
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p, py_object

GLOBAL_MODE, RELAXED_MODE = 0, 2
NON_BLOCKING, PER_THREAD = 1, 2
_CUDA_NAMES = {
    "Malloc": "cuMemAlloc_v2",
    "Free": "cuMemFree_v2",
    "StreamDestroy": "cuStreamDestroy_v2",
    "StreamBeginCapture": "cuStreamBeginCapture_v2",
    "EventCreateWithFlags": "cuEventCreate",
    "EventDestroy": "cuEventDestroy_v2",
}
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_rename_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, py_object, c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
_USED = b"used_dltensor"


class OtherLibrary:
    """Streams, events and graphs are the driver's handles. Device 0 must be current."""

    def __init__(self, gpu):
        self.gpu, self._library = gpu, ctypes.CDLL(gpu.library_path())
        self._streams = []

    def close(self):
        while self._streams:
            self.destroy(self._streams[-1])

    def status(self, name, *arguments):
        """Every int goes as 64 bits, which suits x86-64 and Arm."""
        symbol = f"hip{name}" if self.gpu.name == "hip" else _CUDA_NAMES.get(name, f"cu{name}")
        return self._library[symbol](*(c_uint64(each) if type(each) is int else each for each in arguments))

    def call(self, name, *arguments):
        assert (name, self.status(name, *arguments)) == (name, 0)

    def make(self, name, *arguments):
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle.value

    def stream(self, flags=NON_BLOCKING):
        self._streams.append(self.make("StreamCreateWithPriority", flags, 0))
        return self._streams[-1]

    def destroy(self, stream):
        self._streams.remove(stream)
        self.call("StreamDestroy", stream)

    def order(self, earlier, later):
        event = self.make("EventCreateWithFlags", 2)
        self.call("EventRecord", event, earlier)
        self.call("StreamWaitEvent", later, event, 0)
        self.call("EventDestroy", event)

    def fill(self, pointer, byte, nbytes, stream):
        self.call("MemsetD8Async", pointer, byte, c_size_t(nbytes), stream)

    def copy(self, dst, src, nbytes, stream):
        kind = [4] * (self.gpu.name == "hip")
        self.call("MemcpyAsync", dst, src, nbytes, *kind, stream)

    def read(self, pointer, nbytes, stream):
        """The bytes as that stream sees them."""
        data = ctypes.create_string_buffer(nbytes)
        self.copy(ctypes.addressof(data), pointer, nbytes, stream)
        self.call("StreamSynchronize", stream)
        return data.raw

    @contextlib.contextmanager
    def capture(self, stream):
        """As PyTorch does: in the global mode, keeping only the executable. The capture must come through."""
        graph, recording = Graph(self), c_void_p()
        self.call("StreamBeginCapture", stream, GLOBAL_MODE)
        try:
            yield graph
        finally:
            self.call("StreamEndCapture", stream, byref(recording))
            graph.handle = self.make("GraphInstantiateWithFlags", recording, 0)
            self.call("GraphDestroy", recording)


class Graph:
    def __init__(self, library):
        self._library, self.handle = library, None

    def replay(self, stream):
        self._library.call("GraphLaunch", self.handle, stream)

    def close(self):
        self._library.call("GraphExecDestroy", self.handle)


class Array:
    """Device memory with the array interface, which names the stream that `current_stream()` gives."""

    def __init__(self, pointer, nbytes, current_stream):
        self.pointer, self.nbytes, self._current_stream = pointer, nbytes, current_stream

    @property
    def __cuda_array_interface__(self):
        stream = self._current_stream()
        interface = {"version": 3, "shape": (self.nbytes,), "typestr": "|u1", "data": (self.pointer, False)}
        return interface | {"stream": 1 if stream == 0 else stream}


class LateArray:
    """Like JAX's: its interface names no stream, and only DLPack's handshake says when it is ready."""

    def __init__(self, library, buffer, producer):
        self._library, self._buffer, self._producer = library, buffer, producer
        self.__cuda_array_interface__ = Array(
            buffer.ptr, buffer.nbytes, lambda: None
        ).__cuda_array_interface__
        self.handshakes = []

    def __dlpack_device__(self):
        return self._buffer.__dlpack_device__()

    def __dlpack__(self, *, stream, **options):
        self.handshakes.append(stream)
        self._library.order(self._producer, 0 if stream == 1 else stream)
        return self._buffer.__dlpack__(stream=-1, **options)


class Consumer:
    """Takes a DLPack capsule as a library in C would. `close` calls its deleter."""

    def __init__(self, exporter, stream):
        capsule = exporter.__dlpack__(stream=stream)
        self._managed = _capsule_pointer(capsule, b"dltensor")
        _rename_capsule(capsule, _USED)
        words = (c_void_p * 8).from_address(self._managed)
        self.pointer, self._deleter = words[0], ctypes.CFUNCTYPE(None, c_void_p)(words[7])

    def close(self):
        self._deleter(self._managed)
