"""Seeded property tests of the parsers."""

import copy
import json
import random

import pytest

import gpurt
from gpurt._cli import main
from gpurt._report.machine import Machine
from gpurt._system.sysroot import dotted_version
from gpurt._vendors.amd.kfd import gfx_name
from tests.support.machines import SAVED_REPORT

SEEDS = range(3)
ODD_VALUES = [
    *(
        None,
        True,
        0,
        -1,
        1,
        2**63,
        2**70,
        1.5,
        float("inf"),
        "",
        "ok",
        "amd",
        "sm_",
        "gfx",
        "sm_²",
        "\x1b[0m",
    ),
    *([], [0], [1, 2], [[]], ["a"], {}, {"status": "ok"}),
]


def damaged(content, generator):
    at = generator.randrange(len(content) + 1)
    noise = generator.choice(
        [generator.randbytes(4), b"\n", b"-", b"9" * 5000, "²٣".encode(), b"\x1b[2J", b"\0"]
    )
    return generator.choice(
        [b"", content[:at], content[:at] + noise + content[at:], content[:at] + noise + content[at + 4 :]]
    )


def places(value):
    """Every container in a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_os_files_never_raise_and_spare_the_other_cards(tree, seed):
    generator = random.Random(seed)
    tree.nvidia(count=2).amd(count=2, partitions=2).mthreads().jetson()
    tree.write("usr/share/misc/pci.ids", "1002  AMD\n\t74a1  Aqua Vanjaram [Instinct MI300X]\n")
    files = sorted(
        path
        for path in tree.path.rglob("*")
        if path.is_file() and not path.is_symlink() and "dev" not in path.parts[len(tree.path.parts) :]
    )
    intact = tree.intel() and gpurt.probe(drivers=False).gpus[-1]
    for _ in range(60):
        originals = {path: path.read_bytes() for path in generator.sample(files, 6)}
        for path, content in originals.items():
            path.write_bytes(damaged(content, generator))
        machine = gpurt.probe(drivers=False)
        assert machine.gpus[-1] == intact
        assert Machine.from_json(machine.to_json()).gpus == machine.gpus
        assert all((finding.cause + finding.remedy).isprintable() for finding in machine.findings)
        for path, content in originals.items():
            path.write_bytes(content)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_report_with_odd_values_is_refused_or_fully_usable(seed, tmp_path, capsys):
    generator, original, accepted = random.Random(seed), json.loads(SAVED_REPORT.read_text()), 0
    for _ in range(250):
        document = copy.deepcopy(original)
        container, key = generator.choice(list(places(document)))
        if generator.random() < 0.15:
            del container[key]
        else:
            container[key] = generator.choice(ODD_VALUES)
        try:
            machine = Machine.from_json(json.dumps(document))
        except ValueError as refusal:
            assert "report" in str(refusal) and str(refusal).isprintable()
            continue
        accepted += 1
        once = machine.to_json()
        assert Machine.from_json(once).to_json() == once
        assert machine.torch_wheel().reasons
        (tmp_path / "report.json").write_text(once)
        assert main(["doctor", "--simulate", str(tmp_path / "report.json")]) in (0, 1)
        assert "\x1b" not in capsys.readouterr().out
    assert 0 < accepted < 250


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_report_with_damaged_bytes_is_read_or_refused(seed, encoding):
    generator, content, refusals = random.Random(seed), SAVED_REPORT.read_text().encode(encoding), []
    for _ in range(150):
        try:
            Machine.from_json(damaged(content, generator))
        except ValueError as refusal:
            refusals.append(str(refusal))
    assert refusals
    assert all("report" in refusal for refusal in refusals)


@pytest.mark.parametrize("seed", SEEDS)
def test_versions_and_architectures_read_back_as_written(seed):
    generator = random.Random(seed)
    for _ in range(200):
        version = tuple(generator.randrange(700) for _ in range(generator.choice((2, 3))))
        text = ".".join(f"{part:02}" for part in version)
        assert dotted_version(f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {text}  Mon 1.2") == version
        major, minor, stepping = generator.randrange(6, 20), generator.randrange(16), generator.randrange(16)
        name = gfx_name(major * 10000 + minor * 100 + stepping)
        assert (int(name[3:-2]), int(name[-2], 16), int(name[-1], 16)) == (major, minor, stepping)
