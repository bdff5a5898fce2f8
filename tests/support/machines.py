"""What several of the machine's test files share."""

import os
import subprocess
from pathlib import Path

from tests.support import standins

SAVED_REPORT = Path(__file__).parents[1] / "report" / "format_1_report.json"


def codes(machine, severity=None):
    return [finding.code for finding in machine.findings if severity in (None, finding.severity)]


def only(machine, code):
    [finding] = [finding for finding in machine.findings if finding.code == code]
    return finding


def cards(platform, addresses):
    """Stand-in cards at the addresses that a tree gave out."""
    return [standins.gpu(platform, number, pci_bus_id=address) for number, address in enumerate(addresses)]


def compile_library(path, source):
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-x", "c", "-", "-o", str(path)]
    subprocess.run(command, input=source, text=True, check=True)
    return path
