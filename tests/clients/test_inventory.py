import sys

import pytest

from tests.clients.launchers import EXAMPLES, launch, mpi_prefix, mpirun
from tests.support import standins

pytestmark = pytest.mark.clients


def inventory(*nodes, status):
    """One process for each node, with that node's variables."""
    words = []
    for node in nodes:
        variables = [f"{name}={value}" for name, value in node.items()]
        words += [":", "-n", 1, "env", *variables, sys.executable, EXAMPLES / "cluster_inventory.py"]
    library = {"MPI4PY_LIBMPI": mpi_prefix("openmpi") / "lib" / "libmpi.so.40"}
    return launch(*mpirun("openmpi", 1), *words[3:], env=library, status=status).splitlines()


def test_the_inventory_adds_up_every_nodes_report():
    *nodes, total = inventory(
        *({"GPURT_SIMULATE": name} for name in ("h100:8", "mi300x:4", "h100:2")), status=0
    )
    h100, mi300x = (
        "NVIDIA H100 80GB HBM3 (simulated) [cuda, sm_90]",
        "AMD Instinct MI300X (simulated) [hip, gfx942]",
    )
    assert [line.partition(": ")[2] for line in nodes] == [f"8 x {h100}", f"4 x {mi300x}", f"2 x {h100}"]
    assert total == f"3 nodes, 0 with errors: 10 x {h100}, 4 x {mi300x}"


def test_a_node_whose_driver_crashes_is_listed_and_fails_the_inventory():
    lines = inventory(standins.setup("musa", 1).env, standins.setup("cuda", start_crash=True).env, status=1)
    assert lines[1].endswith(": no usable GPU") and "crashed" in lines[2]
    assert lines[-1] == "2 nodes, 1 with errors: 1 x MTT Stand-in 0 [musa, mp_31]"
