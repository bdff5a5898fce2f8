"""`redirect`: decides whether to patch PyTorch, and when."""

import os
import sys
import threading

from . import _mask
from ._builds import backend_of, expected_backend, import_torch
from ._imports import Watcher


class _State:
    lock = threading.RLock()
    waiting = False  # for PyTorch to be imported
    mask_carried = False
    patched = False
    cuda_asked_for = False
    cuda_claimed = False


def redirect(*, cuda_available: bool = False) -> None:
    """Makes CUDA-only PyTorch code run on Moore Threads and Intel. Elsewhere it changes nothing.

    It goes by the build of PyTorch that is installed, and starts no driver. If PyTorch is not loaded yet,
    the patches go in as it loads. Calling it again does no harm, and it cannot be undone.

    Args:
        cuda_available: Makes `torch.cuda.is_available()` answer for this GPU, from now on. Scripts need that
            to choose `"cuda"`. It is off by default, since libraries take it to mean NVIDIA's hardware.

    Raises:
        NotSupportedError: This PyTorch has moved something that must be patched.
        InvalidDeviceError: `CUDA_VISIBLE_DEVICES` names NVIDIA's devices by UUID.

    Example:
        >>> import gpurt.torch
        >>> gpurt.torch.redirect(cuda_available=True)
        >>> import torch
        >>> torch.ones(1, device="cuda" if torch.cuda.is_available() else "cpu")  # on Moore Threads
        tensor([1.], device='musa:0')
    """
    if not isinstance(cuda_available, bool):
        raise TypeError(f"cuda_available must be True or False, not {cuda_available!r}")
    with _State.lock:
        _State.cuda_asked_for |= cuda_available
        is_loaded = "torch" in sys.modules
        if not is_loaded and not _State.waiting:
            # Waiting lets a script set CUDA_VISIBLE_DEVICES in its first lines.
            _State.waiting = True
            Watcher(["torch", "torch_musa"], _patch, before=_carry_mask).start()
    if is_loaded:
        _patch()


def _carry_mask() -> None:
    if not _State.mask_carried and (backend := expected_backend()):
        _mask.carry(backend, in_time="torch_musa" not in sys.modules or "torch._C" not in sys.modules)
        _State.mask_carried = True


def _patch() -> None:
    _carry_mask()
    torch = import_torch()
    backend = backend_of(torch)
    if backend is None:
        return
    from . import _patches

    with _State.lock:
        if not _State.patched:
            if not _State.mask_carried:
                _mask.carry(backend, in_time=False)
                _State.mask_carried = True
            _patches.install()
            _State.patched = True
            _watch_mask(getattr(torch, backend), backend)
        if _State.cuda_asked_for and not _State.cuda_claimed:
            _patches.claim_cuda()
            _State.cuda_claimed = True


def _watch_mask(module: object, backend: str) -> None:
    """CUDA obeys a mask that is set after `import torch`. Here that must at least not pass in silence."""
    seen = os.environ.get(_mask.CUDA)

    def check() -> None:
        if os.environ.get(_mask.CUDA) != seen:
            _mask.carry(backend, in_time=False)

    if on_start := getattr(module, "_lazy_call", None):
        on_start(check)
