"""Translations against ROCm's real headers, through the script that checks a whole project."""

import pytest

from tests.toolchain import survey
from tests.toolchain.projects import write

pytestmark = pytest.mark.compilers

MENDED = {
    "guards": """
        #include <cuda_runtime.h>
        #include <cuda_fp16.h>
        #include <cuComplex.h>
        #if !defined(__DRIVER_TYPES_H__) || !defined(__CUDA_RUNTIME_H__) || !defined(__VECTOR_TYPES_H__)
        #error the runtime's guards
        #elif !defined(__CUDA_FP16_TYPES_EXIST__) || !defined(CU_COMPLEX_H_) || defined(CUBLAS_API_H_)
        #error the other guards
        #endif
    """,
    "overloads": """
        template <int A, int B> __global__ void fill(int *p) {}
        __device__ void operator+=(float3 &a, float3 b) {}
        __global__ void add(float3 *p) { p[0] += p[1]; }
        __device__ int symbol;
        struct cudaGraphicsResource *resource;
        void CUDART_CB done(void *) {}
        void f(cudaFuncAttributes a, cudaEvent_t e, cudaGraphExec_t x, cudaGraph_t g, int *p, void **args) {
            cudaFuncSetAttribute(fill<1, 2>, cudaFuncAttributeMaxDynamicSharedMemorySize, 1);
            cudaFuncSetCacheConfig(fill<1, 2>, cudaFuncCachePreferShared);
            cudaFuncGetAttributes(&a, &fill<1, 2>);
            cudaLaunchKernel(fill<1, 2>, 1, 1, args);
            cudaLaunchCooperativeKernel(fill<1, 2>, 1, 1, args);
            cudaOccupancyMaxPotentialBlockSize(p, p, fill<1, 2>);
            cudaEventCreate(&e, cudaEventDisableTiming);
            cudaGraphInstantiate(&x, g);
            cudaHostGetDevicePointer(&p, p, 0);
            cudaMemcpyToSymbolAsync(symbol, p, 4);
            cudaMemcpyFromSymbolAsync(p, symbol, 4);
            cudaLaunchHostFunc(0, done, 0);
        }
    """,
    "spellings": """
        extern "C"__global__ void fill(int *p) { register int i = 0; p[i] = 1; }
        void f(int *p, int n) { dim3 grid = {n, 1, 1}; fill << <grid, n >> 1 >> > (p); }
    """,
    "libraries": """
        #include <cublas_v2.h>
        #include <cufft.h>
        #include <curand_kernel.h>
        #include <cusparse.h>
        #include <nccl.h>
        __global__ void draw(curandState *s, float *x) { curand_init(1, 0, 0, s); *x = curand_uniform(s); }
        void f(cublasHandle_t h, cuComplex *c, float *x, cusparseDnVecDescr_t v, ncclComm_t comm) {
            cublasCscal(h, 1, c, c, 1);
            cublasGemmEx(h, CUBLAS_OP_N, CUBLAS_OP_T, 1, 1, 1, x, x, CUDA_R_32F, 1, x, CUDA_R_32F, 1, x, x,
                         CUDA_R_32F, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT_TENSOR_OP);
            cufftExecC2C(cufftHandle(), c, c, CUFFT_INVERSE);
            cusparseCreateDnVec(&v, 1, x, CUDA_R_32F);
            ncclAllReduce(x, x, 1, ncclFloat, ncclSum, comm, cudaStreamPerThread);
        }
    """,
    "cub": """
        #include <cub/block/block_reduce.cuh>
        __global__ void sum(float *x) {
            using Reduce = cub::BlockReduce<float, 64, cub::BLOCK_REDUCE_RAKING>;
            __shared__ Reduce::TempStorage storage;
            *x = Reduce(storage).Reduce(x[threadIdx.x], cub::Max());
        }
    """,
}


@pytest.mark.parametrize("kind", MENDED)
def test_what_is_translated_in_silence_compiles(kind, tmp_path):
    write(tmp_path, {"main.cu": MENDED[kind]})
    (result,) = survey.survey(tmp_path)
    assert (result.reports, result.errors, result.outcome) == ([], "", "compiles")


def test_the_survey_counts_each_kind_of_file_and_fails_below_the_aim(tmp_path, capsys):
    files = {
        "src/good.cu": '#include "own.h"\n',
        "include/own.h": "cudaStream_t stream;",
        "reported.cu": "#if CUDART_VERSION > 1\n#endif\n",
        "broken.cu": "#include <absent.h>\n",
    }
    write(tmp_path, files)
    assert survey.main([str(tmp_path), "--reported-too"]) == 0
    # The translator does not know types.
    write(tmp_path, {"silent.cu": "__global__ void k(unsigned short *p) { atomicCAS(p, p[1], p[2]); }"})
    capsys.readouterr()
    assert survey.main([str(tmp_path), "--reported-too"]) == 1
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "4 files; 1 left out, as nvcc refuses them too",
        "2 unreported, of which 1 compile",
        "1 reported, of which 1 compile",
    ]
