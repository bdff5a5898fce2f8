#pragma once
#include <cuda_runtime_api.h>

#include <cstddef>

// y = a * x + y over `count` half-precision numbers in host memory.
cudaError_t half_axpy(float a, const void *x, void *y, size_t count);
