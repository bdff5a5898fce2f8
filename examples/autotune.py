"""Compiles variants of one kernel, drops those that spill, and times the rest.

python examples/autotune.py [COUNT]    on a GPU from NVIDIA, AMD or Moore Threads
"""

import sys
from ctypes import c_int32, c_void_p

import numpy

import gpurt

SOURCE = """
extern "C" __global__ void __launch_bounds__(THREADS) add_one(float *dst, const float *src, int n) {
    int first = blockIdx.x * THREADS * ITEMS + threadIdx.x;
    float held[ITEMS];  // more loads in flight hide more latency, until the registers run out
#pragma unroll
    for (int i = 0; i < ITEMS; i++) held[i] = src[min(first + i * THREADS, n - 1)];
#pragma unroll
    for (int i = 0; i < ITEMS; i++) dst[min(first + i * THREADS, n - 1)] = held[i] + 1;
}
"""
VARIANTS = [(128, 1), (256, 4), (256, 16), (1024, 160)]  # threads in a block, and items for each thread
REPEATS = 10

count = int(sys.argv[1]) if len(sys.argv) > 1 else 1 << 24
numbers = numpy.random.default_rng(0).random(count, numpy.float32)
result = numpy.empty_like(numbers)
source, target = gpurt.malloc(numbers.nbytes), gpurt.malloc(numbers.nbytes)
gpurt.copy(source, numbers)


def microseconds(kernel: gpurt.Kernel, threads: int, items: int) -> float:
    blocks = -(-count // (threads * items))
    gpurt.memset(target, 0)
    kernel.launch(blocks, threads, target, source, count)  # a first launch is slow, so it is only checked
    gpurt.copy(result, target)
    assert (result == numbers + 1).all()

    start, end = gpurt.Event(enable_timing=True), gpurt.Event(enable_timing=True)
    start.record()
    for _ in range(REPEATS):
        kernel.launch(blocks, threads, target, source, count)
    end.record()
    return start.elapsed_time(end) * 1000 / REPEATS


times = {}
print("threads  items  registers  blocks resident  time")
for threads, items in VARIANTS:
    module = gpurt.compile_module(SOURCE, flags=[f"-DTHREADS={threads}", f"-DITEMS={items}"])
    kernel = module.kernel("add_one", signature=[c_void_p, c_void_p, c_int32])
    if spilled := kernel.attributes.local_memory:
        verdict = f"dropped: it spills {spilled} bytes"
    else:
        times[threads, items] = microseconds(kernel, threads, items)
        verdict = f"{times[threads, items]:.1f} us"
    print(
        f"{threads:7}  {items:5}  {kernel.attributes.registers:9}  {kernel.occupancy(threads):15}  {verdict}"
    )

print("best: {} threads with {} items each".format(*min(times, key=times.get)))
