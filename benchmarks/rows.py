"""The calls that speed.py times, and the most that each may take.

The unit is one bare ctypes `cuLaunchKernel`, timed in the same run, on a driver that returns at once.
"""

UNIT = "unit"

CURRENT, SET, WAIT = "current_device()", "set_device(i)", "synchronize()"
GUARD, STREAM_GUARD = "with device(i)", "with stream(s)"
HANDLE, ARCH = "current_stream().handle", "properties().arch"
RECORD, NEW_EVENT, IDLE = "event record", "new event and its release", "wait for an idle stream"
LAUNCH = "launch, two buffers and a NumPy scalar"
FOREIGN = "launch, two foreign arrays on a foreign stream"
FRESH = "launch, two foreign arrays that are new each time"
LARGE = "malloc_async and free, of 256 MiB"
COPY, ALLOCATE = "non-blocking copy from pinned memory", "malloc_async and free"
ON_DEFAULT = "launch, on the default stream"
TENSORS, CUPY_ARRAYS = "launch, PyTorch's tensors", "launch, CuPy's arrays"

# With ctypes alone, and with the compiled module.
TARGETS = {
    CURRENT: (0.6, 0.2),
    SET: (0.6, 0.2),
    GUARD: (2, 0.5),
    STREAM_GUARD: (2.5, 0.7),
    HANDLE: (1, 0.3),
    ARCH: (0.6, 0.2),
    RECORD: (1.3, 0.3),
    NEW_EVENT: (4, 1.2),
    IDLE: (1, 0.2),
    LAUNCH: (5, 1.2),
    FOREIGN: (15, 4),
    COPY: (3.5, 0.6),
    ALLOCATE: (10, 3),
}


def on_shared(row):
    """The same call once the stream's handle has been read, so that another library may capture it."""
    return f"{row.partition(',')[0]}, on a shared stream"
