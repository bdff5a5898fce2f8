"""A program that PyInstaller or the like has bundled with Python. It has no interpreter but itself."""

import sys

CHILD_FLAG = "--gpurt-child"
serves_as_child = False  # it has called `freeze_support`, so a copy of it would answer that flag


def is_frozen() -> bool:
    return bool(getattr(sys, "frozen", False))
