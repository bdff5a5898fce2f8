"""What each vendor's kernel driver says of its cards, and which device nodes they need."""

from __future__ import annotations

import os
import time

from .._core.text import printable
from .._system.device_nodes import check_numbered_nodes, obstacle_at, obstacle_at_all, withheld
from .._system.pci import Card, Obstacle, is_pci_address, render_nodes_by_address
from .._vendors.amd.kfd import read_topology

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._system.sysroot import Sysroot

_NVIDIA_GPUS = "/proc/driver/nvidia/gpus"
# The kernel drivers that the vendor's library can use, and how to get one.
_DRIVERS = {
    "nvidia": (("nvidia",), "Install NVIDIA's driver, and with Secure Boot enrol its signing key"),
    "amd": (
        ("amdgpu",),
        "Install a kernel and firmware whose amdgpu knows this card, and boot without nomodeset",
    ),
    "mthreads": (("mtgpu",), "Install Moore Threads' driver package, which holds the mtgpu module"),
    "intel": (("i915", "xe"), "Install a kernel and firmware whose i915 or xe knows this GPU"),
}
_VERSION_FILES = {"nvidia": "/proc/driver/nvidia/version", "mthreads": "/proc/driver/musa/version"}


def inspect(root: Sysroot, vendor: str, cards: list[Card], patience: float) -> None:
    """Complete the cards of one vendor, and add those that only its kernel driver lists.

    `patience` is how many seconds may go on files that a hung kernel driver would block. With 0 they stay
    unread.
    """
    if vendor == "nvidia":
        _inspect_nvidia(root, cards, patience)
    elif vendor == "amd":
        _inspect_amd(root, cards)
    elif vendor == "mthreads":
        _inspect_mthreads(root, cards)
    else:
        driven = _driven(root, vendor, cards)
        for card, nodes in zip(driven, _render_nodes(root, driven), strict=True):
            card.obstacle = obstacle_at_all(root, vendor, nodes)


def _driven(root: Sysroot, vendor: str, cards: list[Card]) -> list[Card]:
    """The cards under the right kernel driver, with its version. The others get their obstacle."""
    wanted, install = _DRIVERS[vendor]
    versions: dict[str, tuple[int, ...] | None] = {}
    driven = []
    for card in cards:
        if card.driver is None:
            remedy = f"{install}. If it is installed, `dmesg` says why it did not take the card."
            card.obstacle = Obstacle("no-kernel-driver", "no kernel driver is bound to it", remedy)
        elif "vfio" in card.driver or card.driver in ("pci-stub", "pciback"):
            cause = f"it is reserved for a virtual machine by {card.driver}"
            card.obstacle = Obstacle("passthrough", cause, f"To use it here, bind it to {wanted[0]} instead.")
        elif card.driver not in wanted:
            cause = f"its kernel driver is {card.driver}, and compute needs {' or '.join(wanted)}"
            remedy = f"{install}. Then blacklist {card.driver} and reboot."
            card.obstacle = Obstacle("wrong-kernel-driver", cause, remedy)
        else:
            if card.driver not in versions:
                versions[card.driver] = root.version(f"/sys/module/{card.driver}/version") or (
                    root.version(_VERSION_FILES[vendor]) if vendor in _VERSION_FILES else None
                )
            card.version = versions[card.driver]
            driven.append(card)
    return driven


def _render_nodes(root: Sysroot, cards: list[Card]) -> list[list[str]]:
    found = [
        [f"/dev/dri/{name}" for name in root.entries(f"{card.folder}/drm") if name.startswith("renderD")]
        for card in cards
    ]
    by_address = {} if all(found) else render_nodes_by_address(root)
    return [
        nodes or list(by_address.get(card.address or "", ())[1:])
        for card, nodes in zip(cards, found, strict=True)
    ]


def _inspect_nvidia(root: Sysroot, cards: list[Card], patience: float) -> None:
    listed = dict.fromkeys(filter(is_pci_address, root.entries(_NVIDIA_GPUS)))
    on_bus = {card.address for card in cards}
    cards += [Card("nvidia", address) for address in listed if address not in on_bus]
    for card in cards:
        card.driver = card.driver or ("nvidia" if card.address in listed else None)
    driven = _driven(root, "nvidia", cards)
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
            card.obstacle = Obstacle("gpu-excluded", cause, "Take it out of NVreg_ExcludedGpus and reboot.")
    # On a headless host there are no nodes until libcuda first runs this setuid helper.
    made_on_demand = root.exists("/usr/bin/nvidia-modprobe") and not _in_container(root)
    control = obstacle_at(root, "nvidia", "/dev/nvidiactl")
    for card in given:
        card.obstacle = card.obstacle or control
    check_numbered_nodes(root, given, "nvidia", known)
    unified_memory = obstacle_at(root, "nvidia", "/dev/nvidia-uvm")
    if unified_memory and unified_memory.code == "node-missing":
        remedy = "Run `sudo nvidia-modprobe -u -c0` on the host, then restart any container."
        unified_memory = unified_memory._replace(remedy=remedy)
    for card in given:
        card.doubt = unified_memory
        if made_on_demand and card.obstacle and card.obstacle.code == "node-missing":
            card.doubt, card.obstacle = card.obstacle, None


def _in_container(root: Sysroot) -> bool:
    return root.exists("/.dockerenv") or root.exists("/run/.containerenv")


def _read_information(root: Sysroot, cards: list[Card], patience: float) -> dict[Card, dict[str, str]]:
    """Older modules ask the GPU for this file, which wakes a sleeping one and blocks on a hung one."""
    if not patience:
        return {}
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


def _inspect_amd(root: Sysroot, cards: list[Card]) -> None:
    topology = read_topology(root)
    by_address = {card.address: card for card in cards}
    render_nodes: dict[Card, list[str]] = {}
    for node in topology.nodes:
        # Some kernels put a partition's number where the PCI function belongs.
        card = by_address.get(node.address) or by_address.get(f"{(node.address or '')[:-1]}0")
        if card is None and node.address is None and by_address:  # a damaged entry
            unmatched = [card for card in cards if card not in render_nodes]
            alike = [card for card in unmatched if card.device_id == node.device_id]
            if not alike and len(cards) > 1:
                continue
            card = (alike or cards)[0]
        if card is None:
            card = Card("amd", node.address, node.device_id)
            cards.append(card)
            if node.address:
                by_address[node.address] = card
        card.driver = card.driver or "amdgpu"
        card.arch = node.arch or card.arch
        card.integrated = card.integrated or (card.integrated if node.integrated is None else node.integrated)
        render_nodes.setdefault(card, []).extend([node.render_node] if node.render_node else [])
    twins = {card.device_id: card for card in render_nodes if card.device_id and card.arch}
    driven = _driven(root, "amd", cards)
    control = obstacle_at(root, "amd", "/dev/kfd") if driven else None
    for card, own_nodes in zip(driven, _render_nodes(root, driven), strict=True):
        card.obstacle = control or obstacle_at_all(root, "amd", render_nodes.get(card) or own_nodes)
        if card in render_nodes:
            continue
        if card.device_id in twins:
            card.arch, card.integrated = twins[card.device_id].arch, twins[card.device_id].integrated
        if topology.withheld:
            card.obstacle = card.obstacle or withheld("a device cgroup hides it in the KFD topology")
        else:
            card.doubt = Obstacle(
                "no-compute-support",
                "it is not in the KFD topology, through which ROCm reaches a GPU",
                "See `dmesg | grep kfd`. The card may be too old, or its slot may lack PCIe atomics.",
            )
            card.obstacle = card.obstacle or (card.doubt if topology.complete else None)


def _inspect_mthreads(root: Sysroot, cards: list[Card]) -> None:
    driven = _driven(root, "mthreads", cards)
    known = {
        card: name
        for card in driven
        for name in root.entries(f"{card.folder}/misc")
        if name.startswith("mtgpu.")
    }
    if driven:
        check_numbered_nodes(root, driven, "mtgpu.", known)
