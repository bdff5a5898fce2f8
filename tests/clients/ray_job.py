"""`ray_job.py FOLDER COUNT` runs that many one-GPU tasks at once, and writes down where they land."""

import json
import sys
import time
from pathlib import Path

import ray


@ray.remote(num_gpus=1, num_cpus=0)
def task(folder, number, count):
    from tests.clients.rank import land

    # Ray would hand a finished task's GPU to the next, so none may finish before all have begun.
    Path(folder, f"{number}.begun").touch()
    while len(list(Path(folder).glob("*.begun"))) < count:
        time.sleep(0.05)
    return {"given": [int(gpu) for gpu in ray.get_gpu_ids()], "nvidia": land("nvidia"), "amd": land("amd")}


if __name__ == "__main__":
    folder, count = sys.argv[1], int(sys.argv[2])
    ray.init(
        address="local",
        num_cpus=count,
        num_gpus=count,
        resources={"TPU": 0},  # or Ray might ask a cloud's metadata server about them
        include_dashboard=False,
        object_store_memory=80 * 2**20,
        _node_ip_address="127.0.0.1",
    )
    try:
        results = ray.get([task.remote(folder, number, count) for number in range(count)], timeout=300)
    finally:
        ray.shutdown()
    Path(folder, "results").write_text(json.dumps(results))
