"""HSA_OVERRIDE_GFX_VERSION, which makes HIP take a GPU for one of another architecture."""

from .kfd import gfx_name

VARIABLE = "HSA_OVERRIDE_GFX_VERSION"


def is_override(variable: str) -> bool:
    return variable.rstrip("0123456789") in (VARIABLE, f"{VARIABLE}_")  # a suffix names one node


def numbers(value: str) -> list[int] | None:
    parts = value.split(".")
    is_plain = len(parts) == 3 and all(part.isascii() and part.isdigit() and len(part) < 10 for part in parts)
    return list(map(int, parts)) if is_plain else None


def named_arch(value: str) -> str | None:
    parts = numbers(value)
    return gfx_name(parts[0] * 10000 + parts[1] * 100 + parts[2]) if parts and max(parts) < 100 else None


def can_pose_as(arch: str, other: str) -> bool:
    """Only within a generation are the instructions alike. RDNA 1 and 2 share the number 10."""
    return arch[:-2] == other[:-2] and (arch[:-2] != "gfx10" or arch[:-1] == other[:-1])
