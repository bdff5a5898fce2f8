"""A gpurt kernel as a PyTorch operator, on an NVIDIA or AMD GPU: python examples/torch_custom_op.py

The operator never names a stream. A launch on tensors goes to PyTorch's current one, and joins its capture.
"""

import functools
from ctypes import c_int64, c_void_p

import torch

import gpurt

SOURCE = """
extern "C" __global__ void multiply(float *out, const float *a, const float *b, long long count) {
    long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = a[i] * b[i];
}
"""
BLOCK = 256


@functools.cache
def kernel_on(device: torch.device) -> gpurt.Kernel:
    module = gpurt.compile_module(SOURCE, device)
    return module.kernel("multiply", signature=[c_void_p, c_void_p, c_void_p, c_int64])


@torch.library.custom_op("example::multiply", mutates_args=(), device_types="cuda")
def multiply(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if (a.dtype, b.dtype, a.shape) != (torch.float32, torch.float32, b.shape):
        raise ValueError("multiply takes two float32 tensors of one shape")
    out, count = a.new_empty(a.shape), a.numel()
    kernel_on(a.device).launch(-(-count // BLOCK), BLOCK, out, a.contiguous(), b.contiguous(), count)
    return out


@multiply.register_fake
def _(a, b):
    return a.new_empty(a.shape)


def keep_inputs(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def gradients(ctx, gradient):
    a, b = ctx.saved_tensors
    return multiply(gradient, b), multiply(gradient, a)


multiply.register_autograd(gradients, setup_context=keep_inputs)


def main():
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        x = torch.arange(4.0, device="cuda").requires_grad_()
        squares = multiply(x, x)
        squares.backward(torch.ones_like(squares))
        print("on a side stream:", squares.tolist())
        print("through autograd:", x.grad.tolist())

    numbers, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        cubes = multiply(multiply(numbers, numbers), numbers)
    for number in (2, 3):
        numbers.fill_(number)
        graph.replay()
        print("from a CUDA graph:", cubes.tolist())


if __name__ == "__main__":
    main()
