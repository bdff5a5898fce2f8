"""One real kernel in each vendor's language: `add_one(dst, src, n)` sets dst[i] = src[i] + 1."""

PTX = b"""\
.version 7.0
.target sm_50
.address_size 64

.visible .entry add_one(.param .u64 dst, .param .u64 src, .param .u32 n)
{
    .reg .pred outside;
    .reg .u32 block, width, thread, i, count;
    .reg .u64 to, from, offset;
    .reg .f32 value;

    mov.u32 block, %ctaid.x;
    mov.u32 width, %ntid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 i, block, width, thread;
    ld.param.u32 count, [n];
    setp.ge.u32 outside, i, count;
    @outside bra done;

    ld.param.u64 to, [dst];
    ld.param.u64 from, [src];
    mul.wide.u32 offset, i, 4;
    add.u64 to, to, offset;
    add.u64 from, from, offset;
    ld.f32 value, [from];
    add.f32 value, value, 0f3F800000;
    st.f32 [to], value;
done:
    ret;
}
"""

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
