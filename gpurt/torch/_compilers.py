"""Keeps TorchScript, FX and Dynamo working, and makes them read "cuda" as eager code does."""

from collections.abc import Iterable
from functools import wraps
from typing import Any

import torch

from ._wrappers import BACKEND, DEVICE, DISPATCH_KEY, Function, is_pytorch, translated

_ATEN = torch.library.Library("aten", "IMPL")  # its kernels last as long as it does


def introduce(replacements: Iterable[tuple[Any, Any]]) -> None:
    """TorchScript and FX know PyTorch's functions by identity."""
    table = torch.jit._builtins
    for old, new in replacements:
        if op := table._find_builtin(old):
            table._register_builtin(new, op)
        if old is DEVICE:
            torch.fx.graph._register_custom_builtin("device", "from torch import device", new)


def cast_in_scripts() -> None:
    """TorchScript turns an autocast block into these two ops, which otherwise cast only on CUDA."""

    def reduced(tensor: Any, on_gpu: bool, on_cpu: bool, gpu_dtype: Any, cpu_dtype: Any) -> Any:
        return tensor.to(gpu_dtype) if on_gpu and tensor.dtype == torch.float32 else tensor

    def full(tensor: Any, on_gpu: bool, on_cpu: bool) -> Any:
        return tensor.float() if on_gpu and tensor.dtype in (torch.float16, torch.bfloat16) else tensor

    for key in (DISPATCH_KEY, f"Autograd{DISPATCH_KEY}"):
        _ATEN.impl("_autocast_to_reduced_precision", reduced, key)
        _ATEN.impl("_autocast_to_full_precision", full, key)


def annotation(kind: Any) -> Any:
    return torch.device if kind is DEVICE else kind


def scripting(original: Function) -> Function:
    @wraps(original)
    def script(obj: Any, optimize: Any = None, _frames_up: int = 0, *args: Any, **kwargs: Any) -> Any:
        return _rewritten(original(obj, optimize, _frames_up + 1, *args, **kwargs))

    return script


def loading(original: Function) -> Function:
    @wraps(original)
    def load(*args: Any, **kwargs: Any) -> Any:
        return _rewritten(original(*args, **kwargs))

    return load


def _rewritten(scripted: Any) -> Any:
    if isinstance(scripted, torch.jit.ScriptFunction):
        _rewrite(scripted.graph)
    elif isinstance(scripted, torch.jit.ScriptModule):
        for module in scripted.modules():
            for name in module._c._method_names() if hasattr(module, "_c") else ():
                _rewrite(module._c._get_method(name).graph)
    return scripted


def _rewrite(graph: Any) -> None:
    for node in graph.findAllNodes("prim::Constant"):
        if node.output().type().kind() == "DeviceObjType" and node.hasAttribute("value"):
            node.s_("value", translated(node.s("value")))
    for node in (*graph.findAllNodes("aten::cuda"), *graph.findAllNodes("prim::is_cuda")):
        with graph.insert_point_guard(node):
            if node.kind() == "aten::cuda":
                result = graph.insert("aten::to", [node.input(), graph.insertConstant(DEVICE(BACKEND))])
            else:
                kind = graph.insert("prim::type", [graph.insert("prim::device", [node.input()])])
                result = graph.insert("aten::eq", [kind, graph.insertConstant(BACKEND)])
        node.output().replaceAllUsesWith(result)
        node.destroy()
    for node in graph.findAllNodes("aten::device"):  # text that becomes a device at run time
        text = node.inputsAt(0)
        if text.type().kind() == "StringType" and not _is_respelled(text):
            with graph.insert_point_guard(node):
                node.replaceInput(0, _respelled(graph, text))
    attributes = [node.output() for node in graph.findAllNodes("prim::GetAttr")]
    for value in (*graph.inputs(), *attributes):
        if value.type().kind() == "DeviceObjType":
            _respell_device(graph, value)


def _respelled(graph: Any, text: Any) -> Any:
    return graph.insert("aten::replace", [text, *map(graph.insertConstant, ("cuda", BACKEND, 1))])


def _is_respelled(text: Any) -> bool:
    """A graph may come here again, as when it is loaded or its module is scripted twice."""
    return bool(text.node().kind() == "aten::replace" and text.node().inputsAt(2).toIValue() == BACKEND)


def _respell_device(graph: Any, device: Any) -> None:
    """For one that the caller gives as text, or that a module was saved with."""
    users = [use.user for use in device.uses() if use.user.kind() != "aten::str"]
    for user in users:
        with graph.insert_point_guard(user):
            text = _respelled(graph, graph.insert("aten::str", [device]))
            user.replaceInputWith(device, graph.insert("aten::device", [text]))


def traced_is_cuda(original: Function) -> Function:
    """Dynamo answers `is_cuda` by itself, and must say what eager code would."""

    @wraps(original)
    def is_cuda(self: Any, tracer: Any) -> Any:
        if self.device is None or is_pytorch(tracer.f_globals):
            return original(self, tracer)
        return torch._dynamo.variables.ConstantVariable.create(self.device.type == BACKEND)

    return is_cuda


def rebuilding(original: Function) -> Function:
    """For the helpers with which compiled code makes a stream or an event again on each run."""

    @wraps(original)
    def build(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return original(tuple(map(translated, args)), {key: translated(kwargs[key]) for key in kwargs})

    return build
