"""Runs Python on a rig, by hand: `python -m tests.rigs amd:7 -m gpurt doctor`.

Before the colon is a folder of tests/rigs. What follows goes to that folder's `rig`, split at commas.
"""

import importlib
import os
import sys

from tests.support import child


def main(name: str, *arguments: str) -> None:
    folder, _, choice = name.partition(":")
    rig = importlib.import_module(f"tests.rigs.{folder}").rig(*filter(None, choice.split(",")))
    # Unlike a test, a person who sets a mask or a driver's variable means it.
    own = {variable: value for variable, value in os.environ.items() if child.is_steering(variable)}
    own.pop("PYTHONDONTWRITEBYTECODE", None)
    os.execve(rig.executable, [rig.executable, *arguments], child.environment(dict(rig.env), own))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
