"""One real kernel in each vendor's language: `add_one(dst, src, n)` sets dst[i] = src[i] + 1."""

from pathlib import Path

PTX = (Path(__file__).resolve().parents[2] / "examples/add_one.ptx").read_bytes()

CUDA_SOURCE = """\
#include <cuda_runtime.h>

extern "C" __global__ void add_one(float *dst, const float *src, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) dst[i] = src[i] + 1.0f;
}
"""

OPENCL_SOURCE = """\
kernel void add_one(global float *dst, global const float *src, int n) {
    int i = get_global_id(0);
    if (i < n) dst[i] = src[i] + 1.0f;
}
"""
