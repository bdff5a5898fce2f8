"""A launcher's local rank, and the device that goes with it."""

from __future__ import annotations

import os

from gpurt._choosing.resolving import choose, read, visible_devices, what_exists
from gpurt._device_spec import DeviceSpec
from gpurt._errors import InvalidDeviceError

# Innermost first: a task inherits the variables of every launcher around its own.
RANK_VARIABLES = (
    "LOCAL_RANK",  # torchrun
    "OMPI_COMM_WORLD_LOCAL_RANK",  # Open MPI
    "MVP_COMM_WORLD_LOCAL_RANK",  # MVAPICH 3's mpirun_rsh
    "MV2_COMM_WORLD_LOCAL_RANK",  # MVAPICH2's mpirun_rsh
    "MPI_LOCALRANKID",  # Hydra, the mpiexec of MPICH, Intel MPI and MVAPICH
    "FLUX_TASK_LOCAL_ID",  # Flux, whose brokers are often started by one of the next two
    "PALS_LOCAL_RANKID",  # Cray PALS
    "SLURM_LOCALID",  # Slurm, which also sets it, to 0, in a batch script
)


def local_rank() -> int | None:
    """This process's rank among its job's processes on this machine, or `None` outside a launcher."""
    return _launchers_rank()[0]


def device_for_local_rank(
    spec: object = "auto", rank: int | None = None, *, oversubscribe: bool = False
) -> DeviceSpec:
    """The device of platform `spec` that this process should use. It sets nothing.

    `rank` defaults to `local_rank()`. With no rank, or with one visible device, the index is 0.
    Otherwise a rank past the last device raises, or wraps around with `oversubscribe`.
    """
    name, index = read(spec)
    if index is not None:
        raise InvalidDeviceError(
            f"{spec!r} has an index, which the rank is to choose: name only the platform, "
            "or call resolve() to use that very device"
        )
    if rank is None:
        rank, source = _launchers_rank()
    else:
        rank, source = _checked(rank), "the rank argument"
    platform = choose(name, spec)
    if platform is None:
        return DeviceSpec("cpu")
    if not rank:
        return DeviceSpec(platform.name, 0)
    count = len(visible_devices(platform))
    # With one device in sight, the launcher has done the choosing.
    if 1 < count <= rank and not oversubscribe:
        raise InvalidDeviceError(
            f"local rank {rank} (from {source}) has no device of its own: {what_exists(platform)}. "
            f"Start at most {count} processes on this machine, or pass oversubscribe=True to share"
        )
    return DeviceSpec(platform.name, rank % count)


def _launchers_rank() -> tuple[int | None, str | None]:
    for variable in RANK_VARIABLES:
        if (value := os.environ.get(variable)) is not None:
            digits = value.strip()
            if not (digits.isascii() and digits.isdigit() and len(digits) < 10):
                raise InvalidDeviceError(
                    f"{variable}={value!r} is not a local rank: set it to a whole number from 0, or unset it"
                )
            return int(digits), variable
    return None, None


def _checked(rank: int) -> int:
    if isinstance(rank, bool) or not hasattr(rank, "__index__") or not 0 <= rank.__index__() < 1 << 31:
        raise InvalidDeviceError(
            f"rank={rank!r} is not a local rank: give a whole number from 0, or None for the launcher's"
        )
    return rank.__index__()
