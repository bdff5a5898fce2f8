"""One process of a job: `rank.py FOLDER [--oversubscribe] [--own-gpu]` writes down where it lands."""

import json
import os
import sys
from pathlib import Path

import gpurt
from tests.support.standins import Driver


def land(spec="auto", *, oversubscribe=False):
    """Take this process's device. `cards` is where the stand-in itself says that work was set up."""
    found = {"rank": gpurt.local_rank()}
    try:
        device = gpurt.device_for_local_rank(spec, oversubscribe=oversubscribe)
    except gpurt.InvalidDeviceError as error:
        return found | {"error": str(error)}
    driver = Driver(device.platform)
    assert not driver.started()
    with gpurt.device(device):
        gpurt.malloc(16, device).free()
    return found | {"device": str(device), "cards": [driver.visible()[index] for index in driver.contexts()]}


if __name__ == "__main__":
    folder, *options = sys.argv[1:]
    if "--own-gpu" in options:  # as a site's wrapper script does, before it runs the program
        narrowed = os.environ | gpurt.visibility_env([gpurt.device_for_local_rank()])
        os.execve(sys.executable, [sys.executable, __file__, folder], narrowed)
    landing = land(oversubscribe="--oversubscribe" in options)
    Path(folder, f"{os.getpid()}.json").write_text(json.dumps(landing))
