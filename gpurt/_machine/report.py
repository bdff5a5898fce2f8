"""The names that older pickles of a `Machine` look for."""

from .._report.machine import Machine
from .._report.records import Finding, Gpu, PlatformReport

__all__ = ["Finding", "Gpu", "Machine", "PlatformReport"]
