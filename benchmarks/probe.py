"""The probe's cost, against the start of a bare interpreter in the same run.

    python benchmarks/probe.py

The machines are fake trees and stand-in drivers. The exit status is 1 if a target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import gpurt
from tests.support import child, standins
from tests.support.sysroots import Tree

ROUNDS = 21
SLOWEST_DRIVER = 0.2


def medians(*actions: Callable[[], object]) -> list[float]:
    """Seconds for each. They take turns, so that a busy spell hits all alike, after one round to warm up."""
    samples: list[list[float]] = [[] for _ in actions]
    for _ in range(ROUNDS + 1):
        for action, times in zip(actions, samples, strict=True):
            began = time.perf_counter()
            action()
            times.append(time.perf_counter() - began)
    return [statistics.median(times[1:]) for times in samples]


def scan_of(tree: Tree, gpus: int) -> Callable[[], None]:
    def scan() -> None:
        os.environ["GPURT_SYSROOT"] = str(tree)
        assert len(gpurt.probe(drivers=False).gpus) == gpus

    return scan


def probe_of(delays: dict[str, float]) -> Callable[[], None]:
    variables = child.no_gpu()
    for name, delay in delays.items():
        variables |= standins.setup(name, 8, start_delay=delay, trace=False, validation=False).env

    def probe() -> None:
        os.environ.update(variables)
        reports = gpurt.probe().platforms
        assert all(len(reports[name].devices) == 8 for name in delays)

    return probe


def server(path: Path, functions: int) -> Tree:
    """Eight GPUs among that many PCI functions, most of them the chipset's."""
    tree = Tree(path).nvidia(count=8)
    for _ in range(functions - 8):
        tree.pci(0x8086, 0x3451, 0x088000)
    return tree


def crowd(path: Path, gpus: int) -> Tree:
    return (
        Tree(path)
        .nvidia(count=gpus // 4)
        .amd(count=gpus // 4)
        .mthreads(count=gpus // 4)
        .intel(count=gpus // 4)
    )


def show(what: str, seconds: float, ratio: float, unit: str, limit: float) -> bool:
    verdict = "ok" if ratio <= limit else "MISSED"
    print(f"{what:<46}{seconds * 1000:8.1f} ms {ratio:6.2f} {unit}, at most {limit}: {verdict}")
    return ratio <= limit


def main(folder: Path) -> int:
    # An environment with no packages, since the development one makes every start slower.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "bare"], check=True)
    for variable in filter(child.is_steering, list(os.environ)):
        del os.environ[variable]

    def start() -> None:
        subprocess.run([folder / "bare/bin/python", "-c", "pass"], check=True)

    bare, scan = medians(start, scan_of(server(folder / "server", 128), 8))
    print(
        f"{'a bare interpreter start':<46}{bare * 1000:8.1f} ms, with {os.cpu_count()} cores for the children"
    )
    met = [show("scan: 8 GPUs among 128 PCI functions", scan, scan / bare, "starts", 1)]
    for what, build, gpus in (("PCI functions", server, (8, 8)), ("GPUs", crowd, (500, 2000))):
        small, large = medians(
            *(
                scan_of(build(folder / f"{what} {size}", size), n)
                for size, n in zip((500, 2000), gpus, strict=True)
            )
        )
        met += [show(f"scan: 2,000 {what}", large, large / small / 4, "of the cost of each among 500", 1.5)]
    for what, delays in (
        ("one driver", {"cuda": SLOWEST_DRIVER}),
        ("two drivers", {"cuda": SLOWEST_DRIVER, "xpu": 0.1}),
        ("four drivers", {"cuda": SLOWEST_DRIVER, "hip": 0.1, "musa": 0.1, "xpu": 0.1}),
    ):
        bare, full = medians(start, probe_of(delays))
        extra = full - SLOWEST_DRIVER
        met += [show(f"probe beyond the slowest driver: {what}", extra, extra / bare, "starts", 3)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
