"""What all rigs share: a Python that starts over an emulated card, and the ways in which a test uses it."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from tests.support import child, components

_CALL = """
import importlib, json, sys
function = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])
print("\\n" + json.dumps(function(*json.loads(sys.argv[3]))))
"""


@dataclass(frozen=True)
class Rig:
    """Each method starts a fresh process, since a real driver starts only once and may crash."""

    executable: Path
    """From `launcher`. The children that it starts with `sys.executable` are on the rig too."""
    env: Mapping[str, object] = field(default_factory=dict)
    """Laid over `child.environment()`. A value of None unsets."""

    def python(self, *arguments, env=None, timeout=300, **options) -> subprocess.CompletedProcess:
        """Runs the interpreter with these arguments, and gives the finished process, whatever its status."""
        return subprocess.run(
            [self.executable, *map(str, arguments)],
            env=child.environment(dict(self.env), env),
            capture_output=True,
            text=True,
            timeout=timeout,
            **{"cwd": child.ROOT, **options},
        )

    def run(self, code: str, *arguments, **options) -> str:
        """Runs code that must succeed, and gives what it printed. Real libraries may chatter on stderr."""
        done = self.python("-X", "faulthandler", "-c", textwrap.dedent(code), *arguments, **options)
        assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def call(self, function: Callable, *arguments, **options):
        """Calls a module's function on the rig. Its arguments and its result travel as JSON."""
        printed = self.run(_CALL, function.__module__, function.__name__, json.dumps(arguments), **options)
        return json.loads(printed.splitlines()[-1])

    def suite(self, *arguments, **options) -> dict[str, str]:
        """Runs `pytest --hardware`, which must succeed. Maps each test to "passed", or to why it skipped."""
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.xml")
            pytest = ["-m", "pytest", "--hardware", "-q", "--tb=short", "-p", "no:cacheprovider"]
            pytest += [f"--junit-xml={report}", f"--basetemp={folder}/temporary"]
            # An emulated card has no NVML, and counts its memory in each process apart.
            usage = "--deselect=tests/hardware/test_usage.py::test_"
            pytest += [f"{usage}pynvml", f"{usage}an_allocation"]
            done = self.python(*pytest, *arguments, **options)
            assert done.returncode == 0, f"status {done.returncode}\n{done.stdout[-9000:]}\n{done.stderr}"
            cases = ElementTree.parse(report).iter("testcase")
        return {case.get("name"): _outcome(case) for case in cases}


def _outcome(case: ElementTree.Element) -> str:
    skipped = case.find("skipped")
    return "passed" if skipped is None else skipped.get("message")


def cached(name: str, inputs: Iterable[object], make: Callable[[Path], object]) -> Path:
    """A folder that `make` has filled, once for these inputs. An input that is a file counts by content."""
    digest = hashlib.sha256()
    for item in inputs:
        digest.update(item.read_bytes() if isinstance(item, Path) and item.is_file() else repr(item).encode())
    folder = components.CACHE / "rigs" / f"{name}-{digest.hexdigest()[:12]}"
    finished = folder / ".finished"
    if not finished.exists():
        with components.locked(components.CACHE / "locks" / folder.name):
            if not finished.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                make(folder)
                finished.touch()
    return folder


def build(compiler: str, *arguments: object) -> None:
    """Runs a compiler, which must succeed."""
    if not shutil.which(compiler):
        components.skip_or_fail(f"this rig is built with {compiler}: install it")
    done = subprocess.run([compiler, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def launcher(preload: Iterable[Path], libraries: Iterable[Path] = ()) -> Path:
    """A script that starts this Python, with its packages, under libraries that only it gets.

    Debian's newer libraries need their own release's C library. So where one of the folders in
    `libraries` holds a program loader, Python starts under that one.
    """
    libraries = list(libraries)
    loaders = [folder / "ld-linux-x86-64.so.2" for folder in (*libraries, Path("/lib64"))]
    command = [next(filter(Path.exists, loaders)), "--preload", ":".join(map(str, preload))]
    if libraries:
        command += ["--library-path", ":".join(map(str, libraries))]
    # With --argv0 the script is sys.executable, and the folder around it stands in for this environment.
    script = (
        f'#!/bin/sh\nexec {shlex.join(map(str, command))} --argv0 "$0" {shlex.quote(sys.executable)} "$@"\n'
    )

    def make(folder: Path) -> None:
        home = os.path.dirname(os.path.realpath(sys.executable))
        system = str(sys.prefix == sys.base_prefix).lower()
        (folder / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = {system}\n")
        (folder / "lib").symlink_to(Path(sys.prefix, "lib"))
        (folder / "bin").mkdir()
        (folder / "bin/python").write_text(script)
        (folder / "bin/python").chmod(0o755)

    return cached("python", [script], make) / "bin/python"
