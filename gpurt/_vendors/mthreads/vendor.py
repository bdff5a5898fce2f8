"""Moore Threads' parts."""

from __future__ import annotations

from ..._backend import vendor as backend
from ..._backend.vendor import Vendor, part


class MooreThreads(Vendor):
    """It has no `ranges`: MTTX, the counterpart of NVTX, has no library to load."""

    @part
    def driver(self) -> type[backend.NativeDriver]:
        from .driver import MusaDriver

        return MusaDriver

    @part
    def facts(self) -> backend.Facts:
        from .facts import MooreThreadsFacts

        return MooreThreadsFacts()

    @part
    def masks(self) -> backend.Masks:
        from .masks import MusaMasks

        return MusaMasks()

    @part
    def scanner(self) -> backend.Scanner:
        from .scan import MooreThreadsScanner

        return MooreThreadsScanner(self)

    @part
    def advice(self) -> backend.Advice:
        from .advice import MooreThreadsAdvice

        return MooreThreadsAdvice()

    @part
    def monitor(self) -> type[backend.Monitor]:
        from .monitor import MooreThreadsMonitor

        return MooreThreadsMonitor
