"""One process over a file store, with Gloo on the loopback interface behind the rig's `mccl`."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = dist.FileStore(str(tmp_path / "store"), 1)
    yield lambda *args, **kwargs: dist.init_process_group(*args, **kwargs, store=store, rank=0, world_size=1)
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("asked", "used"),
    [("nccl", "mccl"), ("NCCL", "mccl"), ("cpu:gloo,cuda:nccl", "cpu:gloo,musa:mccl"), ("gloo", "gloo")],
)
def test_nccl_means_the_backends_collectives(start, asked, used):
    start(backend=asked)
    assert dist.get_backend() == dist.get_backend(dist.new_group([0], None, asked)) == used
    total = torch.ones(1)
    dist.all_reduce(total)
    assert total.item() == 1 and dist.is_nccl_available()


def test_a_mesh_is_on_the_backend(start):
    start(dist.Backend.NCCL)
    for mesh in (init_device_mesh("cuda", (1,)), DeviceMesh("cuda", [0])):
        assert (mesh.device_type, dist.get_backend(mesh.get_group())) == ("musa", "mccl")
    assert DeviceMesh.from_group(dist.group.WORLD, "cuda").device_type == "musa"


@pytest.mark.skipif(torch.__version__ < "2.9", reason="backend_override came with PyTorch 2.9")
def test_a_mesh_takes_nccl_for_one_dimension(start):
    start("gloo")
    mesh = init_device_mesh("cuda", (1, 1), backend_override={1: "nccl"})
    assert dist.get_backend(mesh.get_group(1)) == "mccl"
