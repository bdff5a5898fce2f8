"""How a compiler uses gpurt: plan for each device, then run there and leave the caller's device alone."""

import gpurt


def plan(index: int) -> tuple[str, str, int]:
    """Reading properties creates no context, so planning for every device costs no GPU memory."""
    device = gpurt.properties(index)
    dtype, width = ("bfloat16", 2) if "bfloat16" in device.dtypes else ("float32", 4)
    tile, shared_memory = 16, device.shared_memory_per_block_optin or 0
    while 2 * (2 * tile) ** 2 * width <= shared_memory:  # two square tiles must fit
        tile *= 2
    return device.arch or "generic", dtype, tile


def run(index: int) -> None:
    arch, dtype, tile = plan(index)
    with gpurt.device(index), gpurt.profiler_range(f"matmul {tile}x{tile}"):
        print(f"device {gpurt.current_device()}: {arch}, {dtype}, tiles of {tile}")
        gpurt.synchronize()


for index in range(gpurt.device_count()):
    run(index)
print(f"the caller is still on device {gpurt.current_device()}")
