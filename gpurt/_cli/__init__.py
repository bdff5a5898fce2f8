"""The `gpurt` command."""

from .main import main as main
