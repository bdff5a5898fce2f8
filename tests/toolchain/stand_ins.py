"""SDKs whose compilers are shell scripts, for what needs no real one."""

import shlex
from pathlib import Path

NVCC_9 = "nvcc: NVIDIA (R) Cuda compiler driver\nCuda compilation tools, release 9.0, V9.0.176\n"
HIPCC_7 = "HIP version: 7.2.26015-fc0010cf6a\nAMD clang version 22.0.0git\n"

# Records each call, drops the words that only mcc knows, and hands the rest to g++.
_MCC = r"""
case "$*" in
  --version) printf 'clang version 14.0.0\nmcc version 4.3.0\n'; exit;;
  *mp_32*-\#\#\#*) echo 'mcc: error: unsupported MUSA gpu architecture: mp_32'; exit 1;;
  *-\#\#\#*) exit;;
esac
root=$(dirname "$0")/..
printf '%s\0' "$@" > "$(mktemp "$root/calls/XXXXXX")"
[ -e "$root/hook" ] && . "$root/hook"
for word; do
  shift
  case "$word" in
    musa) set -- "$@" c++;;
    -mtgpu|--offload-arch=*|--musa-*|-fmusa-*|-Xarch_*|-Wno-unused-command-line-argument) ;;
    *) set -- "$@" "$word";;
  esac
done
exec g++ -D__MUSACC__ -D__global__= -isystem "$root/include" "$@"
"""
_BUNDLER = r"""
for word; do case "$word" in -outputs=*) printf '%s\n' "$@" > "${word#-outputs=}";; esac; done
"""


def script(path: Path, body: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def printing(path: Path, text: str) -> Path:
    return script(path, f"printf %s {shlex.quote(text)}")


class MusaSdk:
    """Its runtime has one call, which gives 7, and only under MUSA's name."""

    def __init__(self, root: Path) -> None:
        self.root = root
        script(root / "bin/mcc", _MCC)
        script(root / "bin/clang-offload-bundler", _BUNDLER)
        for folder in ("calls", "include", "lib"):
            (root / folder).mkdir()
        (root / "include/musa_runtime.h").write_text(
            "#pragma once\nstatic inline int musaDeviceSynchronize(void) { return 7; }\n"
        )
        (root / "lib/libmusart.a").write_text("!<arch>\n")

    def take_calls(self) -> list[list[str]]:
        files = list((self.root / "calls").iterdir())
        calls = [file.read_text().split("\0")[:-1] for file in files]
        for file in files:
            file.unlink()
        return calls
