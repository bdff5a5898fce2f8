"""Which GPU the installed PyTorch was built for. No driver is asked, so a machine with none can build."""

import os
import re
import sys
from importlib.util import find_spec
from typing import Any


def import_torch() -> Any:
    """PyTorch, with Moore Threads' plug-in where that is installed and has not loaded by itself."""
    import torch

    if not hasattr(torch, "musa") and _has_musa_plugin():
        import torch_musa  # noqa: F401
    return torch


def is_built_for(torch: Any, platform: str) -> bool:
    if platform == "musa":
        return hasattr(torch, "musa")
    return platform == "cpu" or bool(getattr(torch.version, platform, None))


def backend_of(torch: Any) -> str | None:
    """The device type that stands in for "cuda", if any has to."""
    return next((name for name in ("musa", "xpu") if is_built_for(torch, name)), None)


def expected_backend() -> str | None:
    """What `backend_of` will say, from the installed files alone."""
    if _has_musa_plugin():
        return "musa"
    spec = None if "torch" in sys.modules else find_spec("torch")
    try:
        with open(os.path.join(os.path.dirname((spec and spec.origin) or ""), "version.py"), "rb") as file:
            return "xpu" if spec and re.search(rb"(?m)^xpu\b.*= *['\"]\w", file.read()) else None
    except OSError:
        return None


def _has_musa_plugin() -> bool:
    return "torch_musa" in sys.modules or find_spec("torch_musa") is not None
