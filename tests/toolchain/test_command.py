import shlex
import subprocess
import sys

import pytest

from gpurt._cli.flags import main


def test_flags_go_to_stdout_and_remarks_to_stderr(capsys):
    assert main(["--to", "hip", "--arch", "gfx90a", "--", "-Ia b", "-t", "4", "-lcudnn", "--odd\x1b"]) == 0
    out, err = capsys.readouterr()
    assert shlex.split(out) == ["-Ia b", "--odd\x1b", "--offload-arch=gfx90a"]
    assert [line.split(" (")[0] for line in err.splitlines()] == [
        "dropped: -t 4",
        "dropped, which can change results or linkage: -lcudnn",
        "unknown, passed on: --odd\\x1b",
    ]


def test_a_terminal_gets_no_escape(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    main(["--to", "hip", "--", "-DA=\x1b[2J"])
    assert capsys.readouterr().out == "'-DA=\\x1b[2J'\n"


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "--to"),
        (["--to", "hip", "-O3"], "after --"),
        (["--to", "metal", "--"], "unknown platform"),
        (["--to", "xpu", "--"], "Intel has no compiler"),
        (["--to", "hip", "--arch", "sm_90"], "unknown hip architecture"),
        (["--to", "hip", "--", "-arch"], "-arch needs a value"),
    ],
)
def test_a_mistake_is_status_2_with_a_remedy(argv, message, capsys):
    assert main(argv) == 2
    out, err = capsys.readouterr()
    assert (out, message in err) == ("", True)


def test_the_real_command_keeps_bytes_that_are_not_utf8():
    command = [sys.executable, "-m", "gpurt", "flags", "--to", "musa", "--", b"-I\xe9", "-lcudart"]
    assert subprocess.check_output(command) == b"'-I\xe9' -lmusart\n"
