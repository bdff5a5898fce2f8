"""Real kernels in each vendor's language. `add_one(dst, src, n)` sets dst[i] = src[i] + 1."""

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

# `hold(flag, cycles)` keeps its stream busy until *flag is set, or for so many cycles of the GPU's clock.
HOLD_SOURCE = """\
extern "C" __global__ void hold(volatile unsigned *flag, long long cycles) {
    for (long long start = clock64(); !*flag && clock64() - start < cycles;) {}
}
"""

HOLD_PTX = b"""\
.version 7.0
.target sm_50
.address_size 64

.visible .entry hold(.param .u64 flag, .param .u64 cycles)
{
    .reg .pred over;
    .reg .u32 raised;
    .reg .u64 address, limit, now;

    ld.param.u64 address, [flag];
    ld.param.u64 limit, [cycles];
    mov.u64 now, %clock64;
    add.u64 limit, limit, now;
again:
    ld.volatile.u32 raised, [address];
    setp.ge.u32 over, raised, 1;
    @over bra done;
    mov.u64 now, %clock64;
    setp.ge.u64 over, now, limit;
    @over bra done;
    bra again;
done:
    ret;
}
"""
