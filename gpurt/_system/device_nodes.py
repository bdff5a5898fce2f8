"""Whether this process may open a GPU's device nodes. None is opened, since that would wake the GPU."""

from __future__ import annotations

import os
import sys

from .pci import Obstacle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .pci import Card
    from .sysroot import Sysroot

_PASS_IN = {
    "nvidia": "`--gpus all`",
    "amd": "`--device /dev/kfd --device /dev/dri`",
    "mthreads": "Moore Threads' container toolkit and MTHREADS_VISIBLE_DEVICES=all",
    "intel": "`--device /dev/dri`",
}


def missing(vendor: str, what: str) -> Obstacle:
    return Obstacle(
        "node-missing",
        f"{what} does not exist",
        f"Start a container with {_PASS_IN[vendor]}. Outside a container, see `dmesg` for why the kernel "
        "driver made no device node.",
    )


def withheld(cause: str) -> Obstacle:
    return Obstacle("node-withheld", cause, "Ask the container runtime or the job scheduler for this GPU.")


def obstacle_at(root: Sysroot, vendor: str, path: str, access: int = os.R_OK | os.W_OK) -> Obstacle | None:
    """What stands between this process and one node."""
    # The kernel applies ACLs and the device cgroup to this check, as it would to `open`.
    if os.access(root.root + path, access, effective_ids=os.access in os.supports_effective_ids):
        return None
    try:
        status = os.stat(root.root + path)
    except PermissionError:
        folder = os.path.dirname(path)
        return Obstacle("node-permission", f"{folder} may not be searched", f"Run `sudo chmod a+x {folder}`.")
    except OSError:
        return missing(vendor, path)
    if _mode_allows(status, access):
        return withheld(f"{path} is denied to this process by a device cgroup or a security policy")
    group = root.group_name(status.st_gid) or str(status.st_gid)
    if (status.st_mode >> 3) & access != access or status.st_gid == 0:
        remedy = "Have a udev rule give it to a group of yours, such as render, with mode 0660."
    else:
        remedy = (
            f"Run `sudo usermod -aG {group} $USER` and log in again, or start a container with "
            f"`--group-add {status.st_gid}`."
        )
    cause = f"this user may not open {path} (group {group}, mode {status.st_mode & 0o777:04o})"
    return Obstacle("node-permission", cause, remedy)


def _mode_allows(status: os.stat_result, access: int) -> bool:
    if sys.platform == "win32" or os.geteuid() == 0:
        return True
    in_group = status.st_gid in (os.getegid(), *os.getgroups())
    shift = 6 if status.st_uid == os.geteuid() else 3 if in_group else 0
    return (status.st_mode >> shift) & access == access


def obstacle_at_all(root: Sysroot, vendor: str, paths: list[str]) -> Obstacle | None:
    """A partitioned card has many nodes, and any one of them makes it usable."""
    first = None
    for path in paths:
        obstacle = obstacle_at(root, vendor, path)
        if obstacle is None:
            return None
        first = first or obstacle
    return first or missing(vendor, "a render node in /dev/dri")


def check_numbered_nodes(root: Sysroot, cards: list[Card], prefix: str, known: dict[Card, str]) -> None:
    """Check nodes such as /dev/nvidia3, of which each card has one.

    Where the kernel does not say whose a node is, it goes by the order in which cards are numbered at boot,
    so the count of usable cards is right in any case.
    """
    taken = set(known.values())
    spare = {
        name: None
        for name in root.entries("/dev")
        if name.startswith(prefix) and name[len(prefix) :].isdigit() and name not in taken
    }
    nodes = dict(known)
    for position, card in enumerate(cards):
        if card not in nodes and f"{prefix}{position}" in spare:
            nodes[card] = f"{prefix}{position}"
            del spare[nodes[card]]
    left = iter(spare)
    for card in cards:
        name = nodes.get(card) or next(left, None)
        card.obstacle = card.obstacle or (
            obstacle_at(root, card.vendor, f"/dev/{name}")
            if name
            else missing(card.vendor, f"/dev/{prefix}N")
        )
