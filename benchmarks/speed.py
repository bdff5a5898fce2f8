"""gpurt beside a bare ctypes script and NVIDIA's bindings, interleaved in one run.

    python benchmarks/speed.py              on the stand-in drivers
    python benchmarks/speed.py --hardware   on a real NVIDIA GPU, with PyTorch and CuPy where installed

It prints Markdown tables, and exits with 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from chart import draw  # noqa: E402
from rows import TARGETS, UNIT  # noqa: E402

from tests.support import child, standins  # noqa: E402

PEERS = ("cuda-bindings", "cuda.core", "torch", "cupy")
COLD_START_TARGET, MEMORY_TARGET_KIB, WHEEL_TARGET_KIB = 3.0, 1024, 450

# Each imports, counts the devices and reads the first one's properties.
COLD_STARTS = {
    "gpurt": "import gpurt; gpurt.device_count(); gpurt.properties(0)",
    "ctypes": """
from ctypes import CDLL, byref, c_int, c_size_t, create_string_buffer
cuda, value, text = CDLL("libcuda.so.1"), c_int(), create_string_buffer(256)
assert not (cuda.cuInit(0) or cuda.cuDeviceGetCount(byref(value)) or cuda.cuDeviceGetName(text, 256, 0))
assert not cuda.cuDeviceTotalMem_v2(byref(c_size_t()), 0)
assert not (cuda.cuDeviceGetUuid_v2(text, 0) or cuda.cuDeviceGetPCIBusId(text, 32, 0))
assert not any(cuda.cuDeviceGetAttribute(byref(value), number, 0) for number in ATTRIBUTES)
""",
    "cuda-bindings": """
from cuda.bindings import driver as cuda
assert not (cuda.cuInit(0)[0] or cuda.cuDeviceGetCount()[0] or cuda.cuDeviceGetName(256, 0)[0])
assert not (cuda.cuDeviceTotalMem(0)[0] or cuda.cuDeviceGetUuid(0)[0] or cuda.cuDeviceGetPCIBusId(32, 0)[0])
assert not any(cuda.cuDeviceGetAttribute(cuda.CUdevice_attribute(number), 0)[0] for number in ATTRIBUTES)
""",
    "cuda.core": """
from cuda.core import Device
device = Device(0)
device.name, device.compute_capability, device.properties.multiprocessor_count
""",
}
COLD_STARTS_ON_HARDWARE = {
    "torch": "import torch; torch.cuda.device_count(); torch.cuda.get_device_properties(0)",
    "cupy": "from cupy.cuda import runtime; runtime.getDeviceCount(); runtime.getDeviceProperties(0)",
}
TIMED = """
import os, time
ATTRIBUTES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 13, 16, 18, 36, 37, 38, 39, 75, 76, 81, 82, 97)
began = time.perf_counter_ns()
{}
elapsed = time.perf_counter_ns() - began
print(elapsed, int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024)
"""


def output(arguments, env):
    return subprocess.run(
        [sys.executable, *arguments], env=env, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def cold_starts(scripts, env, rounds):
    """The median nanoseconds and resident KiB of each. `-S` keeps start-up hooks from importing."""
    env = env | {"PYTHONPATH": os.pathsep.join([str(HERE.parent), sysconfig.get_path("purelib")])}
    samples = {name: [] for name in scripts}
    for _ in range(rounds + 1):
        for name, script in scripts.items():
            samples[name].append([*map(int, output(["-S", "-c", TIMED.format(script)], env).split())])
    # The first round wrote the bytecode.
    return [
        {name: statistics.median(row[part] for row in rows[1:]) for name, rows in samples.items()}
        for part in (0, 1)
    ]


def wheel_kib():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-m", "build", "-o", folder, HERE.parent], check=True, capture_output=True
        )
        return next(Path(folder).glob("*.whl")).stat().st_size / 1024


def stand_in(platform):
    machine = standins.setup(platform, trace=False, instant=True, validation=False)
    found_by_search = {"GPURT_CUDA_LIBRARY": None, "LD_LIBRARY_PATH": machine.path.parent}
    return child.environment(machine.env, found_by_search if platform == "cuda" else {})


def shown(nanoseconds):
    if nanoseconds is None:
        return ""
    return f"{nanoseconds / 1e6:.1f} ms" if nanoseconds >= 1e5 else f"{nanoseconds:.0f} ns"


def table(header, rows):
    print("", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), sep="\n")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--hardware", action="store_true", help="use this machine's NVIDIA GPU")
    parser.add_argument("--rounds", type=int, default=400, help="how often each contender takes its turn")
    parser.add_argument("--chart", type=Path, help="write an SVG chart of the results here")
    options = parser.parse_args()

    env, scripts = stand_in("cuda") if not options.hardware else dict(os.environ), dict(COLD_STARTS)
    if options.hardware:
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        scripts |= {name: script for name, script in COLD_STARTS_ON_HARDWARE.items() if find_spec(name)}
        if not (find_spec("cuda") and find_spec("cuda.core") and find_spec("cuda.bindings")):
            parser.error("the peers are missing: pip install cuda-bindings cuda-core")

    def calls(platform, env):
        hardware = ["--hardware"] * options.hardware
        return json.loads(output([HERE / "calls.py", platform, str(options.rounds), *hardware], env))

    started, resident = cold_starts(scripts, env, 5 if options.hardware else max(options.rounds // 10, 1))
    times, missed = calls("cuda", env), []

    def verdict(what, figure, limit, unit):
        is_missed = limit is not None and figure > limit
        if is_missed:
            missed.append(what)
        target = "" if limit is None else f"{limit:g}{unit}" + " MISSED" * is_missed
        return [f"{figure:.{0 if unit == ' KiB' else 2}f}{unit}", target]

    unit = min(row.pop(UNIT) for row in times.values())
    peers = [name for name in PEERS if any(name in row for row in times.values())]
    targets = {} if options.hardware else TARGETS  # a real driver adds its own time to the unit
    print(f"The unit, one bare ctypes launch, took {shown(unit)}.")
    rows = [
        [
            what,
            *(shown(row.get(name)) for name in ("gpurt", *peers)),
            *verdict(what, row["gpurt"] / unit, targets.get(what), ""),
        ]
        for what, row in times.items()
    ]
    table(["", "gpurt", *peers, "gpurt, in units", "at most"], rows)

    table(["", *started], [["cold start", *map(shown, started.values())]])
    ratio = started["gpurt"] / started["ctypes"]
    rows = [["cold start over ctypes'", *verdict("cold start", ratio, COLD_START_TARGET, "x")]]
    added = resident["gpurt"] - resident["ctypes"]
    rows.append(
        [
            "resident memory above ctypes after a cold start",
            *verdict("memory", added, MEMORY_TARGET_KIB, " KiB"),
        ]
    )
    if not options.hardware:
        rows.append(["the wheel", *verdict("wheel", wheel_kib(), WHEEL_TARGET_KIB, " KiB")])
    table(["", "measured", "target"], rows)

    if not options.hardware:
        rows = [
            [
                f"{platform}: {what}",
                shown(row["gpurt"]),
                shown(row["ctypes"]),
                f"{row['gpurt'] / row['ctypes']:.2f}x",
            ]
            for platform in ("hip", "xpu")
            for what, row in calls(platform, stand_in(platform)).items()
        ]
        table(["", "gpurt", "ctypes", "ratio"], rows)
    if options.chart:
        compared = {what: row for what, row in times.items() if len(row) > 1}
        options.chart.write_text(draw({"cold start": started} | compared, shown))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
