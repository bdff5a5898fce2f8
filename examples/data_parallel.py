"""Data-parallel training that starts the same way on NVIDIA, AMD, Moore Threads, Intel and the CPU.

    torchrun --nproc-per-node 4 examples/data_parallel.py
    mpirun -n 4 -x MASTER_ADDR=127.0.0.1 -x MASTER_PORT=29500 python examples/data_parallel.py

It needs a PyTorch that is built for the machine's GPUs: `python -m gpurt wheel` names one.
"""

import os
import sys

import torch
import torch.distributed as dist

import gpurt

# Where each launcher puts a process's rank in the whole job, and the job's size; the innermost first.
WORLD_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def place_in_job() -> tuple[int, int]:
    for rank, size in WORLD_VARIABLES:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    sys.exit("Start this under torchrun, mpirun or srun: the top of the file shows how.")


def main() -> None:
    rank, size = place_in_job()

    # The device and the backend come from one spec, so they cannot be two vendors'.
    spec = gpurt.device_for_local_rank()
    device = torch.device(spec.torch_device)
    if spec.index is not None:
        torch.get_device_module(device).set_device(device)
    dist.init_process_group(spec.collective_backend, rank=rank, world_size=size)

    torch.manual_seed(rank)  # each rank learns y = 3x + 1 from data of its own
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for _ in range(40):
        x = torch.randn(32, 1, device=device)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), 3 * x + 1).backward()
        optimizer.step()

    slope, offset = (parameter.item() for parameter in model.parameters())
    # One write, so that the ranks' lines do not run into each other.
    sys.stdout.write(f"rank {rank} on {spec} over {dist.get_backend()}: y = {slope:.2f}x + {offset:.2f}\n")
    dist.barrier()  # PyTorch can abort a process that exits while its last all-reduce is being cleared away
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
