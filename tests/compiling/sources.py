ADD_ONE = 'extern "C" __global__ void add_one(float *dst, const float *src, int n) { *dst = *src + 1; }\n'
TEMPLATES = """
template <class T> __global__ void fill(T *dst, T value) { *dst = value; }
namespace tables { __device__ int primes[4] = {2, 3, 5, 7}; }
"""
# Only sm_90a has this instruction.
HOPPER_ONLY = '__global__ void fence() { asm volatile("wgmma.fence.sync.aligned;"); }\n'
C_LIBRARY = """
#include <assert.h>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <stdint.h>
#include <stdio.h>
#include <cuda_runtime.h>
#include <cuda_fp16.h>
static_assert(sizeof(uint64_t) == 8 && sizeof(std::int16_t) == 2 && int8_t(-1) < 0 && INT_MIN < -INT_MAX);
static_assert(FLT_MAX == 0x1.fffffep127f && FLT_MIN == 0x1p-126f && FLT_EPSILON == 0x1p-23f);
static_assert(DBL_MAX == 0x1.fffffffffffffp1023 && DBL_MIN == 0x1p-1022 && DBL_EPSILON == 0x1p-52);
__global__ void uses(__half *x) { assert(x); *x = __float2half(fmaxf(-INFINITY, NAN) + M_PI); }
"""
