"""The README's and the manual's code runs, and their links lead somewhere."""

import re
import shlex

import pytest

import gpurt
from tests.support import child, standins

PAGES = sorted([child.ROOT / "README.md", *(child.ROOT / "docs").rglob("*.md")])


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (child.ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("machine", [*standins.PLATFORMS, "h100:2"])
def test_the_readmes_code_and_the_examples_run_everywhere(machine):
    env = standins.setup(machine).env if machine in standins.PLATFORMS else {"GPURT_SIMULATE": machine}
    for code in (*blocks("README.md", "python"), blocks("docs/guides/work.md", "python")[0]):
        child.run(code, env)
    assert child.run((child.ROOT / "examples/device_query.py").read_text(), env).count("total_memory") == 2
    lines = child.run((child.ROOT / "examples/compiler_guard.py").read_text(), env).splitlines()
    assert lines[1].startswith("device 1: ") and lines[2] == "the caller is still on device 0"


def test_the_guides_kernels_run():
    timing, capturing = blocks("docs/guides/work.md", "python")[1:]
    env = standins.setup("cuda").env
    assert child.run(timing, env, cwd=child.ROOT).endswith(" ms\n")
    child.run(capturing, env, cwd=child.ROOT)


def test_the_readmes_first_command_prints_what_it_shows():
    command, _, shown = blocks("README.md", "console")[0].partition("\n")
    done = child.python(*shlex.split(command.removeprefix("$ python3")))
    assert (done.returncode, done.stdout) == (0, shown)


def test_the_reference_names_every_public_name():
    reference = "".join(page.read_text() for page in PAGES)
    names = (*gpurt.__all__, *gpurt.Properties._fields)
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
