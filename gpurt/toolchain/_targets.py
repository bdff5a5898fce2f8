"""What differs between the platforms that can compile CUDA sources."""

from .._core.errors import NotSupportedError
from .._core.platforms import lookup
from .._core.record import Record


class Target(Record):
    name: str
    sdk: str
    programs: tuple[str, ...]  # relative to the SDK's root, best first
    program_variable: str | None
    root_variables: tuple[str, ...]
    usual_roots: tuple[str, ...]
    wheel_roots: tuple[str, ...]  # relative to site-packages
    runtime_header: str
    arch_variable: str
    arch_example: str
    language: tuple[str, ...]  # the flags that mark a file as device code
    environment: tuple[tuple[str, str], ...] = ()


TARGETS = {
    "cuda": Target(
        name="cuda",
        sdk="the CUDA toolkit",
        programs=("bin/nvcc",),
        program_variable="CUDACXX",
        root_variables=("CUDA_HOME", "CUDA_PATH"),
        usual_roots=("/usr/local/cuda", "/opt/cuda", "/usr/local/cuda-*"),
        wheel_roots=("nvidia/cu*",),
        runtime_header="cuda_runtime.h",
        arch_variable="TORCH_CUDA_ARCH_LIST",
        arch_example="sm_90",
        language=("-x", "cu"),
    ),
    "hip": Target(
        name="hip",
        sdk="ROCm",
        programs=("bin/hipcc", "bin/amdclang++", "llvm/bin/clang++", "lib/llvm/bin/clang++"),
        program_variable="HIPCXX",
        root_variables=("ROCM_PATH", "ROCM_HOME", "HIP_PATH"),
        usual_roots=("/opt/rocm", "/opt/rocm-*"),
        wheel_roots=("_rocm_sdk_devel*", "_rocm_sdk_core*"),
        runtime_header="hip/hip_runtime.h",
        arch_variable="PYTORCH_ROCM_ARCH",
        arch_example="gfx942",
        language=("-x", "hip"),
        # Left to guess, hipcc turns into a wrapper of nvcc on a machine that has both.
        environment=(("HIP_PLATFORM", "amd"),),
    ),
    "musa": Target(
        name="musa",
        sdk="the MUSA SDK",
        programs=("bin/mcc",),
        program_variable=None,
        root_variables=("MUSA_HOME", "MUSA_PATH"),
        usual_roots=("/usr/local/musa", "/opt/musa", "/usr/local/musa-*"),
        wheel_roots=(),
        runtime_header="musa_runtime.h",
        arch_variable="TORCH_MUSA_ARCH_LIST",
        arch_example="mp_31",
        language=("-x", "musa", "-mtgpu"),
    ),
}


def target_named(platform: object) -> Target:
    """The target for a platform's name, in any spelling, or for its module."""
    row = lookup(getattr(platform, "name", platform))
    if row.name not in TARGETS:
        raise NotSupportedError(
            f"{row.title} has no compiler for CUDA sources: name one of {', '.join(TARGETS)}, "
            "or build SPIR-V from SYCL or OpenCL C and give it to load_module"
        )
    return TARGETS[row.name]
