"""The part of a desktop application's installer that decides what to download: PyTorch and llama.cpp.

python examples/installer.py [VERSION] [--python 3.12] [--report FILE]
GPURT_SIMULATE=v100 python examples/installer.py
pyinstaller --onefile examples/installer.py
"""

import argparse
import sys
from pathlib import Path

import gpurt
from gpurt import Build

LLAMA_TAG = "b12019"
LLAMA_URL = f"https://github.com/ggml-org/llama.cpp/releases/download/{LLAMA_TAG}"
RDNA = "gfx1030 gfx1031 gfx1032 gfx1100 gfx1101 gfx1102 gfx1150 gfx1151 gfx1200 gfx1201".split()


def llama_builds(machine: gpurt.Machine) -> list[Build]:
    """The release's files for this system, the best first. Check the lists against the tag that you ship."""
    cpu = {"x86_64": "x64", "aarch64": "arm64"}.get(machine.cpu)
    if cpu is None:
        return []
    if machine.system == "darwin":
        return [Build(f"macos-{cpu}.tar.gz", "cpu")]
    on_windows = machine.system == "windows"
    name = ("win-{}" + f"-{cpu}.zip" if on_windows else "ubuntu-{}" + f"-{cpu}.tar.gz").format

    # A driver compiles PTX only from a CUDA that is no newer than its own.
    cubins = ["sm_86", "sm_89", "sm_120a", "sm_121a"]
    builds = [
        Build(name("cuda-13.4"), "cuda", cubins, min_api_version=(13, 0)),
        Build(name("cuda-13.4"), "cuda", [*cubins, "compute_75"], min_api_version=(13, 4)),
    ]
    if cpu == "x64":
        minor = 4 if on_windows else 8
        builds += [
            Build(name(f"cuda-12.{minor}"), "cuda", ["compute_50"], min_api_version=(12, minor)),
            Build(name("rocm-10.0"), "hip", RDNA, min_api_version=(7,)),
        ]
    # Vulkan comes with any vendor's graphics driver.
    builds += [Build(name("vulkan"), platform) for platform in ("cuda", "hip", "xpu", "musa")]
    return [*builds, Build(name("cpu") if on_windows else f"ubuntu-{cpu}.tar.gz", "cpu")]


def main() -> int:
    parser = argparse.ArgumentParser(description="Say what to download for this machine.")
    parser.add_argument("--python", default="3.12", help="the Python that the application brings")
    parser.add_argument(
        "torch", metavar="VERSION", nargs="?", help="a PyTorch release (default: the newest that fits)"
    )
    parser.add_argument("--report", type=Path, help="save the machine's report here, for a bug report")
    options = parser.parse_args()

    machine = gpurt.probe()
    if options.report:
        options.report.write_text(machine.to_json())
    for gpu in machine.gpus:
        memory = f", {gpu.total_memory / 2**30:.0f} GiB" if gpu.total_memory else ""
        state = "usable" if gpu.usable else "not usable"
        say(f"found {gpu.name or gpu.vendor} ({gpu.arch or 'unknown architecture'}{memory}), {state}")

    try:
        wheel = machine.torch_wheel(options.torch, python=options.python)
    except ValueError as error:
        parser.error(str(error))
    llama = machine.choose(llama_builds(machine))
    # The reasons begin with any broken driver. Without them the user gets a CPU build and never learns why.
    say(*dict.fromkeys((*wheel.reasons, *llama.reasons)))

    if wheel.requirement:  # double quotes suit sh, cmd and PowerShell alike
        print(f'python -m pip install "{wheel.requirement}" --index-url {wheel.index_url}')
    if llama.build:
        print(f"{LLAMA_URL}/llama-{LLAMA_TAG}-bin-{llama.build.name}")
        if "-cuda-" in llama.build.name:  # CUDA's own libraries are in a second file
            tag = "" if machine.system == "windows" else f"{LLAMA_TAG}-"
            print(f"{LLAMA_URL}/cudart-llama-{tag}bin-{llama.build.name}")
    return 0 if wheel.requirement and llama.build else 1


def say(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    gpurt.freeze_support()
    sys.exit(main())
