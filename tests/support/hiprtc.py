"""Builds AMD code objects with the hiprtc beside a HIP runtime, sharing no code with gpurt."""

import ctypes
import functools
from pathlib import Path


@functools.cache
def code_object(source: str, arch: str, runtime: str | Path) -> bytes:
    library = ctypes.CDLL(str(runtime))
    if not hasattr(library, "hiprtcCreateProgram"):  # from HIP 6 on it is a library of its own
        major = Path(runtime).name.partition(".so")[2][:2]
        library = ctypes.CDLL(str(Path(runtime).with_name(f"libhiprtc.so{major}")))
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    library.hiprtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels", 0, None, None)
    options = (ctypes.c_char_p * 1)(f"--offload-arch={arch}".encode())
    failed = library.hiprtcCompileProgram(program, 1, options)
    measure, read = ("ProgramLogSize", "ProgramLog") if failed else ("CodeSize", "Code")
    library[f"hiprtcGet{measure}"](program, ctypes.byref(size))
    result = ctypes.create_string_buffer(size.value)
    library[f"hiprtcGet{read}"](program, result)
    library.hiprtcDestroyProgram(ctypes.byref(program))
    assert not failed, result.value.decode()
    return result.raw
