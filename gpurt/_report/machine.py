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

    Attributes:
        vendor: "nvidia", "amd", "mthreads" or "intel".
        pci_bus_id: Such as "0000:1a:00.0".
        name: The product's name.
        arch: Such as "sm_90" or "gfx942".
        integrated: Whether it shares the system's memory.
        usable: Whether its vendor's kernel driver runs it, and this process may open its device nodes.
        kernel_driver: The driver that is bound to it, such as "nvidia" or "nouveau".
        kernel_driver_version: Such as `(580, 65, 6)`.
        numa_node: The nearest NUMA node.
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
    """What one vendor's driver answered to `probe`.

    Attributes:
        status: "ok", "no-library", "no-device", "error", "timeout", "crashed" or "skipped".
        library: The path of the library that was asked.
        api_version: That library's interface version.
        devices: The visible devices, in the driver's order.
        detail: Why the status is not "ok", for people to read.
    """

    status: str
    library: str | None = None
    api_version: tuple[int, ...] | None = None
    devices: tuple[Properties, ...] = ()
    detail: str | None = None


class Finding(Record):
    """Something about a machine that is wrong or worth knowing.

    Attributes:
        severity: "error" if a GPU cannot be used, else "warning" or "info".
        code: A fixed name for programs to match, such as "node-permission".
        cause: What was found, for people to read.
        remedy: What to do about it.
    """

    severity: str
    code: str
    cause: str
    remedy: str


class Machine(Record):
    """A machine's GPUs, what each driver says of them, and what stands in their way. `probe` gives one.

    Attributes:
        gpus: The GPUs that the operating system shows, whatever masks are set.
        platforms: Each driver's answer, by its platform's name.
        findings: What is wrong or worth knowing, the gravest first.
    """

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
        """Choose the PyTorch build that fits this machine.

        Args:
            version: A release such as "2.14"; by default, the newest known one that fits.

        Returns:
            The choice and its reasons. If nothing fits, its `variant` and `index_url` are `None`.

        Raises:
            TypeError: The version is not text.

        Example:
            >>> with gpurt.testing.simulate("v100"):
            ...     gpurt.probe().torch_wheel("2.14").index_url
            'https://download.pytorch.org/whl/cu126'
        """
        from .wheels import choose

        return choose(self, version)

    def to_json(self) -> str:
        """Write the machine report. It holds no host name, user name, home folder or device UUID.

        Example:
            >>> import json
            >>> json.loads(gpurt.probe(drivers=False).to_json())["format"]
            1
        """
        from .writer import write_report

        return write_report(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> Machine:
        """Read a report that `to_json` or `gpurt --json` wrote.

        Args:
            text: The report. Bytes may be UTF-8 or UTF-16.

        Raises:
            ValueError: The report is malformed, too large, or of a newer format.

        Example:
            >>> machine = gpurt.Machine.from_json(gpurt.probe(drivers=False).to_json())
        """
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
