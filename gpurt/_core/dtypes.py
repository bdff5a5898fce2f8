"""The floating-point types that each architecture has instructions for, as PyTorch spells them.

A type that is only emulated or converted does not count. docs/reference/catalogue.md has the sources.
"""

_ALL = (
    "float64",
    "float32",
    "tf32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
)
_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")


def native_dtypes(arch: str) -> tuple[str, ...]:
    """The types of an architecture such as sm_90, gfx942, mp_31 or pvc. An unknown one has just float32."""
    family, _, number = arch.partition("_")
    if family == "sm" and number.isdigit():
        found = _nvidia(int(number))
    elif family == "mp" and number.isdigit():
        found = _moore_threads(int(number))
    elif arch.startswith("gfx"):
        found = _amd(arch)
    else:
        found = _intel(arch)
    return in_order({"float32", *found})


def in_order(dtypes: set[str]) -> tuple[str, ...]:
    return tuple(dtype for dtype in _ALL if dtype in dtypes)


def _nvidia(number: int) -> list[str]:
    found = ["float64"]
    if number >= 53:
        found += ["float16"]
    if number >= 80:
        found += ["tf32", "bfloat16"]
    if number >= 89:
        found += _FLOAT8
    return found


def _amd(arch: str) -> list[str]:
    found = ["float64"]
    if not arch.startswith(("gfx6", "gfx7")):
        found += ["float16"]
    if arch.startswith(("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")):
        found += ["bfloat16"]
    if arch.startswith("gfx94"):  # gfx950 lost the tf32 instructions, and its libraries emulate them
        found += ["tf32", "float8_e4m3fnuz", "float8_e5m2fnuz"]
    if arch.startswith(("gfx95", "gfx117", "gfx12")):
        found += _FLOAT8
    return found


def _moore_threads(number: int) -> list[str]:
    found = ["float16"] if number >= 21 else []
    if number >= 22:
        found += ["tf32", "bfloat16"]
    if number >= 31:
        found += ["float64", *_FLOAT8]
    return found


def _intel(arch: str) -> list[str]:
    if arch in ("tgl", "rkl", "adl", "dg1"):
        return ["float16"]
    if arch == "dg2":
        return ["float16", "bfloat16"]
    if arch == "mtl":
        return ["float64", "float16"]
    if arch == "arl-h":
        return ["float64", "float16", "bfloat16"]
    if arch in ("pvc", "bmg", "lnl", "ptl", "wcl", "nvl", "cri"):
        return ["float64", "tf32", "float16", "bfloat16"]
    return []
