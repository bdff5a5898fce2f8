"""The model of the visibility variables, by itself and against drivers that obey them."""

import random

import pytest

from gpurt._core.platforms import PLATFORMS
from gpurt._vendors import VENDORS
from gpurt._vendors.amd.masks import amd_name
from tests.selection.machines import UUIDS
from tests.support import child, standins

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
ZE, HIERARCHY = "ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY"
NVIDIA_UUIDS = [f"{start}-0000-0000-0000-000000000000" for start in ("aa110000", "aa220000", "bb330000")]
AMD_UUIDS = [(start + "0" * 12).encode().hex() for start in ("aa11", "aa22", "bb33")]
ALL = [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("platform", "environ", "left"),
    [
        ("cuda", {}, ALL),
        ("cuda", {HIP: "", ROCR: "", ZE: "9"}, ALL),
        ("cuda", {CUDA: "0,2,-1,1"}, [0, 2]),
        ("cuda", {CUDA: "3, 1gpu"}, [3, 1]),
        ("cuda", {CUDA: "1,9,2"}, [1]),
        ("cuda", {CUDA: "0,1,0"}, []),
        ("cuda", {CUDA: "GPU-bb,GPU-aa1"}, [2, 0]),
        ("cuda", {CUDA: "GPU-bb,GPU-aa"}, [2]),
        ("cuda", {CUDA: "0,GPU-bb"}, [0]),
        ("cuda", {CUDA: "GPU-"}, []),
        ("musa", {"MUSA_VISIBLE_DEVICES": "2,0", CUDA: ""}, [2, 0]),
        ("hip", {HIP: "2,0"}, [2, 0]),
        ("hip", {HIP: "2", CUDA: "0"}, [2]),
        ("hip", {HIP: "", CUDA: "0"}, []),
        ("hip", {CUDA: "3"}, [3]),
        ("hip", {HIP: "1,1,2"}, [1, 2]),
        ("hip", {HIP: "0, 1"}, [0]),
        ("hip", {HIP: "01"}, []),
        ("hip", {HIP: "GPU-bb33,0"}, [2, 0]),
        ("hip", {ROCR: "1,1,2"}, [1]),
        ("hip", {ROCR: "0, 01,0x3"}, [0, 1, 3]),
        ("hip", {ROCR: "gpu-BB,GPU-aa"}, [2]),
        ("hip", {ROCR: "3,2,0", HIP: "2,0"}, [0, 3]),
        ("hip", {"GPU_DEVICE_ORDINAL": "1"}, ALL),
        ("xpu", {ZE: ""}, ALL),
        ("xpu", {ZE: "default"}, ALL),
        ("xpu", {ZE: "3,9,0,3"}, [0, 3]),
        ("xpu", {ZE: "0.1,2"}, [2]),
        ("xpu", {ZE: "0.1,0.0,2", HIERARCHY: "COMPOSITE"}, [0, 2]),
    ],
)
def test_each_variable_leaves_what_its_vendor_says(platform, environ, left):
    uuids = [*(AMD_UUIDS if platform == "hip" else NVIDIA_UUIDS), None]
    assert VENDORS[platform].masks.visible_indices(environ, uuids) == left


@pytest.mark.parametrize(
    ("platform", "environ", "count", "judged"),
    [
        ("cuda", {CUDA: ""}, None, "hides all"),
        ("cuda", {CUDA: "-1,0"}, 4, "hides all"),
        ("cuda", {CUDA: "0"}, None, "fine"),
        ("cuda", {CUDA: "3,1"}, 4, "fine"),
        ("cuda", {CUDA: "3"}, None, "doubtful"),
        ("cuda", {CUDA: "4"}, 4, "doubtful"),
        ("cuda", {CUDA: "0,0"}, 4, "doubtful"),
        ("cuda", {CUDA: "all"}, 4, "doubtful"),
        ("cuda", {CUDA: "MIG-aa11"}, 4, "doubtful"),
        ("hip", {HIP: "all"}, 4, "hides all"),
        ("hip", {ROCR: "", HIP: "0"}, 4, "hides all"),
        ("hip", {ROCR: "GPU-aa11", HIP: "1"}, None, "hides all"),
        ("hip", {ROCR: "GPU-aa11", HIP: "0"}, 4, "doubtful"),
        ("hip", {ROCR: "2,3", HIP: "1"}, 4, "fine"),
        ("xpu", {ZE: "1"}, 1, "doubtful"),  # one card may be two tiles
        ("xpu", {ZE: "0.1"}, 1, "doubtful"),
        ("xpu", {ZE: "0.1", HIERARCHY: "FLAT"}, 1, "hides all"),
        ("xpu", {ZE: "7,0"}, 1, "fine"),
    ],
)
def test_a_verdict_is_certain_only_where_it_can_be(platform, environ, count, judged):
    found = VENDORS[platform].masks.verdict(environ, count)
    assert (found.hides_all, found.doubtful) == (judged == "hides all", judged == "doubtful")


def test_the_explanation_names_only_the_variables_at_work():
    environ = {ROCR: "0,1", HIP: "1", CUDA: "7", ZE: ""}
    explanations = {name: vendor.masks.verdict(environ, 2).explanation for name, vendor in VENDORS.items()}
    assert explanations["cuda"] == "CUDA_VISIBLE_DEVICES='7'"
    assert explanations["hip"].startswith("ROCR_VISIBLE_DEVICES='0,1' and HIP_VISIBLE_DEVICES='1' (")
    assert explanations["musa"] is explanations["xpu"] is None


def test_windows_has_no_lower_amd_mask(monkeypatch):
    monkeypatch.setattr("gpurt._vendors.amd.masks.WINDOWS", True)
    assert VENDORS["hip"].masks.visible_indices({ROCR: "", HIP: "1"}, [None, None]) == [1]


@pytest.mark.parametrize("row", PLATFORMS.values(), ids=PLATFORMS)
def test_no_value_breaks_the_model_or_its_certainty(row):
    pieces = [*"0123,,,.- +x_", "GPU-", "MIG-", "aa", "9" * 5000, "\x1b[2J", "²", "٣", "\udcff", "{0}", "%s"]
    uuids = [*(AMD_UUIDS if row.name == "hip" else NVIDIA_UUIDS), None]
    seeded, masks = random.Random(row.name), VENDORS[row.name].masks
    for _ in range(1500):
        variables = seeded.sample(masks.variables, seeded.randint(1, len(masks.variables)))
        environ = {name: "".join(seeded.choices(pieces, k=seeded.randint(0, 4))) for name in variables}
        found, left = masks.verdict(environ, len(uuids)), masks.visible_indices(environ, uuids)
        assert (found.explanation or "").isprintable()
        assert len(set(left)) == len(left)
        assert found.doubtful or found.hides_all == (not left), environ
    assert masks.verdict(dict([masks.hiding_all]), None).hides_all


def test_amd_names_come_from_the_text_in_the_uuid():
    assert amd_name("61613131-3030-3030-3030-303030303030") == "GPU-aa11000000000000"
    assert amd_name("58580000-0000-0000-0000-000000000000") is amd_name(None) is None


def test_the_model_imports_nothing_slow():
    code = "import sys, gpurt._backend.masks; print({'re', 'typing'} & set(sys.modules))"
    assert child.python("-S", "-c", code).stdout == "set()\n"


def seen_under(machine, masks):
    """The cards that the driver shows, whether that was foreseen, and why there is none."""
    found, available, reason, after = child.evaluate(
        f"[{UUIDS}, available, reason, {{name: os.environ[name] for name in {list(masks)}}}]",
        machine.env | masks,
        setup="""
        import os
        available = gpurt.available()
        try:
            reason = str(gpurt.resolve("gpu"))
        except gpurt.NotAvailableError as error:
            reason = str(error)
        """,
    )
    uuids = [card.uuid_text for card in machine.gpus]
    cards = [uuids.index(uuid) for uuid in found]
    assert cards == VENDORS[machine.platform].masks.visible_indices(masks, uuids)
    assert (available, after) == (bool(cards), masks)
    return cards, reason


@pytest.mark.parametrize(
    ("mask", "cards"),
    [("GPU-{2}", [2]), ("GPU-{1:.8}", [1]), ("1,0", [1, 0]), ("", []), ("-1", [])],
)
def test_count_and_order_are_the_drivers(mask, cards):
    machine = standins.setup("cuda", 3)
    mask = mask.format(*(card.uuid_text for card in machine.gpus))
    found, reason = seen_under(machine, {CUDA: mask})
    assert found == cards
    assert reason == "cuda" if cards else f"{CUDA}={mask!r}" in reason


def test_a_repeated_entry_that_the_driver_refuses_is_named():
    setup = "assert not gpurt.available()"
    error = child.evaluate("gpurt.resolve()", standins.setup("cuda", 3).env | {CUDA: "1,1"}, setup)
    assert f"{CUDA}='1,1'" in error


def test_a_mig_slice_shows_its_own_memory():
    piece = standins.gpu("cuda", 1, mig=True, total_memory=10 * standins.GIB)
    machine = standins.setup("cuda", [standins.gpu("cuda"), piece])
    masks = {CUDA: f"MIG-{piece.uuid_text}"}
    assert seen_under(machine, masks)[0] == [1]
    answer = child.evaluate(
        "gpurt.visibility_env([0]), gpurt.properties(0).total_memory", machine.env | masks
    )
    assert answer == [masks, 10 * standins.GIB]


def test_hips_mask_counts_what_rocrs_left():
    assert seen_under(standins.setup("hip", 8), {ROCR: "0,3,4,7", HIP: "0,1"}) == ([0, 3], "hip")


def test_masks_that_together_hide_everything_are_both_named():
    cards, reason = seen_under(standins.setup("hip", 8), {ROCR: "1", CUDA: "1"})
    assert cards == []
    assert f"{ROCR}='1' and {CUDA}='1'" in reason
