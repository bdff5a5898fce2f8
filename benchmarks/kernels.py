"""The cache of compiled kernels, and launches with a signature: `python -m benchmarks.kernels`.

It runs the real NVRTC over the stand-in driver, prints Markdown tables of processor time, and exits with 1
if a target is missed.
"""

import platform
import sys
import tempfile

from tests.support import child, nvrtc, standins

ROUNDS = 9
SOURCES = {
    "a small kernel": "",
    "with `cuda_fp16.h` and `cuda_bf16.h`": "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n",
}
ADD_ONE = """
extern "C" __global__ void add_one(float *dst, const float *src, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) dst[i] = src[i] + 1;
}
"""
# The program has used its GPU already, as any that has data for a kernel. The first call pays for imports.
COMPILING = """
import time
gpurt.malloc(4)
def timed(source):
    start = time.process_time()
    gpurt.compile_module(source).kernel("add_one")
    return time.process_time() - start
"""
LAUNCHING = """
import ctypes, time, timeit
from tests.support import standins
module, buffer, stream = gpurt.load_module(standins.image("cuda")), gpurt.malloc(4), gpurt.Stream()
plain, count = module.kernel("add_one"), ctypes.c_int32(0)
typed = module.kernel("add_one", signature=[ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32])
def least(calls):
    timers = [timeit.Timer(call, timer=time.process_time, globals=globals()) for call in calls]
    rounds = [[timer.timeit(1000) / 1000 for timer in timers] for _ in range(100)]
    return [*map(min, zip(*rounds))]
"""
LAUNCHES = {
    "no signature, a `c_int32` made beforehand": "plain.launch(1, 1, buffer, buffer, count, stream=stream)",
    "no signature, a new `c_int32`": "plain.launch(1, 1, buffer, buffer, ctypes.c_int32(0), stream=stream)",
    "a signature, a bare `int`": "typed.launch(1, 1, buffer, buffer, 0, stream=stream)",
    "the same, in clusters": "typed.launch(2, 1, buffer, buffer, 0, stream=stream, cluster=2)",
}


def compile_twice(env: dict[str, str], source: str) -> list:
    """In one new process: the time of its first call, that of a later one, and whether it loaded NVRTC."""
    calls = (
        f"[timed({source!r}), timed({source + '// another'!r}), 'libnvrtc' in open('/proc/self/maps').read()]"
    )
    return child.evaluate(calls, env, COMPILING)


def cache_rows(env: dict[str, str]) -> bool:
    print("| Source | Call of the process | Build | Hit | Ratio | A hit loaded NVRTC |")
    print("| --- | --- | --- | --- | --- | --- |")
    met = True
    for title, includes in SOURCES.items():
        builds, hits = [], []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as cache:
                for results in (builds, hits):
                    results.append(compile_twice(env | {"GPURT_CACHE_DIR": cache}, includes + ADD_ONE))
        assert all(loaded for *_, loaded in builds)
        loaded = "yes" if any(loaded for *_, loaded in hits) else "no"
        for column, call in enumerate(("first", "later")):
            build, hit = (min(result[column] for result in results) * 1000 for results in (builds, hits))
            print(f"| {title} | {call} | {build:.1f} ms | {hit:.2f} ms | {hit / build:.3f} | {loaded} |")
            met &= hit < build / 10 and loaded == "no"
    return met


def launch_rows(env: dict[str, str]) -> bool:
    times = child.evaluate(f"least({list(LAUNCHES.values())})", env, LAUNCHING)
    print("\n| Launch with two buffers and a number | Time | Ratio |\n| --- | --- | --- |")
    for title, seconds in zip(LAUNCHES, times, strict=True):
        print(f"| {title} | {seconds * 1e6:.2f} us | {seconds / times[0]:.2f} |")
    return times[2] <= 1.1 * times[0]


def main() -> int:
    print(f"Python {platform.python_version()} on {platform.machine()}\n")
    env = standins.setup("cuda", trace=False).env | nvrtc.python_path()
    return 0 if cache_rows(env) & launch_rows(env) else 1


if __name__ == "__main__":
    sys.exit(main())
