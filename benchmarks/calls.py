"""Times single calls for speed.py, in a process that has one platform's driver, and prints JSON.

Each contender gives the statements to time and the names that they use. The ctypes ones are as bare as
they can be: arguments built beforehand, no `argtypes`, and one test of the status.
"""

import ctypes
import json
import statistics
import sys
import timeit
from ctypes import addressof, byref, c_int, c_void_p
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import gpurt
from tests.hardware.kernels import PTX

CURRENT, SET, WAIT, GUARD = "current_device()", "set_device(i)", "synchronize()", "with device(i)"
LAUNCH, RECORD, STREAM = "launch, 3 arguments", "event record", "with stream(s)"
DEVICE_CALLS = {
    CURRENT: "gpu.current_device()",
    SET: "gpu.set_device(0)",
    WAIT: "gpu.synchronize()",
    GUARD: "with gpu.device(0): pass",
}
# The same, as functions of a contender's own.
OWN_CALLS = {what: statement.replace("gpu.", "") for what, statement in DEVICE_CALLS.items()}


def with_gpurt(gpu, work):
    statements = {
        LAUNCH: "kernel.launch(4, 32, target, source, count, stream=stream)",
        RECORD: "event.record(stream)",
        STREAM: "with gpu.stream(stream): pass",
    }
    # By imported name, which is how the peers' wrappers are called.
    names = {name: getattr(gpu, name) for name in ("current_device", "set_device", "synchronize", "device")}
    return OWN_CALLS | (statements if work else {}), work | names | {"gpu": gpu}


def bare_devices(get_device, get_current, set_current, wait, wanted, kind):
    def current_device():
        index = c_int()
        if get_device(byref(index)):
            raise RuntimeError
        return index.value

    def set_device(index):
        if set_current(wanted[index]):
            raise RuntimeError

    def synchronize():
        if wait():
            raise RuntimeError

    class device:
        def __init__(self, index):
            self.index = index

        def __enter__(self):
            self.previous = kind()
            if get_current(byref(self.previous)) or set_current(wanted[self.index]):
                raise RuntimeError

        def __exit__(self, *_):
            if set_current(self.previous):
                raise RuntimeError

    return {
        "current_device": current_device,
        "set_device": set_device,
        "synchronize": synchronize,
        "device": device,
    }


def with_bare_cuda(work):
    cuda = ctypes.CDLL(gpurt.cuda.library_path())
    get_current, set_current = cuda.cuCtxGetCurrent, cuda.cuCtxSetCurrent
    launch_kernel, record_event = cuda.cuLaunchKernel, cuda.cuEventRecord
    context, module, kernel = c_void_p(), c_void_p(), c_void_p()
    assert not (get_current(byref(context)) or cuda.cuModuleLoadData(byref(module), PTX))
    assert not cuda.cuModuleGetFunction(byref(kernel), module, b"add_one")
    names = bare_devices(
        cuda.cuCtxGetDevice, get_current, set_current, cuda.cuCtxSynchronize, [context], c_void_p
    )
    stream, event, three_pointers = (
        c_void_p(work["stream"].handle),
        c_void_p(work["event"].handle),
        c_void_p * 3,
    )

    def launch(grid, block, target, source, count):
        previous, arguments = (
            c_void_p(),
            three_pointers(addressof(target), addressof(source), addressof(count)),
        )
        if (
            get_current(byref(previous))
            or set_current(context)
            or launch_kernel(kernel, grid, 1, 1, block, 1, 1, 0, stream, arguments, None)
            or set_current(previous)
        ):
            raise RuntimeError

    def record():
        previous = c_void_p()
        if (
            get_current(byref(previous))
            or set_current(context)
            or record_event(event, stream)
            or set_current(previous)
        ):
            raise RuntimeError

    def switch():
        previous = c_void_p()
        if get_current(byref(previous)) or set_current(context) or set_current(previous):
            raise RuntimeError

    names |= {"launch": launch, "record": record, "switch": switch, "count": work["count"]}
    names |= {name: c_void_p(work[name].ptr) for name in ("target", "source")}
    return OWN_CALLS | {
        LAUNCH: "launch(4, 32, target, source, count)",
        RECORD: "record()",
        STREAM: "switch()",
    }, names


def with_bare_hip():
    hip = ctypes.CDLL(gpurt.hip.library_path())
    return OWN_CALLS, bare_devices(
        hip.hipGetDevice, hip.hipGetDevice, hip.hipSetDevice, hip.hipDeviceSynchronize, [0], c_int
    )


def with_bare_level_zero():
    """Level Zero has no current device, so only the wait has a counterpart."""
    loader, driver, device = ctypes.CDLL(gpurt.xpu.library_path()), c_void_p(), c_void_p()
    assert not (loader.zeInit(0) or loader.zeDriverGet(byref(c_int(1)), byref(driver)))
    assert not loader.zeDeviceGet(driver, byref(c_int(1)), byref(device))
    wait = loader.zeDeviceSynchronize

    def synchronize():
        if wait(device):
            raise RuntimeError

    return {WAIT: OWN_CALLS[WAIT]}, {"synchronize": synchronize}


def with_cuda_bindings():
    """Behind the thinnest wrappers that check the status."""
    from cuda.bindings.driver import cuCtxGetCurrent, cuCtxGetDevice, cuCtxSetCurrent, cuCtxSynchronize

    contexts = [cuCtxGetCurrent()[1]]

    def current_device():
        status, index = cuCtxGetDevice()
        if status:
            raise RuntimeError
        return int(index)

    def set_device(index):
        if cuCtxSetCurrent(contexts[index])[0]:
            raise RuntimeError

    def synchronize():
        if cuCtxSynchronize()[0]:
            raise RuntimeError

    class device:
        def __init__(self, index):
            self.index = index

        def __enter__(self):
            status, self.previous = cuCtxGetCurrent()
            if status or cuCtxSetCurrent(contexts[self.index])[0]:
                raise RuntimeError

        def __exit__(self, *_):
            if cuCtxSetCurrent(self.previous)[0]:
                raise RuntimeError

    return OWN_CALLS, {
        "current_device": current_device,
        "set_device": set_device,
        "synchronize": synchronize,
        "device": device,
    }


def with_cuda_core(work):
    """It has no guard and no current stream. The nearest is a guard that switches there and back."""
    from cuda.core import Device, LaunchConfig, ObjectCode, launch

    device = Device(0)
    device.set_current()
    names = {
        "Device": Device,
        "device": device,
        "launch": launch,
        "LaunchConfig": LaunchConfig,
        "count": work["count"],
    }
    names |= {"stream": device.create_stream(), "event": device.create_event()}
    names |= {"kernel": ObjectCode.from_cubin(PTX).get_kernel("add_one")}
    names |= {name: work[name].ptr for name in ("target", "source")}

    class guard:
        def __init__(self, device):
            self.device = device

        def __enter__(self):
            self.previous = Device()
            self.device.set_current()

        def __exit__(self, *_):
            self.previous.set_current()

    names["guard"], there_and_back = guard, "with guard(device): pass"
    return {
        CURRENT: "Device().device_id",
        SET: "device.set_current()",
        WAIT: "device.sync()",
        GUARD: there_and_back,
        LAUNCH: "launch(stream, LaunchConfig(grid=4, block=32), kernel, target, source, count)",
        RECORD: "stream.record(event)",
        STREAM: there_and_back,
    }, names


def with_torch():
    import torch

    statements = {RECORD: "event.record(stream)", STREAM: "with gpu.stream(stream): pass"}
    return DEVICE_CALLS | statements, {
        "gpu": torch.cuda,
        "stream": torch.cuda.Stream(),
        "event": torch.cuda.Event(),
    }


def with_cupy():
    from cupy import cuda

    return {
        CURRENT: "runtime.getDevice()",
        SET: "runtime.setDevice(0)",
        WAIT: "runtime.deviceSynchronize()",
        GUARD: "with Device(0): pass",
        RECORD: "event.record(stream)",
        STREAM: "with Device(0), stream: pass",
    }, {
        "runtime": cuda.runtime,
        "Device": cuda.Device,
        "stream": cuda.Stream(non_blocking=True),
        "event": cuda.Event(),
    }


def contenders(platform, hardware):
    gpu = gpurt.platform(platform)
    gpu.set_device(0)
    if platform != "cuda":
        return {
            "gpurt": with_gpurt(gpu, {}),
            "ctypes": with_bare_hip() if platform == "hip" else with_bare_level_zero(),
        }
    work = {"stream": gpu.Stream(), "event": gpu.Event(), "kernel": gpu.load_module(PTX).kernel("add_one")}
    work |= {"target": gpu.malloc(512), "source": gpu.malloc(512), "count": c_int(0)}
    found = {
        "gpurt": with_gpurt(gpu, work),
        "top level": with_gpurt(gpurt, {}),
        "as attribute": (DEVICE_CALLS, {"gpu": gpurt}),
        "ctypes": with_bare_cuda(work),
    }
    found |= {"cuda-bindings": with_cuda_bindings(), "cuda.core": with_cuda_core(work)}
    frameworks = {"torch": with_torch, "cupy": with_cupy} if hardware else {}
    return found | {name: make() for name, make in frameworks.items() if find_spec(name)}


def measure(platform, rounds, hardware, calls=2000):
    """The median, over the rounds, of the nanoseconds that one call takes."""
    everyone, results = contenders(platform, hardware), {}
    for what in everyone["ctypes"][0]:
        timers = {
            name: timeit.Timer(statements[what], globals=names)
            for name, (statements, names) in everyone.items()
            if what in statements
        }
        samples = {name: [] for name in timers}
        for _ in range(rounds):
            for name, timer in timers.items():
                gpurt.synchronize()  # so that nobody pays for another's queued work
                timer.timeit(50)
                samples[name].append(timer.timeit(calls) / calls * 1e9)
        results[what] = {name: statistics.median(times) for name, times in samples.items()}
    return results


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), "--hardware" in sys.argv)))
