"""The CUDA stand-in through bare ctypes, as another library in the process would call it."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator
from ctypes import byref, c_size_t, c_uint64, c_void_p

from tests.support import standins

GLOBAL, RELAXED = 0, 2
NON_BLOCKING = 1
PER_THREAD = 2


class RawCuda:
    """`cu.MemFree_v2(pointer)` gives the status. Every int goes as 64 bits, which suits x86-64 and Arm."""

    def __init__(self, driver: standins.Driver) -> None:
        self.driver = driver

    def __getattr__(self, name: str) -> Callable[..., int]:
        function = getattr(self.driver.library, self.driver.platform[:2] + name)
        return lambda *arguments: function(*(c_uint64(a) if isinstance(a, int) else a for a in arguments))

    def make(self, name: str, *after: object, before: tuple[object, ...] = ()) -> int:
        """What a call that must succeed writes to the argument between `before` and `after`."""
        result = c_void_p()
        status = getattr(self, name)(*before, byref(result), *after)
        assert status == 0, f"{name} gave {status}"
        return result.value or 0

    def status(self, name: str, *after: object, before: tuple[object, ...] = ()) -> int:
        """The status of such a call."""
        return getattr(self, name)(*before, byref(c_void_p()), *after)

    def use_primary(self, device: int = 0) -> int:
        context = self.make("DevicePrimaryCtxRetain", device)
        assert self.CtxSetCurrent(context) == 0
        return context

    def stream(self, flags: int = NON_BLOCKING) -> int:
        return self.make("StreamCreateWithPriority", flags, 0)

    def event(self, stream: int | None = None, flags: int = 0) -> int:
        """A new event, recorded if a stream is given."""
        event = self.make("EventCreate", flags)
        assert stream is None or self.EventRecord(event, stream) == 0
        return event

    def malloc(self, size: int = 256) -> int:
        return self.make("MemAlloc_v2", size)

    def pinned(self, size: int = 256) -> int:
        return self.make("MemHostAlloc", size, 0)

    def malloc_async(self, size: int, stream: int) -> int:
        return self.make("MemAllocAsync", size, stream)

    def free_memory(self) -> int:
        return self.make("MemGetInfo_v2", byref(c_size_t()))

    def module(self) -> int:
        image = standins.image(self.driver.platform, standins.KERNELS + standins.AWKWARD_KERNELS)
        return self.make("ModuleLoadData", image)

    def kernel(self, name: str = "no_arguments") -> int:
        return self.make("ModuleGetFunction", self.module(), name.encode())

    def launch(self, kernel: int, stream: int, grid: int = 1, block: int = 1, shared: int = 0) -> int:
        return self.LaunchKernel(kernel, grid, 1, 1, block, 1, 1, shared, stream, None, None)

    def graph(self, stream: int, queue: Callable[[], object] = lambda: None) -> int:
        """What `queue` puts on the stream, captured."""
        assert self.StreamBeginCapture_v2(stream, RELAXED) == 0
        queue()
        return self.make("StreamEndCapture", before=(stream,))

    def instantiate(self, graph: int) -> int:
        return self.make("GraphInstantiateWithFlags", graph, 0)

    def green_context(self, device: int = 0) -> tuple[int, int]:
        """A green context as an ordinary one, and a stream in it."""
        resource = ctypes.create_string_buffer(1024)
        assert self.DeviceGetDevResource(device, resource, 1) == 0
        green = self.make("GreenCtxCreate", self.make("DevResourceGenerateDesc", resource, 1), device, 1)
        return self.make("CtxFromGreenCtx", green), self.make("GreenCtxStreamCreate", green, NON_BLOCKING, 0)

    @contextlib.contextmanager
    def on_thread(self, call: Callable[[], object]) -> Iterator[threading.Thread]:
        """Makes a call on another thread, in this thread's context, and joins it as the block ends."""
        context = self.driver.current()
        thread = threading.Thread(target=lambda: (self.CtxSetCurrent(context), call()))
        thread.start()
        try:
            yield thread
        finally:
            thread.join()

    def waits(self, call: Callable[[], int], stream: int) -> bool:
        """Whether a call, which must succeed, waits for a kernel that runs on the stream."""
        statuses: list[int] = []
        with contextlib.ExitStack() as joining, self.driver.busy(stream):
            joining.enter_context(self.on_thread(lambda: statuses.append(call())))
            standins.wait_until(lambda: statuses or self.driver.blocked_threads(), "the call")
            waited = not statuses
        assert statuses == [0]
        return waited
