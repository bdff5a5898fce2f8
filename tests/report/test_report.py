"""`Machine`, and its format-1 report."""

import codecs
import copy
import json
import os
import pickle
import re

import pytest

import gpurt
from gpurt._report.machine import Machine
from gpurt._report.records import Finding, Gpu, PlatformReport
from tests.support import child
from tests.support.machines import SAVED_REPORT

TEXT = SAVED_REPORT.read_text()
SAVED = Machine.from_json(TEXT)


def changed(path, value):
    document = place = json.loads(TEXT)
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        place = place[key]
    place[last] = value
    return json.dumps(document)


def keys(value):
    if isinstance(value, list):
        return set().union(*map(keys, value))
    return set(value).union(*map(keys, value.values())) if isinstance(value, dict) else set()


def test_the_saved_report_reads_as_it_always_has():
    assert SAVED.gpus[0] == Gpu(
        "nvidia", "0000:01:00.0", "NVIDIA Stand-in 0", "sm_90", False, True, "nvidia", (580, 65, 6), 0
    )
    assert [report.status for report in SAVED.platforms.values()] == [
        "ok",
        "crashed",
        "no-library",
        "no-library",
    ]
    [device] = SAVED.platforms["cuda"].devices
    assert (device.total_memory, device.compute_capability, device.uuid) == (80 << 30, (9, 0), None)
    assert [(finding.severity, finding.code) for finding in SAVED.findings] == [
        ("error", "driver-crashed"),
        ("info", "library-missing"),
    ]
    assert SAVED.torch_wheel("2.12").variant == "cu130"


def test_the_writer_keeps_every_key_of_format_1_and_each_is_documented():
    written = json.loads(SAVED.to_json())
    assert written | {"gpurt": None} == json.loads(TEXT) | {"gpurt": None}
    page = (child.ROOT / "docs/reference/report.md").read_text()
    assert keys(written) - set(re.findall(r"`(\w+)`", page)) == set()


def test_the_optional_keys_are_documented_and_come_back():
    gpu = Gpu("amd", total_memory=1 << 34, cpu_affinity=tuple(range(8192)))
    options = {"_scanned": False, "_libc": "glibc", "_libc_version": (2, 36), "_macos_version": (14,)}
    machine = SAVED._replace(gpus=[gpu], _variables=(("GPURT_PLATFORM", "hip"),), **options)
    assert Machine.from_json(machine.to_json()) == machine == pickle.loads(pickle.dumps(machine))
    page = (child.ROOT / "docs/reference/report.md").read_text()
    assert keys(json.loads(machine.to_json())) - set(re.findall(r"`(\w+)`", page)) == set()
    assert (machine.system, machine.cpu, machine.environment) == ("linux", "x86_64", None)


@pytest.mark.parametrize(
    "pasted",
    [
        f"```json\n{TEXT}```\n",
        f'Here is "mine" {{sic}}:\r\n\r\n~~~\r\n{TEXT}~~~\r\nThanks!',
        f"```{json.dumps(json.loads(TEXT))}```",
        f"$ gpurt --json\n{TEXT}$ ",
        f"[me@host ~]$ gpurt --json\n{TEXT}[me@host ~]$ ",
        f"PS C:\\Users\\me> gpurt --json\n{TEXT}".encode("utf-16"),
        "<details>\n\n" + "".join(f"    {line}" for line in TEXT.splitlines(keepends=True)) + "</details>",
        TEXT.replace(" ", "\xa0"),
    ],
    ids=range(8),
)
def test_a_report_may_be_pasted_with_what_was_around_it(pasted):
    assert Machine.from_json(pasted) == SAVED


@pytest.mark.parametrize(
    ("pasted", "cause"),
    [
        (f"```\n{TEXT}```\n```\n{TEXT}```", "a second report"),
        (f"$ gpurt --json\n{TEXT[:-40]}", "bad JSON at line 1[0-9][0-9]"),
        (TEXT.partition("\n")[2], "bad JSON"),
        (TEXT + "}", "bad JSON"),
    ],
    ids=["two", "cut off", "no first line", "a brace too many"],
)
def test_a_paste_that_is_not_one_whole_report_is_refused(pasted, cause):
    with pytest.raises(ValueError, match=cause):
        Machine.from_json(pasted)


def test_a_machine_is_an_immutable_value():
    assert pickle.loads(pickle.dumps(SAVED)) == copy.deepcopy(SAVED) == SAVED
    assert len({SAVED, Machine.from_json(TEXT)}) == 1
    with pytest.raises(TypeError):
        SAVED.platforms["cuda"] = None
    with pytest.raises(AttributeError):
        SAVED.gpus = ()


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + TEXT.replace("\n", "\r\n").encode("utf-16-le"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-16-le"),
        changed("format", 1.0),
        changed("future", {"brackets in text": "[" * 100 + '\\"' + "[" * 100}),
        changed("gpus.0.future", [1]),
        changed("platforms.future", 7),
        changed("platforms.cuda.devices.0.future", None),
    ],
    ids=range(11),
)
def test_other_encodings_and_unknown_keys_change_nothing(saved):
    assert Machine.from_json(saved) == SAVED


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "empty"),
        (TEXT[:200], "bad JSON at line"),
        (b'{"format": "\xff"}', "byte 12 is not valid UTF-8"),
        ("[]", 'no "format" key'),
        (changed("format", 2), "format 2.*upgrade gpurt"),
        (changed("format", 0), "format must be 1"),
        (changed("format", True), "format must be a whole number"),
        (" " * (16 << 20) + TEXT, "over 16 MiB"),
        ("[" * 1_000_000, "nested"),
        ('{"format": 1, "x": ' + '{"a":' * 70 + "1" + "}" * 71, "nested"),
        ('{"format": ' + "9" * 5000 + "}", "number"),
        ('{"format": 1}', "gpus is missing"),
        (changed("system", "Linux"), "system must be one word in lower case"),
        (changed("gpus.0.vendor", "nvidia "), "vendor must be one word"),
        (changed("gpus", {}), "gpus must be a list"),
        (changed("gpus.0.usable", "yes"), r"gpus\[0\].usable must be true or false"),
        (changed("gpus.0.kernel_driver_version", "580.65"), "kernel_driver_version must be a list"),
        (changed("platforms.cuda.status", "fine"), "status must be one of ok, no-library"),
        (changed("platforms.cuda.devices", []), "status ok and 0 devices"),
        (changed("platforms.cuda.devices.0.platform", "hip"), "platform must be one of cuda"),
        (changed("platforms.cuda.devices.0.total_memory", -1), "total_memory must be a whole number"),
        (changed("platforms.cuda.devices.0.total_memory", float("nan")), "not NaN"),
        (changed("platforms.cuda.devices.0.max_block_dim", [1, 2]), "must be a list of 3 items"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_malformed_report_is_refused_with_its_cause(saved, cause):
    with pytest.raises(ValueError, match=cause):
        Machine.from_json(saved)


def test_a_path_is_not_a_report():
    with pytest.raises(TypeError, match="read the file first"):
        Machine.from_json(SAVED_REPORT)


def test_a_saved_report_cannot_bring_escape_codes():
    assert (
        Machine.from_json(changed("gpus.0.name", "\x1b[2J\x9b\ud800")).gpus[0].name == "\\x1b[2J\\x9b\\ud800"
    )


@pytest.mark.parametrize(
    ("private", "public"),
    [
        ("/srv/homes/quokka/lib/libcuda.so.1", "~/lib/libcuda.so.1"),
        ("/srv/homes/quokka2/lib", "/srv/homes/quokka2/lib"),
        ("/home/numbat/env/lib:/home/bilby", "/home/<user>/env/lib:/home/<user>"),
        ("/mnt/c/Users/Sugar Glider/lib", "/mnt/c/Users/<user>/lib"),
        (r"'C:\\Users\\numbat\\x.dll'", r"'C:\\Users\\<user>\\x.dll'"),
        ("/scratch/quokka/env, group Quokka", "/scratch/<user>/env, group <user>"),
        ("wombat-7.example.org, or wombat-7:12: failed", "<host>, or <host>:12: failed"),
        ("MASK='GPU-8932f937,MIG-GPU-1a2b-3c/1/0'", "MASK='GPU-<uuid>,MIG-<uuid>/1/0'"),
        ("0a1b2c3d-0000-1111-2222-333344445555", "<uuid>"),
        ("/dev/nvidia0 under the nvidia module", "/dev/nvidia0 under the nvidia module"),
    ],
)
def test_the_report_is_safe_to_paste(monkeypatch, private, public):
    for variable, value in {"HOME": "/srv/homes/quokka/", "USER": "quokka", "SUDO_USER": "nvidia"}.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "wombat-7.example.org", "", "", "")))
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.delenv("HOSTNAME", raising=False)
    report = PlatformReport("error", library=private, detail=private)
    text = Machine((), {"cuda": report}, [Finding("info", "x", private, private)]).to_json()
    read = Machine.from_json(text)
    assert read.platforms["cuda"] == PlatformReport("error", library=public, detail=public)
    assert read.findings == (Finding("info", "x", public, public),)


def test_uuids_are_in_the_machine_but_not_in_its_report(tree, install):
    [card] = install("cuda", 1).gpus
    machine = gpurt.probe()
    assert machine.platforms["cuda"].devices[0].uuid == card.uuid_text
    assert json.loads(machine.to_json())["platforms"]["cuda"]["devices"][0]["uuid"] is None
