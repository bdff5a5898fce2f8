"""Triton compiles a kernel, and gpurt launches it, with no PyTorch: a cubin on NVIDIA, a code object on AMD.

pip install triton numpy
"""

from ctypes import c_int32, c_void_p

import numpy
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import gpurt

COUNT, BLOCK = 1000, 128


@triton.jit
def add_one(dst, src, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    tl.store(dst + offsets, tl.load(src + offsets, inside) + 1, inside)


device = gpurt.properties()
arch = int(device.arch.removeprefix("sm_")) if device.platform == "cuda" else device.arch
types = {"dst": "*fp32", "src": "*fp32", "n": "i32", "BLOCK": "constexpr"}
compiled = triton.compile(
    ASTSource(add_one, types, constexprs={"BLOCK": BLOCK}), GPUTarget(device.platform, arch, device.warp_size)
)

# Triton adds pointers to scratch memory after the kernel's own parameters. This kernel needs none.
module = gpurt.load_module(compiled.kernel)
scratch = [None] * (len(module.kernel(compiled.name).attributes.parameter_sizes) - 3)
kernel = module.kernel(compiled.name, signature=[c_void_p, c_void_p, c_int32, *[c_void_p] * len(scratch)])

numbers = numpy.arange(COUNT, dtype=numpy.float32)
result, buffer = numpy.empty_like(numbers), gpurt.malloc(numbers.nbytes)
gpurt.copy(buffer, numbers)
threads = compiled.metadata.num_warps * device.warp_size
kernel.launch(
    triton.cdiv(COUNT, BLOCK),
    threads,
    buffer,
    buffer,
    COUNT,
    *scratch,
    shared_memory=compiled.metadata.shared,
)
gpurt.copy(result, buffer)

assert (result == numbers + 1).all()
print(f"Triton's {compiled.name} agrees with NumPy on {device.arch}, with {len(scratch)} scratch pointers")
