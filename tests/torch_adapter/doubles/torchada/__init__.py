"""torchada's public face with gpurt behind it, so that its tests can run against gpurt."""

import gpurt.torch.auto  # noqa: F401, I001
import torch


def is_musa_platform():
    return hasattr(torch, "musa")
