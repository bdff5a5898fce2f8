"""gpurt as users install it: outside the checkout, into an empty environment."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import child


def run(*command, cwd):
    env = child.environment({"PYTHONPATH": None})
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["a wheel built from the sdist", "a git URL"])
def test_it_installs_alone_and_runs(route, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(child.ROOT / "gpurt", source / "gpurt", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(child.ROOT / name, source)
    if route == "a git URL":
        identity = ("-c", "user.name=tests", "-c", "user.email=tests@example.invalid")
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Add gpurt"]):
            run("git", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    else:
        run(sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source, cwd=tmp_path)
        [package] = tmp_path.glob("gpurt-*-py3-none-any.whl")

    run(sys.executable, "-m", "venv", "--without-pip", "empty", cwd=tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", tmp_path / "empty/bin/python")
    run(*pip, "install", package, cwd=tmp_path)
    assert [entry["name"] for entry in json.loads(run(*pip, "list", "--format=json", cwd=tmp_path))] == [
        "gpurt"
    ]
    assert run(tmp_path / "empty/bin/gpurt", "--simulate", "h100:2", cwd=tmp_path).count("sm_90") == 2
    [installed] = tmp_path.glob("empty/lib/*/site-packages/gpurt")
    assert (installed / "py.typed").exists() and (installed / "_api/names.pyi").exists()
