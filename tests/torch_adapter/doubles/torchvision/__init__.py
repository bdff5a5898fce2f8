"""The little of torchvision that the public examples use, with made-up digits in place of a download."""

import atexit
import sys

import torch

torch.manual_seed(0)  # the examples set no seed


@atexit.register
def _report():
    rig = sys.modules.get("torch_musa._ops")
    print(f"ops on the device: {rig.count if rig else 0}")
