"""Where an extension finds torch_musa's headers and libraries."""

import os

import torch


def include_paths(musa=False):
    return [os.path.join(os.environ["TORCH_RIG_EXTENSIONS"], "include")]


def library_paths(musa=False):
    return [os.path.join(torch.__path__[0], "lib"), os.path.join(os.environ["TORCH_RIG_EXTENSIONS"], "lib")]
