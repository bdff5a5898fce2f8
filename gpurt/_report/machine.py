"""What `probe` returns."""

from __future__ import annotations

from types import MappingProxyType

from .._core.properties import Properties
from .._core.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from .wheels import Wheel

FORMAT = 1
STATUSES = ("ok", "no-library", "no-device", "error", "timeout", "crashed", "skipped")
SEVERITIES = ("error", "warning", "info")


class Gpu(Record):
    """A GPU as the operating system shows it, with or without a vendor's library. Unknown facts are `None`.

    `usable` means that its vendor's kernel driver runs it and that this process may open its device nodes.
    """

    vendor: str
    pci_bus_id: str | None = None
    name: str | None = None
    arch: str | None = None
    integrated: bool | None = None
    usable: bool = False
    kernel_driver: str | None = None
    kernel_driver_version: tuple[int, ...] | None = None
    numa_node: int | None = None


class PlatformReport(Record):
    """What one vendor's driver answered. `detail` says why, when `status` is not "ok"."""

    status: str
    library: str | None = None
    api_version: tuple[int, ...] | None = None
    devices: tuple[Properties, ...] = ()
    detail: str | None = None


class Finding(Record):
    """Something that is wrong or worth knowing. Severity "error" means that a GPU cannot be used."""

    severity: str
    code: str
    cause: str
    remedy: str


class Machine(Record):
    """A machine's GPUs, what each platform's driver says of them, and what stands in their way."""

    gpus: tuple[Gpu, ...]
    platforms: Mapping[str, PlatformReport]
    findings: tuple[Finding, ...] = ()
    _system: str = "linux"  # or "windows", "darwin"
    _cpu: str = "x86_64"  # or "aarch64"
    _environment: str | None = None  # "wsl" or "jetson"
    _simulated: str | None = None  # the simulated machine's name

    if not TYPE_CHECKING:  # type checkers keep the signature that the fields give

        def __init__(self, *values, **named):
            super().__init__(*values, **named)
            self.__dict__.update(
                gpus=tuple(self.gpus),
                platforms=MappingProxyType(dict(self.platforms)),
                findings=tuple(self.findings),
            )

    def torch_wheel(self, version: str | None = None) -> Wheel:
        """The PyTorch build for this machine: of that release, or of the newest known one that fits."""
        from .wheels import choose

        return choose(self, version)

    def to_json(self) -> str:
        """The format-1 report. It holds no host name, user name, home folder or device UUID."""
        from .writer import write_report

        return write_report(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> Machine:
        """Read a saved report. Bytes may be UTF-8 or UTF-16. A malformed report is a `ValueError`."""
        from .reader import read_report

        return read_report(text)

    # A mapping proxy can be neither hashed nor pickled.
    def __hash__(self) -> int:
        return hash((self.gpus, frozenset(self.platforms.items()), self.findings))

    def __reduce__(self) -> tuple[Any, ...]:
        return Machine, tuple({**self.__dict__, "platforms": dict(self.platforms)}.values())

    def __repr__(self) -> str:
        simulated = f"simulated={self._simulated!r}, " if self._simulated else ""
        members = f"gpus={self.gpus!r}, platforms={dict(self.platforms)!r}, findings={self.findings!r}"
        return f"Machine({simulated}{members})"
