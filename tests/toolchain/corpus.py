"""Real command lines of nvcc."""

import re
import shlex
from pathlib import Path

_TEXT = Path(__file__).with_name("nvcc_lines.txt").read_text()
LINES = {
    name: shlex.split(line) for name, line in re.findall(r"^# (\S+), https.*\n(.+)", _TEXT, re.MULTILINE)
}
