"""MUSA_VISIBLE_DEVICES, which is taken to be read as NVIDIA's is."""

from ..._backend.masks import Masks
from ..nvidia.masks import CudaMask


class MusaMasks(Masks):
    variables = ("MUSA_VISIBLE_DEVICES",)
    mask = CudaMask
    hiding_all = ("MUSA_VISIBLE_DEVICES", "-1")
