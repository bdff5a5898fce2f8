"""Print the pip command for the PyTorch build that fits this machine.

python examples/installer.py [VERSION]
GPURT_SIMULATE=v100 python examples/installer.py
"""

import shlex
import sys

import gpurt


def main(version: str | None = None) -> int:
    machine = gpurt.probe()
    for gpu in machine.gpus:
        state = "usable" if gpu.usable else "not usable"
        print(
            f"found {gpu.name or gpu.vendor} ({gpu.arch or 'unknown architecture'}), {state}", file=sys.stderr
        )
    # A broken set-up deserves a word now, or the user gets a CPU build and never learns why.
    for finding in machine.findings:
        if finding.severity == "error":
            print(f"problem: {finding.cause}\n  {finding.remedy}", file=sys.stderr)

    wheel = machine.torch_wheel(version)
    print(*wheel.reasons, sep="\n", file=sys.stderr)
    if wheel.index_url is None:
        return 1
    requirement = f"torch=={wheel.version}.*"
    print(shlex.join([sys.executable, "-m", "pip", "install", requirement, "--index-url", wheel.index_url]))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
