"""Images in each form that AMD's compilers write, built around hiprtc's code objects."""

import ctypes
import hashlib
import struct
import zlib

from tests.support import hiprtc

SOURCE = """
struct Three { int a, b, c; };
extern "C" __global__ void store(long *out, long value) { *out = value + blockDim.y - 1; }
extern "C" __global__ void mixed(int *out, char a, short b, Three c, double d) { *out = a + b + c.c + d; }
extern "C" __global__ void nothing() {}
extern "C" __global__ void crowded(int *out) {
    __shared__ int fixed[10000];
    fixed[threadIdx.x] = out[0] + 1;
    __syncthreads();
    out[0] = fixed[out[1] & 63];
}
"""


def code_object(runtime, target="gfx90a", source=SOURCE):
    return hiprtc.code_object(source, target, runtime)


def bundle(objects):
    """From each target's code object. Like clang's, it begins with an empty entry for the host."""
    entries = {"host-x86_64-unknown-linux-gnu-": b""}
    entries |= {f"hipv4-amdgcn-amd-amdhsa--{target}": code for target, code in objects.items()}
    table, body = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries)), b""
    for name, code in entries.items():
        table += struct.pack("<3Q", 4096 + len(body), len(code), len(name)) + name.encode()
        body += code + bytes(-len(code) % 4096)
    return table.ljust(4096, b"\0") + body


def compressed(data, method, version=2):
    packed = zlib.compress(data) if method == "zlib" else _zstd(data)
    layout = {1: "<4sHH0sI8s", 2: "<4sHHII8s", 3: "<4sHHQQ8s"}[version]
    whole = struct.calcsize(layout) + len(packed) if version > 1 else b""
    digest = hashlib.md5(data).digest()  # comgr caches what it has unpacked under this
    return struct.pack(layout, b"CCOB", version, method == "zstd", whole, len(data), digest) + packed


def _zstd(data):
    packed, size = ctypes.create_string_buffer(2 * len(data)), ctypes.c_size_t
    count = ctypes.CDLL("libzstd.so.1").ZSTD_compress(packed, size(len(packed)), data, size(len(data)), 3)
    return packed.raw[:count]
