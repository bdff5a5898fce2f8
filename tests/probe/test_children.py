"""The child probe, against stand-in drivers that work, crash, hang and chatter."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

import gpurt
from gpurt._probe import child as children
from gpurt._system import processes
from tests.support import child, standins
from tests.support.machines import cards, codes, compile_library, only

# Long enough for a healthy child on a busy machine. The hanging ones use all of it.
DEADLINE = 3
NAMES = "[device.name for device in gpurt.probe().platforms['cuda'].devices]"
TWO_NAMES = ["NVIDIA Stand-in 0", "NVIDIA Stand-in 1"]


def statuses(machine):
    return {
        name: report.status for name, report in machine.platforms.items() if report.status != "no-library"
    }


def wait_until_gone(pid):
    for _ in range(3000):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False


def test_four_drivers_are_listed_in_full_and_none_is_loaded_here(tree):
    setups = [standins.setup(name) for name in standins.PLATFORMS]
    env = {variable: value for setup in setups for variable, value in setup.env.items()}
    mapped, same = child.evaluate(
        "[mapped, [machine.platforms[n].devices == tuple(map(gpurt.platform(n).properties, (0, 1))) "
        "for n in machine.platforms]]",
        env,
        setup="machine = gpurt.probe(); mapped = open('/proc/self/maps').read()",
    )
    assert same == [True] * 4
    assert not [name for name in ("libcuda", "libamdhip64", "libmusa", "libze_") if name in mapped]


def test_only_a_vendor_with_a_library_gets_a_child(tree, install, spawned, monkeypatch):
    install("hip")
    monkeypatch.setenv("GPURT_MUSA_LIBRARY", str(tree.write("empty.so")))
    assert statuses(gpurt.probe()) == {"hip": "ok"}
    assert len(spawned) == 1
    gpurt.probe(drivers=False)
    assert len(spawned) == 1


def test_a_crash_a_hang_and_chatter_each_cost_only_their_own_entry(tree, install, spawned):
    install("cuda", start_hang=True)
    crashing = install("hip", start_crash=True, start_print="about to \x1b[31mfall")
    install("musa", start_print="gpurt-answer 00 last")
    install("xpu", start_delay=0.3)
    machine = gpurt.probe(timeout=DEADLINE)
    assert statuses(machine) == {"cuda": "timeout", "hip": "crashed", "musa": "ok", "xpu": "ok"}
    assert [len(report.devices) for report in machine.platforms.values()] == [0, 0, 2, 2]
    hip = machine.platforms["hip"]
    assert hip.library == str(crashing.path)
    assert "SIGSEGV" in hip.detail
    assert "about to \\x1b[31mfall" in hip.detail
    assert codes(machine, "error") == ["driver-timeout", "driver-crashed"]
    assert all(wait_until_gone(process.pid) for process in spawned)


def test_the_wait_for_a_child_that_cannot_be_killed_is_bounded(tree, install, spawned, monkeypatch):
    install("cuda", start_hang=True)
    with monkeypatch.context() as patch:
        patch.setattr(os, "killpg", lambda *_: None)
        assert statuses(gpurt.probe(timeout=0.3)) == {"cuda": "timeout"}
    [stuck] = spawned
    assert stuck in children._unreaped
    stuck.kill()
    assert wait_until_gone(stuck.pid)
    install("cuda")
    gpurt.probe()
    assert stuck not in children._unreaped


def test_the_caller_decides_how_long_a_slow_driver_may_take(tree, install):
    install("cuda", start_delay=0.6)
    assert statuses(gpurt.probe(timeout=0.3)) == {"cuda": "timeout"}
    assert statuses(gpurt.probe()) == {"cuda": "ok"}
    assert gpurt.probe.__kwdefaults__["timeout"] == 30


def test_drivers_are_asked_side_by_side(tree, tmp_path, monkeypatch):
    """Each of these answers only once the other has started."""
    source = """
        #include <unistd.h>
        #include <sys/stat.h>
        int PInit(int f) { mkdir("MINE", 0700); while (access("OTHER", F_OK)) usleep(1000); return 100; }
        int PDriverGetVersion(int *version) { *version = 13000; return 0; }
    """
    for name, prefix, other in (("CUDA", "cu", "mu"), ("MUSA", "mu", "cu")):
        text = source.replace("int P", f"int {prefix}").replace("MINE", str(tmp_path / prefix))
        library = compile_library(tmp_path / f"{name}.so", text.replace("OTHER", str(tmp_path / other)))
        monkeypatch.setenv(f"GPURT_{name}_LIBRARY", str(library))
    assert statuses(gpurt.probe()) == {"cuda": "no-device", "musa": "no-device"}


@pytest.mark.parametrize(
    ("misdeed", "status", "detail"),
    [
        ("_exit(0);", "crashed", "exited with status 0"),
        ("abort();", "crashed", "SIGABRT"),
        ('for (int i = 0; i < 200000; i++) puts("chatter chatter chatter");', "no-device", "cuInit"),
        ("atexit((void (*)(void))pause);", "no-device", "cuInit"),
        ("close(0); close(1); close(2);", "no-device", "cuInit"),
    ],
    ids=["exits", "aborts", "floods", "hangs-at-exit", "closes-its-streams"],
)
def test_a_misbehaving_driver_and_its_daemon_are_cleared_away(
    tree, tmp_path, monkeypatch, misdeed, status, detail
):
    pid_file = tmp_path / "pid"
    source = f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int cuDriverGetVersion(int *version) {{ *version = 13000; return 0; }}
        int cuInit(int flags) {{
            int daemon = fork();  /* it holds the pipes open */
            if (!daemon) {{ sleep(100); _exit(0); }}
            FILE *file = fopen("{pid_file}", "w"); fprintf(file, "%d", daemon); fclose(file);
            {misdeed}
            return 100;
        }}
    """
    monkeypatch.setenv("GPURT_CUDA_LIBRARY", str(compile_library(tmp_path / "libcuda.so.1", source)))
    report = gpurt.probe().platforms["cuda"]
    assert report.status == status
    assert detail in report.detail
    assert wait_until_gone(int(pid_file.read_text()))


def test_a_library_that_crashes_as_it_loads_is_reported_and_spares_the_caller(tree, tmp_path):
    source = "#include <signal.h>\n__attribute__((constructor)) static void load(void) { raise(SIGSEGV); }"
    env = {"GPURT_MUSA_LIBRARY": compile_library(tmp_path / "libmusa.so.1", source)}
    answers = "[gpurt.probe().platforms['musa'].status, gpurt.musa.available(verify=True)]"
    assert child.evaluate(answers, env) == ["crashed", False]


def test_a_hung_child_ends_itself_if_its_parent_is_killed():
    code = """
        import os, gpurt
        from gpurt._probe import child as children

        def die_once_the_driver_hangs(self):
            for _ in range(4):  # its two messages, each after an empty line
                self.process.stdout.readline()
            print(self.process.pid, flush=True)
            os._exit(0)

        children._Child.is_busy = die_once_the_driver_hangs
        gpurt.probe(timeout=0.5)
    """
    assert wait_until_gone(int(child.run(code, standins.setup("cuda", start_hang=True).env)))


@pytest.mark.parametrize("platform", standins.PLATFORMS)
def test_workers_forked_after_the_questions_can_use_the_gpu(platform):
    code = f"""
        import os, gpurt
        from tests.support import standins
        assert gpurt.available() and gpurt.available(verify=True)
        assert gpurt.probe().platforms[{platform!r}].status == "ok"
        assert not standins.Driver({platform!r}).started() and not gpurt.is_initialized()
        if not os.fork():
            gpurt.set_device(1)
            gpurt.synchronize()
            os._exit(40 + gpurt.current_device())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert child.run(code, standins.setup(platform).env) == "41\n"


def test_a_child_forked_after_the_start_still_gets_the_probes_answer():
    code = """
        import os, gpurt
        gpurt.device_count()
        if not os.fork():
            try:
                gpurt.synchronize()
            except gpurt.ForkError as error:
                devices = gpurt.probe().platforms["cuda"].devices
                print("spawn" in str(error), gpurt.available(), len(devices), flush=True)
            os._exit(0)
        os.wait()
    """
    assert child.run(code, standins.setup("cuda").env) == "True True 2\n"


def test_counting_leaves_the_mask_unread_and_a_started_driver_has_the_last_word():
    code = f"""
        import json, os, gpurt
        before = {NAMES}
        os.environ["CUDA_VISIBLE_DEVICES"] = "3,2"
        working = [gpurt.properties(index).name for index in range(gpurt.device_count())]
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        print(json.dumps([len(before), working, {NAMES}, gpurt.available()]))
    """
    masked = ["NVIDIA Stand-in 3", "NVIDIA Stand-in 2"]
    assert json.loads(child.run(code, standins.setup("cuda", 4).env)) == [4, masked, masked, True]


def test_the_doctor_blames_the_mask_that_the_driver_started_under(tree):
    env = standins.setup("cuda").env | {"GPURT_SYSROOT": tree.nvidia(), "CUDA_VISIBLE_DEVICES": "-1"}
    setup = "import os; gpurt.cuda.device_count(); del os.environ['CUDA_VISIBLE_DEVICES']"
    causes = child.evaluate(
        "[each.cause for each in gpurt.probe().findings if each.severity == 'error']", env, setup
    )
    assert causes == ["CUDA_VISIBLE_DEVICES='-1' hides every NVIDIA GPU"]


def test_a_script_with_no_main_check_and_no_semaphores_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "sys.modules['_multiprocessing'] = sys.modules['multiprocessing'] = None\n"
        "open(__file__ + '.runs', 'a').write('x')\n"
        f"import gpurt\nprint({NAMES})\n"
    )
    done = child.python(script, env=standins.setup("cuda").env)
    assert (done.stdout, done.stderr) == (f"{TWO_NAMES}\n", "")
    assert (tmp_path / "script.py.runs").read_text() == "x"


@pytest.mark.parametrize("form", ["zip", "folder"])
def test_the_child_finds_this_gpurt_and_nothing_in_the_current_folder(tmp_path, form):
    home, trap = tmp_path / "a place", tmp_path / "trap"
    shutil.copytree(
        child.ROOT / "gpurt", home / "gpurt", ignore=shutil.ignore_patterns("__pycache__", "toolchain")
    )
    with (home / "gpurt/_vendors/nvidia/driver.py").open("a") as file:
        file.write("\nCudaDriver.arch_prefix = 'copy'\n")
    place = shutil.make_archive(str(tmp_path / "app"), "zip", home) if form == "zip" else str(home)
    trap.mkdir()
    for module in ("gpurt", "ctypes", "struct", "resource", "__future__", "sitecustomize"):
        (trap / f"{module}.py").write_text("raise SystemExit('imported by accident')")
    code = f"""if True:
        import os, sys
        sys.path.insert(0, {place!r})
        import gpurt._probe.probe, gpurt._probe.child, ctypes
        os.chdir({str(trap)!r})
        os.environ["PYTHONPATH"] = "."
        sys.path.append({str(trap)!r})
        print(gpurt.probe().platforms["cuda"].devices[0].arch)
    """
    done = child.python("-I", "-c", code, env=standins.setup("cuda").env)
    assert (done.stdout, done.stderr) == ("copy_90\n", "")


def test_a_caller_with_closed_streams_that_ignores_its_children():
    setup = """
        import os, signal, sys
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        sys.stdout = open(os.dup(1), "w")
        os.close(0), os.close(1)
    """
    assert child.evaluate(NAMES, standins.setup("cuda").env, setup=setup) == TWO_NAMES


def test_a_launcher_that_prints_does_not_garble_the_answer(tree, install, tmp_path, monkeypatch):
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\nprintf welcome\nexec "{sys.executable}" "$@"\n')
    launcher.chmod(0o755)
    install("cuda")
    monkeypatch.setattr(sys, "executable", str(launcher))
    assert statuses(gpurt.probe()) == {"cuda": "ok"}


@pytest.mark.parametrize(
    ("attribute", "value"), [("frozen", True), ("executable", ""), ("executable", "/nonexistent/python3")]
)
def test_with_no_interpreter_the_os_answer_stands(tree, install, monkeypatch, attribute, value):
    tree.nvidia()
    install("cuda")
    monkeypatch.setattr(sys, attribute, value, raising=False)
    machine = gpurt.probe()
    assert statuses(machine) == {"cuda": "skipped"}
    assert [gpu.usable for gpu in machine.gpus] == [True]
    assert codes(machine) == ["driver-not-asked"]


def test_a_program_that_embeds_python_is_never_run(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    found = processes.find_interpreter()
    assert found is None or Path(found).name == "python{}.{}".format(*sys.version_info)


def test_an_interrupt_leaves_no_child(tree, install, spawned, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    install("cuda", start_hang=True)
    monkeypatch.setattr(processes, "wait_for_output", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gpurt.probe()
    assert [process.returncode for process in spawned] == [-9]


@pytest.mark.parametrize("loaded_first", [False, True])
def test_the_child_uses_the_copy_that_the_caller_would(tmp_path, loaded_first):
    setup = standins.setup("hip")
    copies = [tmp_path / "site/torch/lib/libamdhip64.so", tmp_path / "loaded/libamdhip64.so.7"]
    for copy in copies:
        copy.parent.mkdir(parents=True)
        shutil.copy(setup.path, copy)
    code = f"import ctypes, sys; sys.path.insert(0, {str(tmp_path / 'site')!r})"
    code += f"; ctypes.CDLL({str(copies[1])!r})" * loaded_first
    found = child.evaluate(
        "gpurt.probe().platforms['hip'].library", setup.env | {"GPURT_HIP_LIBRARY": None}, code
    )
    assert found == str(copies[loaded_first])


def test_another_copy_that_sees_the_card_is_named(tree, tmp_path):
    setup = standins.setup("hip6", cards("hip", tree.amd().addresses))
    folder = tmp_path / "lib"
    folder.mkdir()
    calls = ("hipGetDeviceCount", "hipGetLastError", "hipRuntimeGetVersion")
    compile_library(folder / "libamdhip64.so.7", "".join(f"int {call}() {{ return 100; }}" for call in calls))
    shutil.copy(setup.path, folder)
    env = setup.env | {"GPURT_HIP_LIBRARY": None, "LD_LIBRARY_PATH": folder, "GPURT_SYSROOT": tree}
    machine = gpurt.Machine.from_json(child.python("-m", "gpurt", "--json", env=env).stdout)
    assert [gpu.arch for gpu in machine.gpus] == ["gfx942"]
    assert machine.platforms["hip"].status == "no-device"
    assert only(machine, "wrong-library").remedy.endswith("/lib/libamdhip64.so.6, or remove the other copy.")


def test_odd_devices_are_listed_as_valid_text(tree, install):
    install("cuda", [standins.gpu("cuda", 0, name=b"\xf8\x1b[2J"), standins.gpu("cuda", 1, context_error=2)])
    machine = gpurt.Machine.from_json(gpurt.probe().to_json())
    assert [device.name for device in machine.platforms["cuda"].devices] == ["\ufffd\\x1b[2J", TWO_NAMES[1]]


def test_the_probe_lists_both_vendors_whichever_is_selected(tree, install, monkeypatch):
    install("cuda")
    install("hip")
    monkeypatch.setenv("GPURT_PLATFORM", "hip")
    assert statuses(gpurt.probe()) == {"cuda": "ok", "hip": "ok"}


@pytest.mark.parametrize("mask", [None, "1", ""])
def test_under_wsl_the_driver_is_asked_and_masks_hide_no_hardware(tree, install, monkeypatch, mask):
    tree.wsl()
    install("cuda", version=13000)
    if mask is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
    machine = gpurt.probe()
    report = machine.platforms["cuda"]
    assert (len(report.devices), report.api_version) == ({None: 2, "1": 1, "": 0}[mask], (13, 0))
    assert [(gpu.name, gpu.arch, gpu.usable) for gpu in machine.gpus] == [
        (n, "sm_90", True) for n in TWO_NAMES
    ]
    assert machine.torch_wheel("2.12").variant == "cu130"
    assert codes(machine, "error") == ["mask-hides-all"] * (mask == "")


def test_an_amd_card_under_wsl_is_listed_or_the_variable_is_named(tree, install):
    tree.wsl()
    install("hip", 1)
    assert [gpu.vendor for gpu in gpurt.probe().gpus] == ["amd"]
    install("hip", 0)
    machine = gpurt.probe()
    assert "HSA_ENABLE_DXG_DETECTION=1" in machine.platforms["hip"].detail
    assert codes(machine) == ["wsl-amd-detection", "wsl-no-gpu"]


@pytest.mark.parametrize(
    ("timeout", "error"),
    [
        (0, ValueError),
        (-1, ValueError),
        (float("nan"), ValueError),
        (None, TypeError),
        ("5", TypeError),
        (True, TypeError),
    ],
)
def test_a_bad_timeout_is_refused(timeout, error):
    for call in (gpurt.probe, gpurt.cuda.available):
        with pytest.raises(error, match="timeout must be"):
            call(timeout=timeout)


def test_an_endless_timeout_works(tree, install):
    install("cuda")
    assert statuses(gpurt.probe(timeout=float("inf"))) == {"cuda": "ok"}


def test_a_probe_leaks_no_descriptor(tree, install):
    install("cuda")
    before = os.listdir("/proc/self/fd")
    gpurt.probe()
    assert os.listdir("/proc/self/fd") == before
