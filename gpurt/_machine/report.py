"""The names that older pickles of a `Machine` look for."""

from .._report.machine import Finding, Gpu, Machine, PlatformReport

__all__ = ["Finding", "Gpu", "Machine", "PlatformReport"]
