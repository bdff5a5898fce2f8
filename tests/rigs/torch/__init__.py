"""A stand-in for Moore Threads' torch_musa: two working `musa` devices on any build of PyTorch."""

import importlib.metadata
import importlib.util
import os
from pathlib import Path

from tests.rigs.rig import build, cached
from tests.support import child

FOLDER = Path(__file__).parent


def environment():
    """The variables under which `import torch_musa` finds the rig. Its C++ half is built once a PyTorch."""
    torch = Path(importlib.util.find_spec("torch").origin).parent
    source = FOLDER / "backend.cpp"

    def make(folder):
        flags = ["-std=c++20", "-shared", "-fPIC", "-isystem", torch / "include", f"-L{torch / 'lib'}"]
        build("g++", source, *flags, "-lc10", "-ltorch_cpu", "-o", folder / "backend.so")

    built = cached("torch", [source, torch, importlib.metadata.version("torch")], make)
    return {"PYTHONPATH": f"{child.ROOT}{os.pathsep}{FOLDER}", "TORCH_RIG_LIBRARY": str(built / "backend.so")}
