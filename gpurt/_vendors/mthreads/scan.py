"""Moore Threads' kernel driver and device nodes."""

from ..._backend.scanner import Scanner
from ..._system.pci import ACCELERATOR, DISPLAY, Card
from ..._system.sysroot import Sysroot


class MooreThreadsScanner(Scanner):
    kernel_drivers = ("mtgpu",)
    install = "Install Moore Threads' driver package, which holds the mtgpu module"
    pass_in = "Moore Threads' container toolkit and MTHREADS_VISIBLE_DEVICES=all"
    version_file = "/proc/driver/musa/version"
    pci_classes = (DISPLAY, ACCELERATOR)
    api_name = "MUSA"

    def inspect(self, root: Sysroot, cards: list[Card], patience: float) -> None:
        driven = self.driven(root, cards)
        known = {
            card: name
            for card in driven
            for name in root.entries(f"{card.folder}/misc")
            if name.startswith("mtgpu.")
        }
        if driven:
            self.nodes(root).check_numbered(driven, "mtgpu.", known)

    def has_hidden_gpus(self, root: Sysroot) -> bool:
        return any(name.startswith("mtgpu.") for name in root.entries("/dev"))

    def library_remedy(self, environment: str | None) -> str | None:
        return f"Start the container with {self.pass_in}." if environment not in (None, "wsl") else None

    def library_fits(self, library: tuple[int, ...], module: tuple[int, ...]) -> bool:
        return library[0] <= module[0] + 1  # the library may be one major ahead
