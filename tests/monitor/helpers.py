import os
import time

from tests.support import child

FIGURES = (
    *("used_memory", "free_memory", "total_memory", "utilization", "power_watts", "power_limit_watts"),
    *("temperature_celsius", "clock_rate_khz", "processes"),
)


def figures(usage):
    """Those that are known."""
    return {name: getattr(usage, name) for name in FIGURES if getattr(usage, name) is not None}


def this_machine():
    """The variables that give a child the machine that the fixtures have set up."""
    return {name: value for name, value in os.environ.items() if child.is_steering(name)}


def set_power_state(tree, address, state):
    tree.write(f"{tree.folder(address)}/power/runtime_status", f"{state}\n")


def set_pid_namespace(tree, number):
    (tree.path / "proc/self/ns").mkdir(parents=True)
    (tree.path / "proc/self/ns/pid").symlink_to(f"pid:[{number}]")


def set_host_memory(tree, total, available):
    tree.write(
        "proc/meminfo", f"MemTotal: {total >> 10:>12} kB\nMemFree: 4 kB\nMemAvailable: {available >> 10} kB\n"
    )


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result
