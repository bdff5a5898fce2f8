"""AMD's parts."""

from __future__ import annotations

from ..._backend import vendor as backend
from ..._backend.vendor import Vendor, part


class Amd(Vendor):
    @part
    def driver(self) -> type[backend.NativeDriver]:
        from .driver import HipDriver

        return HipDriver

    @part
    def facts(self) -> backend.Facts:
        from .facts import AmdFacts

        return AmdFacts()

    @part
    def masks(self) -> backend.Masks:
        from .masks import HipMasks

        return HipMasks()

    @part
    def scanner(self) -> backend.Scanner:
        from .scan import AmdScanner

        return AmdScanner(self)

    @part
    def advice(self) -> backend.Advice:
        from .advice import AmdAdvice

        return AmdAdvice()

    @part
    def ranges(self) -> backend.NamedRanges:
        from .profiler import RoctxProfiler

        return RoctxProfiler()

    @part
    def rtc(self) -> backend.Rtc:
        from .rtc import Hiprtc

        return Hiprtc()

    @part
    def monitor(self) -> type[backend.Monitor]:
        from .monitor import AmdMonitor

        return AmdMonitor
