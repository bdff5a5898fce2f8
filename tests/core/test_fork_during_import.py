"""gpurt imports its parts on first use, so another thread can fork in the middle of that."""

import pytest

from tests.support import child, standins

PROGRAM = """
import os, signal, sys, threading, warnings
import gpurt

warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
{before}
reached, forked = threading.Event(), threading.Event()

def pause(frame, event, _):
    if event == "call" and {where}:
        reached.set()
        forked.wait()

def first_use():
    sys.setprofile(pause)
    gpurt.malloc(1)

thread = threading.Thread(target=first_use)
thread.start()
assert reached.wait(20)
if not os.fork():
    signal.alarm(20)
    try:
        print(gpurt.malloc(8).nbytes, flush=True)
    except gpurt.ForkError:
        print("ForkError", flush=True)
    os._exit(0)
status = os.wait()[1]
forked.set()
thread.join()
print(status, gpurt.malloc(4).nbytes)
"""
RUNNING = "frame.f_code.co_name == '<module>' and frame.f_globals['__name__'] == {!r}".format
SEARCHING = "frame.f_code.co_name == '_find_and_load_unlocked' and frame.f_locals['name'] == {!r}".format


@pytest.mark.parametrize(
    ("before", "where", "outcome"),
    [
        ("", RUNNING("gpurt._runtime.devices.runtime"), "8"),
        ("", RUNNING("gpurt._runtime.devices.registry"), "8"),
        ("gpurt.device_count()", RUNNING("gpurt._api.execution"), "ForkError"),
        ("gpurt.device_count()", SEARCHING("gpurt._api.execution"), "ForkError"),
        ("gpurt.device_count()", RUNNING("typing"), "ForkError"),
    ],
    ids=["a package", "before the start", "after the start", "not yet found", "a standard module"],
)
def test_the_child_does_not_wait_for_an_import_that_nobody_will_finish(before, where, outcome):
    done = child.python(
        "-S", "-c", PROGRAM.format(before=before, where=where), env=standins.setup("cuda").env
    )
    assert (done.stdout.split(), done.stderr) == ([outcome, "0", "4"], "")


def test_other_imports_are_left_alone(tmp_path):
    """The forking thread finishes its own in the child, and another package may not bear a second run."""
    (tmp_path / "colorsys.py").write_text("import os\npid = os.fork()")
    (tmp_path / "theirs.py").write_text("import __main__\n__main__.reached.set()\n__main__.forked.wait()")
    code = f"""
        import os, sys, threading, warnings
        import gpurt

        warnings.simplefilter("ignore", DeprecationWarning)
        sys.path.insert(0, {str(tmp_path)!r})
        reached, forked = threading.Event(), threading.Event()
        threading.Thread(target=__import__, args=["theirs"]).start()
        reached.wait()
        import colorsys
        if not colorsys.pid:
            print("colorsys" in sys.modules, "theirs" in sys.modules, flush=True)
            os._exit(0)
        os.wait()
        forked.set()
    """
    assert child.run(code) == "True True\n"
