"""What `probe` returns."""

from __future__ import annotations

from types import MappingProxyType

from .._core import PACKAGE
from .._core.lazy import importing
from .._core.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from .records import Finding, Gpu, PlatformReport, Wheel


class Machine(Record):
    """A machine's GPUs, what each driver says of them, and what stands in their way. `probe` gives one.

    Attributes:
        gpus: The GPUs that the operating system shows, whatever masks are set.
        platforms: Each driver's answer, by its platform's name.
        findings: What is wrong or worth knowing, the gravest first.
    """

    __module__ = PACKAGE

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
        with importing:
            from .wheels import choose

        return choose(self, version)

    def to_json(self) -> str:
        """Write the machine report. It holds no host name, user name, home folder or device UUID.

        Example:
            >>> import json
            >>> json.loads(gpurt.probe(drivers=False).to_json())["format"]
            1
        """
        with importing:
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
        with importing:
            from .reader import read_report

        return read_report(text, Machine)

    # A mapping proxy can be neither hashed nor pickled.
    def __hash__(self) -> int:
        return hash((self.gpus, frozenset(self.platforms.items()), self.findings))

    def __reduce__(self) -> tuple[Any, ...]:
        return Machine, tuple({**self.__dict__, "platforms": dict(self.platforms)}.values())

    def __repr__(self) -> str:
        simulated = f"simulated={self._simulated!r}, " if self._simulated else ""
        members = f"gpus={self.gpus!r}, platforms={dict(self.platforms)!r}, findings={self.findings!r}"
        return f"Machine({simulated}{members})"
