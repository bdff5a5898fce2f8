"""NVIDIA's kernel driver and device nodes."""

import os
import time

from ..._backend.scanner import Scanner
from ..._core.failure import Failure
from ..._core.lazy import importing
from ..._core.text import printable
from ..._system.device_nodes import withheld
from ..._system.pci import Card, is_pci_address
from ..._system.sysroot import Sysroot
from . import jetson

_NVIDIA_GPUS = "/proc/driver/nvidia/gpus"


class NvidiaScanner(Scanner):
    kernel_drivers = ("nvidia",)
    install = "Install NVIDIA's driver, and with Secure Boot enrol its signing key"
    pass_in = "`--gpus all`"
    version_file = "/proc/driver/nvidia/version"

    def inspect(self, root: Sysroot, cards: list[Card], patience: float) -> None:
        nodes = self.nodes(root)
        listed = dict.fromkeys(filter(is_pci_address, root.entries(_NVIDIA_GPUS)))
        on_bus = {card.address for card in cards}
        cards += [self.card(address) for address in listed if address not in on_bus]
        for card in cards:
            card.driver = card.driver or ("nvidia" if card.address in listed else None)
        driven = self.driven(root, cards)
        if not driven:
            return
        # NVIDIA's container runtime lists only the GPUs that it has passed in.
        given = [card for card in driven if not listed or card.address in listed]
        for card in set(driven).difference(given):
            card.obstacle = withheld(f"it is not in {_NVIDIA_GPUS}, so it was not passed to this container")
        known = {}
        for card, fields in _read_information(root, given, patience).items():
            card.name = printable(fields["Model"]) if fields.get("Model", "Unknown") != "Unknown" else None
            if fields.get("Device Minor", "").isdigit():
                known[card] = f"nvidia{fields['Device Minor']}"
            if fields.get("GPU Excluded") == "Yes":
                cause = "the nvidia module was told to exclude it"
                card.obstacle = Failure(
                    "gpu-excluded", cause, "Take it out of NVreg_ExcludedGpus and reboot."
                )
        # On a headless host there are no nodes until libcuda first runs this setuid helper.
        made_on_demand = root.exists("/usr/bin/nvidia-modprobe") and not _in_container(root)
        control = nodes.obstacle_at("/dev/nvidiactl")
        for card in given:
            card.obstacle = card.obstacle or control
        nodes.check_numbered(given, "nvidia", known)
        unified_memory = nodes.obstacle_at("/dev/nvidia-uvm")
        if unified_memory and unified_memory.kind == "node-missing":
            remedy = "Run `sudo nvidia-modprobe -u -c0` on the host, then restart any container."
            unified_memory = unified_memory._replace(remedy=remedy)
        for card in given:
            card.doubt = unified_memory
            if made_on_demand and card.obstacle and card.obstacle.kind == "node-missing":
                card.doubt, card.obstacle = card.obstacle, None

    def add_board(self, root: Sysroot, cards: list[Card]) -> str | None:
        board = jetson.find_board(root)
        if board:
            jetson.add_board(root, self.nodes(root), board, cards)
        return "jetson" if board else None

    def has_hidden_gpus(self, root: Sysroot) -> bool:
        return root.exists("/dev/nvidiactl")  # a sandbox may show nothing but the nodes

    def library_fits(self, library: tuple[int, ...], module: tuple[int, ...]) -> bool:
        return library[0] < 100 or library == module  # on Jetson and WSL the file is just libcuda.so.1.1

    def version_text(self, version: tuple[int, ...]) -> str:
        return ".".join(f"{part:02}" for part in version)  # as in 580.65.06


def _in_container(root: Sysroot) -> bool:
    return root.exists("/.dockerenv") or root.exists("/run/.containerenv")


def _read_information(root: Sysroot, cards: list[Card], patience: float) -> dict[Card, dict[str, str]]:
    """Older modules ask the GPU for this file, which wakes a sleeping one and blocks on a hung one."""
    if not patience:
        return {}
    with importing:
        import threading

    paths = {
        card: f"{_NVIDIA_GPUS}/{card.address}/information"
        for card in cards
        if root.text(f"{card.folder}/power/runtime_status") not in ("suspended", "suspending")
    }
    texts: dict[Card, str] = {}

    def read_all() -> None:
        for card, path in paths.items():
            texts[card] = root.text(path) or ""

    reader = threading.Thread(target=read_all, daemon=True)
    deadline = time.monotonic() + patience
    try:
        reader.start()
    except RuntimeError:  # no more threads may be started
        return {}
    reader.join(patience)
    # The thread outlives `join` by a moment, and a caller that forked then would be warned about it.
    while os.path.exists(f"/proc/self/task/{reader.native_id}") and time.monotonic() < deadline:
        time.sleep(0.0001)
    found = {}
    for card, path in paths.items():
        if card not in texts:
            root.skipped[path] = "the kernel driver did not answer"
            break
        pairs = (line.partition(":") for line in texts[card].splitlines())
        found[card] = {key.strip(): value.strip() for key, _, value in pairs if value.strip()}
        if texts[card] and "Model" not in found[card]:
            root.garbled(path)
    return found
