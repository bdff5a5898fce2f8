"""The table of what `redirect` replaces in PyTorch. `torch.cuda` itself is in _cuda_module.py."""

import sys
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import torch

from .. import NotSupportedError
from . import _arguments, _compilers, _copies, _cuda_module, _operators, _tensor_types
from ._cuda_module import Change
from ._imports import rebind, when_imported
from ._wrappers import (
    Function,
    builtin,
    by_keyword,
    class_taking_device,
    device_class,
    for_users,
    moving,
    taking,
)

TESTED = "2.7 to 2.14"
# An owner under `torch`, its names, and what makes each one's replacement from the original.
Patch = tuple[str, str, Function]

_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted empty_quantized
    empty_strided eye from_file full full_like hamming_window hann_window kaiser_window linspace logspace
    normal ones ones_like rand rand_like randint randint_like randn randn_like randperm range scalar_tensor
    sparse_bsc_tensor sparse_bsr_tensor sparse_compressed_tensor sparse_coo_tensor sparse_csc_tensor
    sparse_csr_tensor tensor tril_indices triu_indices zeros zeros_like
"""
_NEW = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros"
_backend = taking("backend", convert=_arguments.backends)
_activities = taking("activities", convert=_arguments.activities)


PATCHES: tuple[Patch, ...] = (
    # Devices
    ("", "device", device_class),
    ("", "Event Generator Stream", class_taking_device),
    ("", _FACTORIES, builtin(by_keyword)),
    ("fft", "fftfreq rfftfreq", builtin(by_keyword)),
    ("nested", "as_nested_tensor nested_tensor", taking("device")),
    ("_C._nn", "_parse_to", taking("device", 0)),  # for libraries that override `Module.to`
    ("_ops.OpOverload", "__init__", _operators.translating),
    ("_ops.OpOverloadPacket", "__init__", _operators.translating),
    ("Tensor", _NEW, by_keyword),
    ("Tensor", "to", moving),
    ("Tensor", "is_pinned pin_memory", taking("device", 1)),
    ("Tensor", "cuda", _arguments.tensor_cuda),
    ("Tensor", "is_cuda", _arguments.is_cuda),
    ("Tensor", "type", _tensor_types.converting),
    ("", "set_default_tensor_type", taking("t", 0, _tensor_types.refused_as_default)),
    ("UntypedStorage", "__new__", lambda original: staticmethod(by_keyword(original))),
    ("UntypedStorage", "cuda", _arguments.storage_cuda),
    ("UntypedStorage", "is_cuda", _arguments.holds_cuda("device")),
    ("TypedStorage", "is_cuda", _arguments.holds_cuda("device")),
    ("nn.utils.rnn.PackedSequence", "is_cuda", _arguments.holds_cuda("data.device")),
    ("library.Library", "__init__ impl", taking("dispatch_key", convert=_arguments.dispatch_key)),
    # Mixed precision. The classes are changed in place, so every name for them follows.
    ("autocast", "__init__", taking("device_type")),
    ("amp.autocast_mode", "_cast", taking("device_type")),
    ("GradScaler", "__init__", _arguments.scaler),
    ("cuda.amp", "amp_definitely_not_available", _cuda_module.lacks_amp),
    ("cuda.amp.common", "amp_definitely_not_available", _cuda_module.lacks_amp),
    ("", "is_autocast_enabled", builtin(_arguments.defaulting_to_cuda(0))),
    ("", "set_autocast_enabled", builtin(_arguments.defaulting_to_cuda(1))),
    ("", "get_autocast_dtype set_autocast_dtype", builtin(taking("device_type", 0))),
    ("", "get_autocast_gpu_dtype", builtin(lambda _: lambda: torch.get_autocast_dtype("cuda"))),
    ("", "set_autocast_gpu_dtype", builtin(lambda _: lambda dtype: torch.set_autocast_dtype("cuda", dtype))),
    # Checkpoints. `install` also registers a deserializer.
    ("serialization", "_get_restore_location", taking("map_location", convert=_arguments.locations)),
    # Profilers
    ("profiler.profiler._KinetoProfile", "__init__ toggle_collection_dynamic", _activities),
    ("autograd.profiler.profile", "__init__", _arguments.autograd_profiler),
    # TorchScript
    ("jit", "script", _compilers.scripting),
    ("jit", "load", _compilers.loading),
    ("jit.annotations", "try_ann_to_type", taking("ann", convert=_compilers.annotation)),
)
DISTRIBUTED: tuple[Patch, ...] = (
    ("distributed", "init_process_group new_group", _backend),
    ("distributed.distributed_c10d", "init_process_group new_group", _backend),
    ("distributed.device_mesh", "new_group", _backend),
    ("distributed.device_mesh.DeviceMesh", "__init__", taking("device_type")),
    ("distributed", "is_backend_available", lambda original: for_users(original, _backend(original))),
    ("distributed", "is_nccl_available", partial(for_users, replacement=_arguments.has_collective)),
)
# Dynamo takes seconds to import, so these wait for it.
DYNAMO: tuple[Patch, ...] = (
    ("_dynamo.variables.tensor.TensorVariable", "method_attr_is_cuda", _compilers.traced_is_cuda),
)
NEWER_DYNAMO: tuple[Patch, ...] = (
    ("_dynamo.utils", "build_event", _compilers.rebuilding),
    ("_dynamo.utils", "build_stream", _compilers.rebuilding),
)
CLAIMING_CUDA: tuple[Patch, ...] = (("cuda", "is_available", _cuda_module.is_available),)
# What the replacements rely on, besides their originals.
NEEDED: tuple[Patch, ...] = (
    ("jit._builtins", "_find_builtin _register_builtin", id),
    ("fx.graph", "_register_custom_builtin", id),
    ("serialization", "default_restore_location register_package", id),
    ("nn.parameter.UninitializedTensorMixin", "_allowed_methods", id),
    ("cuda._utils", "_get_device_index", id),
)


def install() -> None:
    _plan(NEEDED)
    distributed = DISTRIBUTED if torch.distributed.is_available() else ()
    replaced = _apply([*_plan((*PATCHES, *distributed)), *_cuda_module.changes(), *_copies.changes()])
    _compilers.introduce(replaced)
    _compilers.cast_in_scripts()
    _operators.translate_existing()
    # A lazy module's parameters allow these by identity.
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods += [torch.Tensor.to, torch.Tensor.cuda]
    # A lower number goes first, and PyTorch's own reader of "cuda" has 20.
    torch.serialization.register_package(9, lambda storage: None, _arguments.restore_storage)
    when_imported("torch._dynamo.variables.tensor", _patch_dynamo)
    when_imported("torch.utils.cpp_extension", _patch_extensions)


def claim_cuda() -> None:
    _patch(CLAIMING_CUDA)


def _patch_dynamo() -> None:
    _patch([*DYNAMO, *(patch for patch in NEWER_DYNAMO if hasattr(_find(patch[0]), patch[1]))])


def _patch_extensions() -> None:
    from . import _extensions  # it imports setuptools

    _patch(_extensions.PATCHES)


def _patch(patches: Iterable[Patch]) -> None:
    _apply(_plan(patches))


def _plan(patches: Iterable[Patch]) -> list[Change]:
    """Makes every replacement before any is put in, so that a failure leaves PyTorch as it was."""
    changes = []
    for path, names, replace in patches:
        for name in names.split():
            try:
                owner = _find(path)
                changes.append((owner, name, replace(getattr(owner, name))))
            except (AttributeError, KeyError) as error:
                raise NotSupportedError(
                    f"PyTorch {torch.__version__} has moved or changed {'.'.join(_words(path))}.{name}, "
                    f"which gpurt.torch must patch: upgrade gpurt, or install a PyTorch from {TESTED}"
                ) from error
    return changes


def _words(path: str) -> list[str]:
    return ["torch", *filter(None, path.split("."))]


def _find(path: str) -> Any:
    """A module that has only just loaded is not yet an attribute of its package."""
    words = _words(path)
    count = next(count for count in range(len(words), 0, -1) if ".".join(words[:count]) in sys.modules)
    return reduce(getattr, words[count:], sys.modules[".".join(words[:count])])


def _apply(changes: Iterable[Change]) -> list[tuple[Any, Any]]:
    """Gives each function or class that was replaced in a module, with its replacement."""
    replaced = []
    for owner, name, new in changes:
        old = getattr(owner, name, None)
        setattr(owner, name, new)
        if callable(old) and not isinstance(owner, type):
            replaced.append((old, new))
    rebind(replaced)
    return replaced
