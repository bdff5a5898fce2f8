"""gpurt inside somebody else's program: frozen, copied into a package, or on too old a Python."""

import shutil
import subprocess

import pytest

from tests.support import child, standins

PROGRAM = """
import gpurt
print(len(gpurt.probe().gpus), gpurt.malloc(1).nbytes, gpurt.architecture("sm_90").warp_size)
with gpurt.testing.simulate("mi300x"), gpurt.profiler_range("step"):
    print(gpurt.Machine.from_json(gpurt.probe().to_json()).torch_wheel("2.14").variant, gpurt.name)
"""


@pytest.mark.once
def test_pyinstaller_freezes_it_with_no_options(tmp_path, tree):
    (tmp_path / "program.py").write_text(PROGRAM)
    shutil.copytree(child.ROOT / "gpurt", tmp_path / "gpurt")
    env = {"PYTHONPATH": None, "PYINSTALLER_CONFIG_DIR": tmp_path / "cache"}
    built = child.python("-m", "PyInstaller", "program.py", env=env, cwd=tmp_path, timeout=600)
    assert built.returncode == 0, built.stderr
    shutil.rmtree(tmp_path / "gpurt")
    env = child.environment(standins.setup("cuda").env, {"GPURT_SYSROOT": tree.nvidia(), "PYTHONPATH": None})
    done = subprocess.run([tmp_path / "dist/program/program"], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1 1 32\nrocm7.14 hip\n", "")


def test_a_copy_inside_a_package_uses_no_other_gpurt(tmp_path):
    copy = tmp_path / "app/_vendor/gpurt"
    shutil.copytree(child.ROOT / "gpurt", copy)
    (tmp_path / "app/__init__.py").write_text("print('the application starts')")
    with (copy / "_vendors/nvidia/driver.py").open("a") as file:
        file.write("\nCudaDriver.arch_prefix = 'copy'\n")
    code = """
        import pickle, sys
        from app._vendor import gpurt
        machine = gpurt.probe()
        print(machine.platforms["cuda"].devices[0].arch, gpurt.platform().malloc(1).nbytes)
        assert pickle.loads(pickle.dumps(machine)) == machine
        assert type(pickle.loads(pickle.dumps(gpurt.ForkError()))) is gpurt.ForkError
        gpurt.toolchain.translate_flags(["-O3"], "hip"), gpurt.testing.simulate
        assert not [name for name in sys.modules if name.startswith("gpurt")]
    """
    printed = child.run(code, standins.setup("cuda").env, cwd=tmp_path)  # the checkout is on its path too
    assert printed == "the application starts\ncopy_90 1\n"


def test_an_old_python_is_told_which_it_needs():
    code = "import sys; sys.version_info, sys.version = (3, 9, 18), '3.9.18 (main)'; import gpurt"
    last_line = child.python("-c", code).stderr.splitlines()[-1]
    assert last_line == "ImportError: gpurt needs Python 3.10 or later, and this is Python 3.9.18"
