"""Renames PyTorch's C++ names for CUDA to torch_musa's. CUDA's own names are the toolchain's to translate."""

import re

_CORE, _ATEN = "torch_musa/csrc/core", "torch_musa/csrc/aten/musa"
# The headers that torch_musa writes by hand. It generates the others, under PyTorch's paths respelled.
_HEADERS = {
    "c10/cuda/CUDACachingAllocator.h": f"{_CORE}/MUSACachingAllocator.h",
    "c10/cuda/CUDADeviceAssertionHost.h": f"{_CORE}/MUSADeviceAssertionHost.h",
    "c10/cuda/CUDAException.h": f"{_CORE}/MUSAException.h",
    "c10/cuda/CUDAFunctions.h": f"{_CORE}/MUSAFunctions.h",
    "c10/cuda/CUDAGraphsC10Utils.h": f"{_CORE}/MUSAGraphsC10Utils.h",
    "c10/cuda/CUDAGuard.h": f"{_CORE}/MUSAGuard.h",
    "c10/cuda/CUDAMiscFunctions.h": f"{_CORE}/MUSAMiscFunctions.h",
    "c10/cuda/CUDAStream.h": f"{_CORE}/MUSAStream.h",
    "ATen/cuda/CachingHostAllocator.h": f"{_CORE}/CachingHostAllocator.h",
    "ATen/cuda/CUDABlas.h": f"{_ATEN}/MUSABlas.h",
    "ATen/cuda/CUDAContext.h": f"{_ATEN}/MUSAContext.h",
    "ATen/cuda/CUDAContextLight.h": f"{_ATEN}/MUSAContextLight.h",
    "ATen/cuda/CUDADevice.h": f"{_CORE}/Device.h",
    "ATen/cuda/CUDAEvent.h": f"{_CORE}/MUSAEvent.h",
    "ATen/cuda/CUDAGeneratorImpl.h": f"{_ATEN}/MUSAGeneratorImpl.h",
    "ATen/cuda/CUDAGraph.h": f"{_ATEN}/MUSAGraph.h",
    "ATen/cuda/CUDAGraphsUtils.cuh": f"{_ATEN}/MUSAGraphsUtils.muh",
    "ATen/cuda/Exceptions.h": f"{_ATEN}/Exceptions.h",
    "ATen/cuda/PinnedMemoryAllocator.h": f"{_CORE}/PinnedMemoryAllocator.h",
    "ATen/cuda/detail/UnpackRaw.cuh": f"{_ATEN}/UnpackRaw.muh",
}
_TOKEN = re.compile(
    r"""
    (?P<include>\#[ \t]*include[ \t]*[<"])
        (?P<header>(?:c10|ATen|ATen/native)/cuda/[\w/.]+|THC/\w+\.cuh)(?P<end>[>"])
    |//[^\n]*|/\*.*?(?:\*/|\Z)|R"(?P<mark>\w{0,16})\(.*?(?:\)(?P=mark)"|\Z)
    |"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.){1,2}'
    |\b(?P<respelled>
        (?:at|c10)\s*::\s*cuda
        |(?:Optional)?CUDA(?:Stream|MultiStream)?Guard|CUDA(?:Stream|Event|Graph|GeneratorImpl|CachingAllocator)
        |[gs]et(?:Current|Default)CUDA(?:Stream|Generator|Blas(?:Lt)?Handle)|PhiloxCudaState|philox_cuda_state
        |(?:C10|AT)_CUDA_(?:CHECK(?:_WARN)?|DRIVER_CHECK|KERNEL_LAUNCH_CHECK|IGNORE_ERROR|ERROR_HANDLED)
        |TORCH_CUDABLAS_CHECK
    )\b
    |\b(?P<key>k|(?:DeviceType|DispatchKey|Backend)\s*::\s*(?:Autograd|Autocast)?
        |(?:STABLE_)?TORCH_LIBRARY_IMPL(?:_EXPAND)?\s*\(\s*\w+\s*,\s*(?:Autograd|Autocast)?)CUDA\b
    |(?P<legacy>\.\s*type\s*\(\s*\)(?=\s*\.\s*is_cuda\b))
    |(?P<test>(?:\.|->)\s*)is_cuda\b(?=\s*\()
    """,
    re.VERBOSE | re.DOTALL,
)


def rewrite(source: str) -> str:
    """Every line keeps its number. Comments and strings stay as they are."""
    return _TOKEN.sub(_renamed, source)


def _renamed(token: re.Match[str]) -> str:
    if header := token["header"]:
        generated = header.replace("/cuda/", "/musa/").replace("CUDA", "MUSA").replace(".cuh", ".muh")
        return token["include"] + _HEADERS.get(header, generated) + token["end"]
    if name := token["respelled"]:
        return name.replace("cuda", "musa").replace("Cuda", "Musa").replace("CUDA", "MUSA")
    if token["key"]:
        return f"{token['key']}PrivateUse1"
    if token["legacy"]:  # what `type()` gives cannot be asked about any other backend
        return token[0].replace("type", "device")
    return f"{token['test']}is_privateuseone" if token["test"] else token[0]
