"""The top level's names for describing a machine and choosing among its devices."""

from .._core.architecture import Architecture as Architecture
from .._probe.probe import probe as probe
from .._report.machine import Machine as Machine
from .._report.records import Finding as Finding
from .._report.records import Gpu as Gpu
from .._report.records import PlatformReport as PlatformReport
from .._report.records import Wheel as Wheel
from .._selection.ranks import device_for_local_rank as device_for_local_rank
from .._selection.ranks import local_rank as local_rank
from .._selection.resolve import collective_backend as collective_backend
from .._selection.resolve import resolve as resolve
from .._selection.visibility import visibility_env as visibility_env
from .._vendors.architectures import architecture as architecture
from .platforms import available_platforms as available_platforms
from .platforms import platform as platform
