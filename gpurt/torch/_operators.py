"""`torch.ops`. Only an operator whose schema has a device is wrapped, so the others cost nothing extra."""

from functools import wraps
from typing import Any

import torch

from ._wrappers import Function, builtin, translated

_DEVICE_TYPES = ("Device", "Optional[Device]")


def translating(original: Function) -> Function:
    """For the constructors of an operator and of its overloads, which PyTorch calls on first use."""

    @wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _wrap(self)

    return __init__


def translate_existing() -> None:
    for namespace in list(torch.ops):
        for packet in list(vars(getattr(torch.ops, namespace)).values()):
            if isinstance(packet, torch._ops.OpOverloadPacket):
                for operator in (packet, *(getattr(packet, name) for name in packet)):
                    _wrap(operator)


def _wrap(operator: Any) -> None:
    is_packet = isinstance(operator, torch._ops.OpOverloadPacket)
    schemas = operator._schemas.values() if is_packet else [operator._schema]
    devices: set[int | str] = set()
    texts: set[int | str] = set()
    for schema in schemas if any("Device" in str(schema) for schema in schemas) else ():
        for position, argument in enumerate(schema.arguments):
            if (kind := str(argument.real_type)) in _DEVICE_TYPES:
                devices |= {position, argument.name}
            elif "str" in kind:
                texts |= {position, argument.name}
    devices -= texts  # another overload takes text there, which must stay as it is
    if not devices:
        return
    original = operator._op

    def call(*args: Any, **kwargs: Any) -> Any:
        for key in devices:
            if key in kwargs:
                kwargs[key] = translated(kwargs[key])
            elif isinstance(key, int) and key < len(args):
                args = (*args[:key], translated(args[key]), *args[key + 1 :])
        return original(*args, **kwargs)

    operator._op = builtin(lambda _: call)(original)
    if is_packet:  # TorchScript knows it by identity
        torch.jit._builtins._register_builtin(operator._op, operator._qualified_op_name)
