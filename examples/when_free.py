"""Waits until a GPU has enough free memory, and runs a command that sees only that GPU.

    python examples/when_free.py --gib 40 -- python train.py

Nothing is reserved: two of these that wait side by side may both choose the same GPU.
"""

import argparse
import os
import subprocess
import sys
import time

import gpurt

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("--gib", type=float, default=1, help="the free memory that the job needs")
parser.add_argument("--every", type=float, default=5, help="the seconds between two looks")
parser.add_argument("command", nargs="+")
options = parser.parse_args()

gpurt.resolve("gpu")  # with no GPU at all, fail instead of waiting for ever
told = False
while True:
    try:
        device = gpurt.least_busy(min_free=int(options.gib * 2**30))
        break
    except gpurt.NotAvailableError as error:
        if not told:
            print(f"Waiting, since {error}", file=sys.stderr)
        told = True
        time.sleep(options.every)

print(f"Starting on {device}", file=sys.stderr)
sys.exit(subprocess.call(options.command, env=os.environ | gpurt.visibility_env([device])))
