"""Other projects' examples, as published, train on the rig to the loss that they reach on the CPU."""

import os
import re
from pathlib import Path

import pytest

from tests.rigs import torch as rig
from tests.support import child, components
from tests.torch_adapter.helpers import python_on_musa

DOUBLES = Path(__file__).with_name("doubles")
# The script, its arguments, and those that keep it on the CPU.
EXAMPLES = {
    "ignite": ("mnist/mnist.py", "--epochs=3 --lr=0.1 --batch_size=32", ""),  # it asks is_available()
    "opacus": ("mnist.py", "--epochs=3 --lr=0.5 --sigma=0.3", "--device=cpu"),  # it takes "cuda" for granted
}


def losses(printed):
    return [float(number) for number in re.findall(r"(?i)loss: (\d+\.\d+)", printed)]


@pytest.mark.parametrize("project", EXAMPLES)
def test_an_unchanged_example_reaches_the_cpus_loss(project, tmp_path):
    folder = components.path(project)
    script, arguments, for_cpu = EXAMPLES[project]
    command = [folder / "examples" / script, *arguments.split()]
    path = os.pathsep.join(map(str, (child.ROOT, DOUBLES, folder)))
    on_cpu = python_on_musa(*command, *for_cpu.split(), env={"PYTHONPATH": path}, cwd=tmp_path)
    path += f"{os.pathsep}{rig.FOLDER}"
    on_gpu = python_on_musa("-m", "gpurt.torch", *command, env={"PYTHONPATH": path}, cwd=tmp_path)
    assert on_cpu.endswith("device: 0\n") and int(on_gpu.split()[-1]) > 1000
    assert losses(on_gpu) == pytest.approx(losses(on_cpu), abs=1e-4)
    assert losses(on_gpu)[2] < 0.9 * losses(on_gpu)[0]
