"""gpurt inside somebody else's program: frozen, copied into a package, or on too old a Python."""

import shutil
import subprocess

import pytest

from tests.support import child, standins
from tests.support.machines import compile_library

PROGRAM = """
import sys
import gpurt
gpurt.freeze_support()
if sys.argv[1:]:
    try:
        print(eval(sys.argv[1]))
    except gpurt.Error as error:
        print(error)
    sys.exit()
print(len(gpurt.probe().gpus), gpurt.malloc(1).nbytes, gpurt.architecture("sm_90").warp_size)
with gpurt.testing.simulate("mi300x"), gpurt.profiler_range("step"):
    print(gpurt.Machine.from_json(gpurt.probe().to_json()).torch_wheel("2.14").variant, gpurt.name)
"""


@pytest.mark.slow
def test_pyinstaller_freezes_it_with_no_options_and_the_program_is_its_own_child(tmp_path, tree):
    (tmp_path / "program.py").write_text(PROGRAM)
    shutil.copytree(child.ROOT / "gpurt", tmp_path / "gpurt")
    env = {"PYTHONPATH": None, "PYINSTALLER_CONFIG_DIR": tmp_path / "cache"}
    built = child.python("-m", "PyInstaller", "program.py", env=env, cwd=tmp_path, timeout=600)
    assert built.returncode == 0, built.stderr
    shutil.rmtree(tmp_path / "gpurt")

    def printed(env, *expression):
        env = child.environment(env, {"PYTHONPATH": None})
        command = [tmp_path / "dist/program/program", *expression]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    cuda = standins.setup("cuda", 2).env
    assert printed(cuda | {"GPURT_SYSROOT": tree.nvidia()}) == "1 1 32\nrocm7.14 hip\n"
    calls = "gpurt.available(), str(gpurt.resolve('gpu:1')), gpurt.is_initialized()"
    assert printed(cuda, calls) == "(True, 'cuda:1', False)\n"

    aborts = "#include <stdlib.h>\n__attribute__((constructor)) static void load(void) { abort(); }"
    env = {"GPURT_CUDA_LIBRARY": compile_library(tmp_path / "aborts.so", aborts)}
    assert "SIGABRT" in printed(env, "gpurt.available() or gpurt.resolve()")

    picky = """#include <stdlib.h>
        int hipGetDeviceCount() { if (getenv("ROCR_VISIBLE_DEVICES")) abort(); return 100; }"""
    env = {"GPURT_HIP_LIBRARY": compile_library(tmp_path / "picky.so", picky), "ROCR_VISIBLE_DEVICES": "1,,2"}
    assert printed(env, "gpurt.hip.device_count()").startswith("ROCR_VISIBLE_DEVICES='1,,2' crashes")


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
