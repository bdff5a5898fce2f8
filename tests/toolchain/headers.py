"""The public names in CUDA's and HIP's real headers.

`python -m tests.toolchain.headers` writes gpurt/toolchain/_hip_names.py from them.
"""

import functools
import itertools
import re
import textwrap
from pathlib import Path

from gpurt.toolchain import _hip_names, _names
from tests.support import components

CUDA_HEADERS = (
    "cuda.h cuda_runtime.h cuda_runtime_api.h driver_types.h driver_functions.h texture_types.h "
    "surface_types.h channel_descriptor.h library_types.h cuda_profiler_api.h cudaProfiler.h cuComplex.h "
    "math_constants.h"
)
PREAMBLE = '''"""HIP's names that the rules in `_names` lead to, from both of CUDA's APIs or from one.

Written by `python -m tests.toolchain.headers`. Each group is a stem and its endings; "." is the stem alone.
"""
'''


def code_of(files) -> str:
    text = "\n".join(file.read_text(errors="replace") for file in files)
    return re.sub(r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|#\s*include[^\n]*', " ", text, flags=re.DOTALL)


@functools.cache
def cuda_code(component: str) -> str:
    return code_of(
        components.path(component) / name for name in CUDA_HEADERS.split() if _has(component, name)
    )


def _has(component: str, name: str) -> bool:
    return (components.path(component) / name).exists()


@functools.cache
def hip_files() -> dict[str, Path]:
    """HIP 7's headers, and HIP 6's where the package of 7 has none: half, bfloat16, complex, constants."""
    files = {}
    for component in ("hip6-headers", "hip7-headers"):
        root = components.path(component)
        files |= {str(file.relative_to(root)): file for file in sorted(root.glob("hip/**/*.h"))}
    return files


@functools.cache
def hip_code() -> str:
    # The profiler's tables go on naming calls that have been removed.
    return code_of(file for name, file in hip_files().items() if "prof" not in name)


@functools.cache
def cuda_names() -> frozenset[str]:
    code = cuda_code("cuda-headers") + cuda_code("cuda12-headers")
    return frozenset(re.findall(r"\b(?:make_)?(?:cuda[A-Z]|cu[A-Z]|CU[a-z_]|CUDA_|CUDART_)\w*", code))


@functools.cache
def hip_names() -> frozenset[str]:
    return frozenset(re.findall(r"\w+", hip_code()))


def vocabulary_module() -> str:
    declared = {name for name in hip_names() if re.match("(make_|i)?(hip|HIP)", name)}
    everything = _names.Vocabulary(declared, declared)
    runtime, driver = set(), set()
    for name in cuda_names():
        if _names.is_api(name) and (found := everything.find(name)):
            (runtime if _names.is_runtime(name) else driver).add(found)
    groups = {"BOTH": runtime & driver, "RUNTIME": runtime - driver, "DRIVER": driver - runtime}
    return PREAMBLE + "".join(f'\n{title} = """\n{_packed(names)}\n"""\n' for title, names in groups.items())


def _packed(names: set[str]) -> str:
    def stem(name: str, words: int) -> str:
        return "".join(re.findall(r"[A-Z]?[a-z]+\d*_?|[A-Z\d]+_?(?![a-z])|.", name)[:words])

    def group(name: str) -> str:
        return next(
            (stem(name, n) for n in (5, 4, 3, 2) if sizes[n].count(stem(name, n)) >= 5), stem(name, 1)
        )

    sizes = {words: [stem(name, words) for name in names] for words in (2, 3, 4, 5)}
    pairs = sorted((group(name), name) for name in names)
    groups = [
        " ".join([start, *(name[len(start) :] or "." for _, name in members)])
        for start, members in itertools.groupby(pairs, key=lambda pair: pair[0])
    ]
    return textwrap.fill(" | ".join(groups), 110)


if __name__ == "__main__":
    Path(_hip_names.__file__).write_text(vocabulary_module())
