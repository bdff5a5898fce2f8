"""Machines that the tests of this folder share."""

from tests.support import standins

SIMULATED = {"cuda": "h100", "hip": "mi300x", "musa": "s5000", "xpu": "b580"}
MASK = {
    "cuda": "CUDA_VISIBLE_DEVICES",
    "hip": "HIP_VISIBLE_DEVICES",
    "musa": "MUSA_VISIBLE_DEVICES",
    "xpu": "ZE_AFFINITY_MASK",
}
UUIDS = "[gpurt.properties(index).uuid for index in range(gpurt.device_count())]"


def laptop():
    """The variables of a machine with one NVIDIA GPU and two of AMD's."""
    return standins.setup("cuda", 1).env | standins.setup("hip", 2).env
