import shutil
import subprocess

import pytest

import gpurt
from tests.hardware import kernels
from tests.support import hiprtc


@pytest.fixture
def add_one(gpu, tmp_path):
    """The kernel, built for the current device."""
    if gpu.name == "cuda":
        image = kernels.PTX
    elif gpu.name == "hip":
        source = kernels.CUDA_SOURCE.removeprefix("#include <cuda_runtime.h>")
        image = hiprtc.code_object(source, gpu.properties().arch, gpu.library_path())
    elif gpu.name == "xpu":
        image = _spirv(tmp_path, gpu.properties().arch)
    else:
        (tmp_path / "add_one.cu").write_text(kernels.CUDA_SOURCE)
        try:
            gpurt.toolchain.find_compiler(gpu.name)
        except gpurt.NotAvailableError as error:
            pytest.skip(str(error))
        image = gpurt.toolchain.compile_image(tmp_path / "add_one.cu", gpu.name)
    return gpu.load_module(image).kernel("add_one")


def _spirv(folder, arch):
    if not shutil.which("ocloc"):
        pytest.skip("building a kernel for Level Zero needs ocloc: install intel-ocloc")
    (folder / "add_one.cl").write_text(kernels.OPENCL_SOURCE)
    subprocess.run(
        ["ocloc", "compile", "-file", "add_one.cl", "-spv_only", "-device", arch], cwd=folder, check=True
    )
    return next(folder.glob("*.spv"))
