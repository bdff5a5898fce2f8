#include <cuda_fp16.h>

#include "axpy.h"

extern "C" __global__ void axpy(float a, const __half *x, __half *y, size_t count) {
  size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) y[i] = __float2half(a) * x[i] + y[i];
}

cudaError_t half_axpy(float a, const void *x, void *y, size_t count) {
  if (count == 0) return cudaSuccess;
  const size_t bytes = count * sizeof(__half);
  __half *both = nullptr;
  cudaError_t status = cudaMalloc(&both, 2 * bytes);
  if (status != cudaSuccess) return status;
  status = cudaMemcpy(both, x, bytes, cudaMemcpyHostToDevice);
  if (status == cudaSuccess) status = cudaMemcpy(both + count, y, bytes, cudaMemcpyHostToDevice);
  if (status == cudaSuccess) {
    axpy<<<(count + 255) / 256, 256>>>(a, both, both + count, count);
    status = cudaGetLastError();
  }
  if (status == cudaSuccess) status = cudaMemcpy(y, both + count, bytes, cudaMemcpyDeviceToHost);
  cudaError_t freed = cudaFree(both);
  return status != cudaSuccess ? status : freed;
}
