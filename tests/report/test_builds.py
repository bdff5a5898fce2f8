"""`Build` and `Machine.choose`, and the installer example, which rests on them."""

import inspect
import pickle

import pytest

import gpurt
from gpurt import Build, Finding, Gpu
from tests.report.test_wheels import amd, answer, machine, nvidia
from tests.support import child

CPU = Build("cpu", "cpu")


def chosen(found, *builds):
    choice = found.choose(builds)
    return choice.build and choice.build.name


@pytest.mark.parametrize(
    ("target", "runs_on", "not_on"),
    [
        ("sm_80", "sm_80 sm_86 sm_89", "sm_75 sm_87 sm_90"),
        ("sm_86", "sm_89", "sm_80"),
        ("sm_100", "sm_103", "sm_110 sm_120"),
        ("sm_100a", "sm_100", "sm_103"),
        ("sm_100f", "sm_100 sm_103", "sm_120"),
        ("sm_110", "sm_101 sm_110", "sm_100"),
        ("compute_75", "sm_75 sm_87 sm_120 sm_130", "sm_70"),
        ("compute_90a", "sm_90", "sm_100"),
        ("compute_100f", "sm_103", "sm_120"),
    ],
)
def test_nvidias_code_runs_where_its_kind_allows(target, runs_on, not_on):
    archs = f"{runs_on} {not_on}".split()
    assert [
        arch for arch in archs if chosen(machine(nvidia(arch)), Build("b", "cuda", [target]))
    ] == runs_on.split()


def test_other_vendors_code_runs_only_on_its_own_architecture():
    builds = Build("near", "rocm", ["gfx1100"]), Build("own", "hip", ["GFX1101:xnack-"])
    assert chosen(machine(amd("gfx1101")), *builds) == "own"
    assert chosen(machine(drivers=answer("musa", (4,), "mp_22")), Build("m", "musa", ["mp_22"])) == "m"
    assert (
        chosen(machine(drivers=answer("xpu", (1, 6), "bmg")), Build("a", "xpu", ["dg2"]), Build("x", "xpu"))
        == "x"
    )


def test_the_first_that_fits_wins_and_each_before_it_gets_a_reason():
    builds = [
        Build("rocm", "hip"),
        Build("cuda13", "cuda", ["sm_80"], min_api_version=(13, 0)),
        Build("hopper", "cuda", ["sm_90"]),
        Build("cuda12", "cuda", ["sm_80"], min_api_version=(12, 4)),
        CPU,
    ]
    choice = machine(drivers=answer("cuda", (12, 4), "sm_86")).choose(iter(builds))
    assert choice.build is builds[3]
    assert choice.reasons[:3] == (
        "not rocm: it needs a usable AMD GPU",
        "not cuda13: it needs driver 580 (CUDA 13.0) or later, and this one has 12.4",
        "not hopper: it has no code for sm_86",
    )
    assert chosen(machine(), *builds) == "cpu" == chosen(machine(nvidia("sm_86")), CPU, *builds)
    assert machine().choose(builds[:4]).build is None is machine().choose([]).build


@pytest.mark.parametrize(
    ("driver", "fits"), [((550, 54, 14), True), ((545, 29), False), ((615, 1), True), (None, False)]
)
def test_with_no_library_nvidias_kernel_driver_tells_the_cuda_version(driver, fits):
    assert bool(chosen(machine(nvidia("sm_86", driver)), Build("b", "cuda", min_api_version=(12, 4)))) == fits


def test_a_build_that_needs_the_machines_runtime_does_not_fit_without_it():
    builds = Build("system", "hip", min_api_version=(7, 0, 0)), Build("bundled", "hip")
    assert chosen(machine(amd("gfx1100")), *builds) == "bundled"
    assert chosen(machine(drivers=answer("hip", (7,), "gfx1100")), *builds) == "system"


def test_a_build_must_fit_every_card_that_any_build_is_for():
    both = machine(drivers=answer("cuda", (12, 8), "sm_61", "sm_120"))
    old, new = Build("old", "cuda", ["sm_60"]), Build("new", "cuda", ["sm_120"])
    assert chosen(both, old, new, Build("ptx", "cuda", ["compute_50"])) == "ptx"
    assert "export CUDA_VISIBLE_DEVICES=1" in both.choose([new]).reasons[-1]


def test_a_discrete_card_outranks_an_integrated_gpu_only_if_a_build_fits_it():
    laptop = machine(amd("gfx1150", integrated=True), nvidia("sm_89"))
    assert chosen(laptop, Build("rocm", "hip"), Build("cuda", "cuda")) == "cuda"
    assert chosen(laptop, Build("rocm", "hip"), Build("cuda", "cuda", ["sm_90"])) == "rocm"


@pytest.mark.parametrize(("forced", "name"), [("amd", "rocm"), ("cpu", "cpu"), ("tpu", "cuda")])
def test_the_users_platform_decides(forced, name):
    found = machine(nvidia("sm_89"), amd("gfx1100"), _variables=(("GPURT_PLATFORM", forced),))
    choice = found.choose([Build("cuda", "cuda"), Build("rocm", "hip"), CPU])
    assert choice.build.name == name and f"GPURT_PLATFORM={forced!r}" in "\n".join(choice.reasons)


def test_a_broken_gpu_leads_the_reasons_for_a_cpu_build():
    finding = Finding("error", "no-kernel-driver", "NVIDIA GPU 0000:01:00.0: it has no driver", "Install it.")
    found = machine(Gpu("nvidia", name="RTX 4070", arch="sm_89"), findings=[finding])
    choice = found.choose([Build("cuda", "cuda"), CPU])
    assert (
        choice.build == CPU
        and choice.reasons[0].startswith("RTX 4070")
        and "Install it." in choice.reasons[0]
    )


@pytest.mark.parametrize(
    ("arguments", "options", "kind", "cause"),
    [
        ((1, "cuda"), {}, TypeError, "name is text"),
        (("b", "vulkan"), {}, gpurt.InvalidDeviceError, "unknown platform"),
        (("b", "cuda", "sm_80"), {}, TypeError, "list of names"),
        (("b", "cuda", [80]), {}, TypeError, "list of names"),
        (("b", "cuda", []), {}, ValueError, "None for any"),
        (("b", "cuda", ["8.6"]), {}, ValueError, "such as 'sm_50'"),
        (("b", "cuda", ["gfx942"]), {}, ValueError, "not an architecture of cuda"),
        (("b", "hip", ["sm_80"]), {}, ValueError, "not an architecture of hip"),
        (("b", "xpu", ["arc"]), {}, ValueError, "not an architecture of xpu"),
        (("b", "cpu", ["avx2"]), {}, ValueError, "neither archs"),
        (("b", "cuda"), {"min_api_version": 12.4}, TypeError, r"such as \(12, 4\)"),
        (("b", "cuda"), {"min_api_version": ()}, TypeError, r"such as \(12, 4\)"),
    ],
)
def test_a_malformed_build_is_refused_with_its_cause(arguments, options, kind, cause):
    with pytest.raises(kind, match=cause):
        Build(*arguments, **options)


@pytest.mark.parametrize("builds", [None, CPU, "cuda", [("b", "cuda")]])
def test_only_builds_can_be_chosen_from(builds):
    with pytest.raises(TypeError, match="list of gpurt"):
        machine().choose(builds)


def test_builds_and_choices_are_immutable_values():
    choice = machine(nvidia("sm_90")).choose([Build("b", "nvidia", ["sm_90"], min_api_version=[12])])
    assert {pickle.loads(pickle.dumps(choice))} == {choice}
    assert choice.build == Build("b", "cuda", ("sm_90",), min_api_version=(12,))
    assert inspect.signature(Build).parameters["min_api_version"].kind is inspect.Parameter.KEYWORD_ONLY


def test_the_installer_example_takes_a_release():
    done = child.python(child.ROOT / "examples/installer.py", "2.12", env={"GPURT_SIMULATE": "v100"})
    assert "(sm_70, 16 GiB)" in done.stderr
    assert '"torch==2.12.*" --index-url https://download.pytorch.org/whl/cu126\n' in done.stdout


@pytest.mark.parametrize(
    ("name", "index", "llama"),
    [
        ("rtx4090", "cu132", "ubuntu-cuda-13.4-x64"),
        ("v100", "cu126", "ubuntu-cuda-12.8-x64"),
        ("rx7900xtx", "rocm10.0", "ubuntu-rocm-10.0-x64"),
        ("b580", "xpu", "ubuntu-vulkan-x64"),
        ("", "cpu", "ubuntu-x64"),
    ],
)
def test_the_installer_example_chooses_both_programs_builds(name, index, llama):
    done = child.python(child.ROOT / "examples/installer.py", env={"GPURT_SIMULATE": name})
    pip, url, *_ = done.stdout.splitlines()
    assert done.returncode == 0 and pip.endswith(f"/{index}") and url.endswith(f"-bin-{llama}.tar.gz")
