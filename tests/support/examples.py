"""Finds the examples in the manual, and runs them as a reader would. CONTRIBUTING.md has the rules."""

import json
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.rigs import torch as torch_rig
from tests.support import child, nvrtc, standins
from tests.toolchain import compilers

PAGES = sorted(
    [*child.ROOT.glob("*.md"), *(child.ROOT / "docs").rglob("*.md"), *(child.ROOT / "examples").rglob("*.md")]
)
# What an example needs beyond the test tools, by the pytest marker of the layer that has it.
NEEDS = {
    "compilers": r"\b(compile_image|find_compiler)\(",
    "clients": r"(?s)\A(?!.*\bgpurt\.torch\b).*\b(import|from) torch\b",
    "adapter": r"\bgpurt\.torch\b",
}

_BLOCK = re.compile(
    r"^(?:<!-- (on|from): (.+?) -->\n\n?)?( *)```(\w*)\n(.*?)^\3```$", re.DOTALL | re.MULTILINE
)
_RUNS_GPURT = re.compile(r"(^|[(;&|] *|-m |=\S+ )gpurt\b|\bpython3? examples/")
_DOCTEST = """
import doctest, json, sys
import gpurt

runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
for name, text in json.load(sys.stdin).items():
    runner.run(doctest.DocTestParser().get_doctest(text, {"gpurt": gpurt}, name, None, None))
    gpurt.set_device(0)
"""


class Block(NamedTuple):
    """A fenced block of a page. `machine` and `source` come from a comment above it."""

    place: str
    language: str
    text: str
    machine: str | None
    source: str | None


def blocks(page: Path) -> list[Block]:
    text = page.read_text(encoding="utf-8")
    found = []
    for match in _BLOCK.finditer(text):
        place = f"{page.relative_to(child.ROOT)}:{text.count(chr(10), 0, match.start(5))}"
        note = {match[1]: match[2]}
        found.append(Block(place, match[4], textwrap.dedent(match[5]), note.get("on"), note.get("from")))
    return found


def without_blocks(text: str) -> str:
    return _BLOCK.sub("", text)


def needs(code: str) -> tuple[str, ...]:
    return tuple(marker for marker, pattern in NEEDS.items() if re.search(pattern, code))


def marks(needed: tuple[str, ...]) -> list[pytest.MarkDecorator]:
    return [getattr(pytest.mark, marker) for marker in needed]


def environment(needed: tuple[str, ...] = (), machine: str | None = None) -> dict[str, str]:
    """Two stand-in GPUs of `machine`'s platform, by default NVIDIA's, or else that simulated machine."""
    if "adapter" in needed:
        return torch_rig.environment() | {"GPURT_SIMULATE": machine or "s4000:2"}
    machine = machine or "cuda"
    env = dict(standins.setup(machine).env) if machine in standins.PLATFORMS else {"GPURT_SIMULATE": machine}
    if machine == "cuda":
        env |= nvrtc.python_path()
    if "compilers" in needed:
        env["CUDA_HOME"] = str(compilers.nvcc_site() / "nvidia/cu13")
    return env


def run_python(code: str, env: dict[str, str], folder: Path) -> str:
    """Runs a script, or a file of tests if that is what it is, and gives what it printed."""
    script = folder / "example.py"
    script.write_text(code, encoding="utf-8")
    runner = ["-m", "pytest", "-q", "-p", "gpurt._pytest_plugin"] if "\ndef test_" in code else []
    done = child.python(*runner, script, env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, cwd=folder)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def run_doctests(docstrings: dict[str, str], env: dict[str, str], folder: Path) -> str:
    """Gives doctest's report, which is empty if every example passed."""
    return child.run(_DOCTEST, env, cwd=folder, input=json.dumps(docstrings))


def gpurt_commands(script: str) -> list[str]:
    """The lines of a shell block that run gpurt. The others install things or run the tests."""
    return [line for line in script.replace("\\\n", "").splitlines() if _RUNS_GPURT.search(line)]


def run_shell(command: str, env: dict[str, str], folder: Path) -> subprocess.CompletedProcess[str]:
    """Runs a command line with this checkout as `gpurt`, and with a `pip` that installs nothing."""
    python = shlex.quote(sys.executable)
    programs = {"gpurt": f"{python} -m gpurt", "python": python, "python3": python, "pip": ":"}
    functions = "".join(f'{name}() {{ {program} "$@"; }}\n' for name, program in programs.items())
    return subprocess.run(
        ["bash", "-o", "pipefail", "-c", functions + command],
        env=child.environment(env),
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
