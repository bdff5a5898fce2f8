"""The type of a device argument. It is apart from `DeviceSpec` because `typing` is slow to import."""

from typing import Protocol, SupportsIndex, TypeAlias

from .device_spec import DeviceSpec


class _TorchLike(Protocol):
    @property
    def type(self) -> str: ...

    @property
    def index(self) -> int | None: ...


DeviceLike: TypeAlias = SupportsIndex | str | DeviceSpec | _TorchLike | None
"""An index, text such as `"cuda:1"`, a `DeviceSpec`, a `torch.device`, or `None` for the current device."""
