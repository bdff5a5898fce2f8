from setuptools import setup

from gpurt.toolchain import BuildExtension, Extension

setup(
    packages=[],
    ext_modules=[
        Extension(
            "halfaxpy",
            ["src/module.cpp", "src/axpy.cu"],
            depends=["src/axpy.h"],
            extra_compile_args={
                "cxx": ["-O2"],
                "nvcc": ["-O3", "--use_fast_math", "-lineinfo", "-U__CUDA_NO_HALF_OPERATORS__"],
            },
        )
    ],
    cmdclass={"build_ext": BuildExtension},
)
