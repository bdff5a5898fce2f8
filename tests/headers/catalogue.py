"""The vendors' headers, and how each is included so that it describes the library's exports."""

from tests.headers.compiler import DebugInformation, Header

# With this macro cuda.h declares every export under its own name, the superseded ones too.
_CUDA = """
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaProfiler.h>
"""
_NVTX = """
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
"""
_NVML = "#define NVML_NO_UNVERSIONED_FUNC_DEFS\n#include <nvml.h>\n"
_HIP = """
#define __HIP_PLATFORM_AMD__
#include <stdbool.h>
#include <hip/hip_runtime_api.h>
"""
# Since HIP 6 a macro renames the plain call, while the export of that name keeps the first layout.
_HIP_PLAIN_EXPORT = """
#include <hip/hip_deprecated.h>
#undef hipGetDeviceProperties
__typeof__(hipGetDevicePropertiesR0000) hipGetDeviceProperties;
"""
_HIPRTC = "#define __HIP_PLATFORM_AMD__\n#include <hip/hiprtc.h>\n"
_ROCTX = "#include <roctracer/roctx.h>\n"
# The packaged part of the newer ROCTx has its calls only as pointer types.
_SDK_ROCTX = "#include <rocprofiler-sdk-roctx/api_trace.h>\n" + "".join(
    f"__typeof__(*({name}_fn_t)0) {name};\n"
    for name in ("roctxRangePushA", "roctxRangePop", "roctxProfilerPause", "roctxProfilerResume")
)
_LEVEL_ZERO = """
#include <stdbool.h>
#include <level_zero/ze_api.h>
#include <level_zero/zes_api.h>
#include <level_zero/loader/ze_loader.h>
"""

HEADERS = {
    "cuda-13.5": Header("cuda-headers", _CUDA + _NVTX),
    "cuda-12.9": Header("cuda12-headers", _CUDA + _NVTX),
    "cuda-11.8": Header("cuda11-headers", _CUDA + _NVTX),
    "nvml-13.5": Header("nvml-headers", _NVML),
    "nvml-11.8": Header("nvml11-headers", _NVML),
    "hip-7.1": Header("hip7-headers", _HIP + _HIP_PLAIN_EXPORT + _ROCTX),
    "hip-6.1": Header("hip6-headers", _HIP + _HIP_PLAIN_EXPORT + _ROCTX),
    "hip-5.7": Header("hip5-headers", _HIP + _ROCTX),
    "hip-5.2": Header("hip5.2-headers", _HIP),
    "rocprofiler-sdk-roctx": Header("hip7-headers", _SDK_ROCTX),
    "nvrtc-13.5": Header("libnvrtc", "#include <nvrtc.h>\n"),
    "nvrtc-11.8": Header("libnvrtc-11", "#include <nvrtc.h>\n"),
    "hiprtc-5.7": Header("hip5-headers", _HIPRTC),
    "hiprtc-7": Header("rocm-headers", _HIPRTC),
    "comgr": Header("comgr-headers", "#include <amd_comgr/amd_comgr.h>\n"),
    "level-zero-1.17": Header("level-zero-headers", _LEVEL_ZERO),
    "level-zero-1.12": Header("level-zero-headers-1.12", _LEVEL_ZERO),
    "itt-3.23": Header("itt-headers", "#include <ittnotify.h>\n"),
    "itt-internals": DebugInformation("itt-client"),
}
