"""The import, in either order; the mask; the launcher; and the builds that must be left alone."""

import json
import os
import textwrap
import warnings

import pytest

import gpurt
from gpurt.torch import _builds, _mask
from tests.rigs import torch as rig
from tests.support import child
from tests.torch_adapter.helpers import on_musa, python_on_musa


def test_the_import_waits_for_pytorch_and_starts_no_driver():
    on_musa("""
        import os, sys, gpurt.torch.auto
        assert "torch" not in sys.modules
        os.environ["CUDA_VISIBLE_DEVICES"] = "1,0"
        import torch_musa, torch
        assert torch_musa.mask == "1,0" and torch_musa.calls == [] and not torch_musa.is_initialized()
        assert not gpurt.musa.is_initialized() and "torch._dynamo" not in sys.modules
        assert "gpurt" not in repr(torch_musa.__loader__)

        zeros = torch.zeros
        gpurt.torch.redirect()
        assert torch.zeros is zeros and zeros(1, device="cuda").is_musa and not torch.cuda.is_available()
        from torch.cuda import is_available
        gpurt.torch.redirect(cuda_available=True)
        gpurt.torch.redirect()
        assert is_available() and torch.cuda.is_available()
    """)


def test_names_that_were_imported_first_are_redirected_too(tmp_path):
    code = """
        import os, warnings, torch, torch._dynamo, torch.utils.cpp_extension
        from torch import cuda, device, zeros
        from torch.cuda import memory_allocated
        from torch.amp import autocast
        early = torch.device("cuda:1")
        with torch.device("cpu"):
            torch.compile(lambda: torch.ones(1), backend="eager")()

        def annotated(where: device):
            return torch.ones(1, device=where)

        with warnings.catch_warnings(record=True) as caught:
            import gpurt.torch.auto
            os.environ["CUDA_VISIBLE_DEVICES"] = "0"
            cuda.current_device()
        assert ["may be ignored" in str(each.message) for each in caught] == [True], caught
        assert zeros(1, device=early).device == device("cuda:1") and memory_allocated(early) == 101
        assert autocast("cuda").device == "musa" and torch.jit.script(annotated)(device("cuda")).is_musa
        with torch.device("cuda"):
            assert torch.ones(1).is_musa
        add = torch.compile(lambda: zeros(1, device="cuda") + torch.ones(1, device=device("cuda")).is_cuda,
                            backend="aot_eager", fullgraph=True)
        assert add().is_musa and add().item() == 1
    """
    (tmp_path / "early.py").write_text(textwrap.dedent(code))
    python_on_musa(tmp_path / "early.py", env={"CUDA_VISIBLE_DEVICES": "1"})


def test_a_mask_that_comes_too_late_is_not_lost_in_silence():
    code = """
        import os, torch, torch_musa, gpurt.torch.auto
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        torch.cuda.current_device()
    """
    done = child.python("-c", textwrap.dedent(code), env=rig.environment() | {"CUDA_VISIBLE_DEVICES": "1"})
    assert [f"VISIBLE_DEVICES='{mask}' may be ignored" in done.stderr for mask in "10"] == [True, True]


def test_other_builds_are_left_exactly_as_they_are():
    code = """
        import os, sys, torch, gpurt.torch
        state = lambda: list(map(dict, (vars(torch), vars(torch.cuda), vars(torch.Tensor), os.environ)))
        for torch.version.cuda, torch.version.hip in ((None, None), ("13.0", None), (None, "7.2")):
            before = state()
            gpurt.torch.redirect(cuda_available=True)
            assert state() == before and "gpurt.torch._patches" not in sys.modules
    """
    child.run(code, {"CUDA_VISIBLE_DEVICES": "1"})


def test_a_pytorch_that_has_moved_a_name_is_refused_whole():
    printed = on_musa("""
        import torch, torch_musa, gpurt.torch
        zeros = torch.zeros
        del torch.serialization._get_restore_location
        try:
            gpurt.torch.redirect()
        except gpurt.NotSupportedError as error:
            print(error)
        assert torch.zeros is zeros
    """)
    assert "has moved or changed torch.serialization._get_restore_location" in printed


def test_the_launcher_runs_a_script_and_its_spawned_children(tmp_path):
    (tmp_path / "beside.py").write_text("NAME = 'cuda'")
    (tmp_path / "train.py").write_text(
        textwrap.dedent("""
        import json, os, sys
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        import beside, torch

        def work(rank):
            where = torch.ones(1).to(beside.NAME if torch.cuda.is_available() else "cpu").device.type
            print(json.dumps([sys.argv[1:], where, torch.musa.mask]), flush=True)

        if __name__ == "__main__":
            work(0)
            torch.multiprocessing.spawn(work)
            sys.exit(3)
        """)
    )
    done = child.python("-m", "gpurt.torch", tmp_path / "train.py", "-h", "cuda", env=rig.environment())
    assert done.returncode == 3, done.stderr
    assert list(map(json.loads, done.stdout.splitlines())) == [[["-h", "cuda"], "musa", "1"]] * 2


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ([], 2, "usage"),
        (["-m"], 2, "usage"),
        (["--help"], 0, "usage"),
        (["absent.py"], 2, "no script 'absent.py'"),
        (["-m", "calendar", "2000", "1"], 0, "January 2000"),
    ],
)
def test_the_launcher_reads_its_arguments(arguments, status, text):
    done = child.python("-m", "gpurt.torch", *arguments)
    assert done.returncode == status and text in done.stdout + done.stderr


@pytest.fixture
def environ(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    return os.environ


@pytest.mark.parametrize(
    ("backend", "asked", "carried"),
    [
        ("musa", "2, 0", "2,0"),
        ("musa", "0,-1,1", "0"),
        ("xpu", "0,2", "0,2"),
        ("xpu", "", None),
        ("musa", "-1", None),
    ],
)
def test_a_mask_keeps_its_meaning(environ, backend, asked, carried):
    environ["CUDA_VISIBLE_DEVICES"] = asked
    with warnings.catch_warnings(action="error"):
        _mask.carry(backend, in_time=True)
    [(variable, hiding_all)] = gpurt.visibility_env([], backend).items()
    assert (environ[variable], environ["CUDA_VISIBLE_DEVICES"]) == (carried or hiding_all, asked)


def test_a_childs_own_mask_wins_over_the_copy_that_it_inherits(environ):
    for mask in ("0,1", "1"):
        environ["CUDA_VISIBLE_DEVICES"] = mask
        _mask.carry("musa", in_time=True)
        assert environ["MUSA_VISIBLE_DEVICES"] == mask
    del environ["CUDA_VISIBLE_DEVICES"]
    _mask.carry("musa", in_time=True)
    assert "MUSA_VISIBLE_DEVICES" not in environ


def test_a_mask_that_cannot_be_obeyed_says_so(environ):
    environ.update(CUDA_VISIBLE_DEVICES="1,0", MUSA_VISIBLE_DEVICES="3")
    with pytest.warns(RuntimeWarning, match="is ignored, since MUSA_VISIBLE_DEVICES='3'"):
        _mask.carry("musa", in_time=True)
    with pytest.warns(RuntimeWarning, match="cannot reorder"):
        _mask.carry("xpu", in_time=True)
    environ["CUDA_VISIBLE_DEVICES"] = "GPU-1234"
    with pytest.raises(gpurt.InvalidDeviceError, match="names NVIDIA's devices"):
        _mask.carry("xpu", in_time=True)


@pytest.mark.parametrize(("value", "expected"), [("'20250100'", "xpu"), ("None", None)])
def test_an_xpu_build_is_known_before_it_loads(tmp_path, value, expected):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit('it was imported')")
    (tmp_path / "torch/version.py").write_text(f"cuda = None\nxpu: Optional[str] = {value}\n")
    code = f"import {_builds.__name__} as builds; print(builds.expected_backend())"
    assert child.run(code, {"PYTHONPATH": f"{child.ROOT}{os.pathsep}{tmp_path}"}) == f"{expected}\n"
