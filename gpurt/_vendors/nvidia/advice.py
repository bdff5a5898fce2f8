"""Remedies for NVIDIA's statuses, and what its variables do."""

from ..cuda_like import statuses
from ..cuda_like.advice import CudaLikeAdvice

_AT_START = {
    statuses.CUDA_ERROR_SYSTEM_NOT_READY: (
        "On an NVSwitch host, Fabric Manager must be running: start nvidia-fabricmanager."
    ),
    statuses.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: (
        "The library and the kernel module differ in version: take any 'compat' folder off the library path,"
        " and reboot if the driver was just upgraded."
    ),
    statuses.CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: (
        "A forward-compatibility library does not support this GPU: remove cuda-compat from the library "
        "path, or update the host's driver."
    ),
    statuses.CUDA_ERROR_UNKNOWN: (
        "nvidia_uvm is not loaded, or was broken by a suspend: run 'sudo modprobe -r nvidia_uvm; sudo "
        "modprobe nvidia_uvm', or reboot."
    ),
}


class NvidiaAdvice(CudaLikeAdvice):
    at_start = dict(CudaLikeAdvice.at_start) | _AT_START
    sees_none = "Check that `nvidia-smi` lists it, and see `dmesg | grep NVRM`."
    variables = (("CUDA_DEVICE_ORDER", "info", "decides how the devices are numbered"),)
