"""A whole cluster's GPUs, gathered from each node's report. It needs mpi4py.

    mpirun --hostfile HOSTS --map-by ppr:1:node python examples/cluster_inventory.py

The exit status is 1 if any node has a finding that keeps a GPU from being used.
"""

import socket
import sys
from collections import Counter

import gpurt


def devices_of(machine: gpurt.Machine) -> Counter[str]:
    return Counter(
        f"{device.name} [{device.platform}, {device.arch or 'unknown architecture'}]"
        for report in machine.platforms.values()
        for device in report.devices
    )


def listed(devices: Counter[str]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in devices.most_common()) or "no usable GPU"


def main() -> int:
    # A driver that hangs or crashes costs the probe a child process, and the job nothing.
    report = gpurt.probe().to_json()

    from mpi4py import MPI  # only now: some interconnects do not survive the start of a child process

    # A report names no host, so that goes beside it.
    nodes = MPI.COMM_WORLD.gather((socket.gethostname(), report))
    if nodes is None:
        return 0

    total: Counter[str] = Counter()
    faulty = 0
    for host, text in nodes:
        machine = gpurt.Machine.from_json(text)
        total += devices_of(machine)
        print(f"{host}: {listed(devices_of(machine))}")
        errors = [finding for finding in machine.findings if finding.severity == "error"]
        for finding in errors:
            print(f"    {finding.code}: {finding.cause}\n    {finding.remedy}")
        faulty += bool(errors)
    print(f"{len(nodes)} nodes, {faulty} with errors: {listed(total)}")
    return 1 if faulty else 0


if __name__ == "__main__":
    sys.exit(main())
