"""Real PyTorch: its devices are accepted, and it accepts gpurt's names."""

import sys

import pytest

from tests.clients.launchers import EXAMPLES, free_port, launch, mpirun, torchrun
from tests.support import child, standins

pytestmark = pytest.mark.clients


@pytest.mark.parametrize(("platform", "kind"), [("cuda", "cuda"), ("hip", "cuda"), ("xpu", "xpu")])
def test_a_torch_device_is_a_device(platform, kind):
    machine = standins.setup(platform, 2)
    setup = f"""
        import torch
        device = torch.device({kind!r}, 1)
        spec = gpurt.resolve(device)
        assert torch.device(spec.torch_device) == device
        assert spec == gpurt.resolve(torch.device("cuda:1"), portable=True)
        assert gpurt.resolve(torch.device({kind!r})).index is None
        assert gpurt.resolve(torch.device("cpu")).platform == "cpu"
        assert gpurt.collective_backend("nccl", device) in torch.distributed.Backend.backend_list
        assert [*gpurt.visibility_env([device]).values()] == ["1"]
    """
    answer = child.evaluate("str(spec), gpurt.properties(device).uuid", machine.env, setup)
    assert answer == [f"{platform}:1", machine.gpus[1].uuid_text]


@pytest.mark.parametrize("name", ["torchrun", "openmpi", "mpich"])
def test_the_data_parallel_example_trains_on_the_cpu(name):
    launcher = torchrun(2) if name == "torchrun" else mpirun(name, 2)
    printed = launch(
        *launcher, sys.executable, EXAMPLES / "data_parallel.py", env={"MASTER_PORT": free_port()}
    )
    lines = sorted(line for line in printed.splitlines() if line.startswith("rank"))
    assert lines == [f"rank {rank} on cpu over gloo: y = 3.00x + 1.00" for rank in range(2)]
