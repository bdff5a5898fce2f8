"""What the statuses of CUDA, HIP and MUSA usually mean."""

from ..._backend.advice import BAD_IMAGE, FREE_MEMORY, Advice
from . import statuses

_POISONED = "Every later call in this process fails too: mend the kernel and restart."
_BY_STATUS = {
    statuses.CUDA_ERROR_OUT_OF_MEMORY: FREE_MEMORY,
    statuses.CUDA_ERROR_DEVICE_UNAVAILABLE: (
        "The GPU is busy or barred by its compute mode: stop the program that holds it, or change the mode."
    ),
    statuses.CUDA_ERROR_INVALID_IMAGE: BAD_IMAGE,
    statuses.CUDA_ERROR_NO_BINARY_FOR_GPU: (
        "The image holds no code for this GPU: build it for properties().arch."
    ),
    statuses.CUDA_ERROR_ILLEGAL_ADDRESS: f"A kernel used a bad address. {_POISONED}",
    statuses.CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: (
        "The kernel needs more registers or shared memory than such a block can have: use a smaller block."
    ),
    statuses.CUDA_ERROR_LAUNCH_FAILED: f"A kernel crashed. {_POISONED}",
    statuses.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: (
        "That is not allowed while a stream is being captured: move it out of the capture."
    ),
    statuses.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED: (
        "An earlier call broke the capture: capture again without it."
    ),
    statuses.CUDA_ERROR_STREAM_CAPTURE_UNJOINED: (
        "Work went to a second stream during the capture: wait for that stream before the capture ends."
    ),
    statuses.CUDA_ERROR_STREAM_CAPTURE_ISOLATION: (
        "A captured stream cannot wait for work outside its capture: wait before the capture begins."
    ),
}
_AT_START = {
    statuses.CUDA_ERROR_NOT_INITIALIZED: (
        "This process was probably forked from one that had started the driver: use the 'spawn' start method."
    ),
    statuses.CUDA_ERROR_STUB_LIBRARY: (
        "The library is a link stub: take the toolkit's 'stubs' folder off the library path."
    ),
    statuses.hipErrorInsufficientDriver: (
        "The driver is missing or older than the runtime: update the driver."
    ),
    statuses.CUDA_ERROR_INVALID_DEVICE: (
        "The visibility variable may repeat an entry or name a missing device: correct it."
    ),
    statuses.CUDA_ERROR_OPERATING_SYSTEM: (
        "The system refused a call: check access to the GPU's device files, and any sandbox's rules."
    ),
    statuses.CUDA_ERROR_SYSTEM_NOT_READY: (
        "The system is not ready: start the vendor's fabric or management service."
    ),
    statuses.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: (
        "The library and the kernel module differ in version: reboot after a driver upgrade."
    ),
    statuses.CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: (
        "A compatibility library does not support this GPU: remove it, or update the host's driver."
    ),
    statuses.CUDA_ERROR_UNKNOWN: "The kernel driver is in a bad state: reload its module, or reboot.",
}
_AT_LAUNCH = {
    statuses.CUDA_ERROR_INVALID_VALUE: (
        "The block may be too large for this kernel, or shared_memory with the kernel's own static share."
    ),
    statuses.CUDA_ERROR_LAUNCH_FAILED: (
        "The block may exceed the kernel's launch bounds. If not, an earlier kernel crashed: restart."
    ),
}


class CudaLikeAdvice(Advice):
    by_status, at_start, at_launch = _BY_STATUS, _AT_START, _AT_LAUNCH
