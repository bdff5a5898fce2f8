"""`compile_image` and `BuildExtension` over a stand-in for mcc that hands its work to g++."""

import ctypes
import os
import re

import pytest
import setuptools
from setuptools.errors import CompileError, PlatformError

import gpurt
from gpurt.toolchain import Extension, compile_image
from tests.toolchain.projects import AWKWARD, build, snapshot, write

PROJECT = {
    "include/sync.cuh": '\ufeff#pragma once\n#include <cuda_runtime.h>\n#include "../src/ten.h"\n'
    "static int sync() { return cudaDeviceSynchronize() * TEN; }\n",
    "src/ten.h": "#pragma once\n#include <sync.cuh>\n#define TEN 10\n",
    "src/a.cu": '#include "sync.cuh"\n#include "../include/sync.cuh"\nextern "C" int a() {return sync();}\n',
    "src/other/a.cu": '#define H "one.h"\n#include H\nextern "C" int b() { return ONE; }\n',
    "src/other/one.h": "#define ONE 1\n",
    "src/host.cpp": '#include "sync.cuh"\nextern "C" int host() { return sync() + 1; }\n',
    "src/plain.c": "int plain(void) { int class = 3; return class; }\n",
}


def extension(root, **options):
    sources = [root / name for name in PROJECT if name.endswith((".cu", ".cpp", ".c"))]
    return Extension("demo", sources, archs="mp_31", include_dirs=[root / "include"], **options)


def compiled(capsys):
    lines = capsys.readouterr().out.splitlines()
    return sorted(
        line.split("src/")[-1].split()[0] for line in lines if line.startswith(("compiling", "linking"))
    )


def test_a_project_builds_from_copies_whatever_its_path(musa_sdk, tmp_path):
    root = tmp_path / AWKWARD
    write(root, PROJECT)
    before = snapshot(root)
    flags = {"cxx": ["-std=c++17"], "nvcc": ["--use_fast_math", "-lm"], "mcc": ["-DOWN"], "hipcc": ["-bad"]}
    library = ctypes.CDLL(
        str(build(tmp_path / f"build {AWKWARD}", extension(root, extra_compile_args=flags)))
    )
    assert [library.a(), library.b(), library.host(), library.plain()] == [70, 1, 71, 3]
    assert snapshot(root) == before
    call = musa_sdk.take_calls()[0]
    assert call[:3] == ["-x", "musa", "-mtgpu"]
    assert {"--offload-arch=mp_31", "-fPIC", "-ffast-math", "-DOWN", "-c"} <= set(call)
    assert not {"--use_fast_math", "-Xcompiler", "-lm", "-bad"} & set(call)


def test_only_what_changed_is_built_again(musa_sdk, tmp_path, capsys):
    root = tmp_path / "my project"
    write(root, PROJECT)

    def rebuilt(options=None, **settings):
        build(tmp_path / "my build", extension(root, **(options or {})), **settings)
        return compiled(capsys)

    everything = ["a.cu", "host.cpp", "linking", "other/a.cu", "plain.c"]
    assert rebuilt() == everything
    assert rebuilt() == []
    write(root, {"src/ten.h": "#define TEN 20\n"})
    assert rebuilt() == ["a.cu", "host.cpp", "linking"]
    write(root, {"src/other/one.h": "#define ONE 11\n"})
    assert rebuilt() == ["linking", "other/a.cu"]
    assert rebuilt({"extra_compile_args": {"nvcc": ["-O2"]}}) == ["a.cu", "linking", "other/a.cu"]
    assert rebuilt({"extra_compile_args": {"nvcc": ["-O2", "-lm"]}}) == ["linking"]
    assert rebuilt(force=True) == everything


def test_files_compile_side_by_side(musa_sdk, tmp_path):
    # Each call waits for the other to start, so one at a time cannot succeed.
    (musa_sdk.root / "hook").write_text(
        'n=0; while [ "$(ls "$root/calls" | wc -l)" -lt 2 ]; do\n'
        "n=$((n + 1)); [ $n -gt 1200 ] && exit 9; sleep 0.05; done\n"
    )
    write(tmp_path, {"a.cu": "int a;", "b.cu": "int b;"})
    build(tmp_path, Extension("demo", [tmp_path / "a.cu", tmp_path / "b.cu"], archs="mp_31"), parallel=2)
    assert len(musa_sdk.take_calls()) == 2


def test_an_error_points_to_the_users_file_and_stops_the_build(musa_sdk, tmp_path, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    write(
        tmp_path,
        {"a.cu": '#include "h.cuh"\n', "b.cu": '#include "h.cuh"\n', "h.cuh": "\n\n#error \x1b[2J\n"},
    )
    with pytest.raises(CompileError) as caught:
        build(tmp_path, Extension("demo", [tmp_path / "a.cu", tmp_path / "b.cu"], archs="mp_31"))
    assert f"{tmp_path}/h.cuh:3:" in str(caught.value)
    assert "\x1b" not in str(caught.value)
    assert len(musa_sdk.take_calls()) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"libraries": ["cublas", "cudadevrt"]},
        {"extra_link_args": ["-lcublas", "-lcudadevrt"]},
        {"extra_compile_args": {"nvcc": ["-lcublas", "-lcudadevrt"]}},
        {"extra_compile_args": {"nvcc": ["-Xlinker", "-lcublas,-lcudadevrt"]}},
    ],
)
def test_libraries_are_translated_wherever_they_are_named(musa_sdk, tmp_path, options):
    (musa_sdk.root / "lib/libmublas.a").write_text("!<arch>\n")
    write(tmp_path, {"a.cu": 'extern "C" int a() { return 4; }'})
    library = build(tmp_path, Extension("demo", [tmp_path / "a.cu"], archs="mp_31", **options))
    assert ctypes.CDLL(str(library)).a() == 4


def test_other_extensions_are_built_as_usual(musa_sdk, tmp_path):
    write(tmp_path, {"c.c": "int cudaFree(void) { return 5; }"})
    assert (
        ctypes.CDLL(str(build(tmp_path, setuptools.Extension("c", [str(tmp_path / "c.c")])))).cudaFree() == 5
    )


def test_bad_extensions_say_what_to_give(musa_sdk, tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="list of paths"):
        Extension("demo", "a.cu")
    with pytest.raises(ValueError, match="unknown key 'cuda': use cxx, nvcc"):
        Extension("demo", [], extra_compile_args={"cuda": []})
    with pytest.raises(CompileError, match="which is no file"):
        build(tmp_path, Extension("demo", ["absent.cu"], archs="mp_31"))
    with pytest.raises(CompileError, match="Intel has no compiler") as caught:
        build(tmp_path, Extension("demo", [], platform="xpu"))
    assert isinstance(caught.value.__cause__, gpurt.NotSupportedError)
    monkeypatch.setenv("MAX_JOBS", "many")
    with pytest.raises(PlatformError, match="MAX_JOBS is 'many'"):
        build(tmp_path, Extension("demo", []))


def test_a_musa_image_is_compiled_and_unbundled(musa_sdk, tmp_path):
    write(
        tmp_path, {"k.cu": "#if __CUDA_ARCH__ > 700\n#endif\n", "first.h": "int i = cudaDeviceSynchronize();"}
    )
    with pytest.warns(UserWarning) as notes:
        image = compile_image(
            tmp_path / "k.cu", "musa", "22", ["-rdc=true", "-include", tmp_path / "first.h"]
        )
    assert image.split()[:3] == [b"-unbundle", b"-type=o", b"-targets=musa-mtgpu-mt-musa--mp_22"]
    assert {"--musa-device-only", "--offload-arch=mp_22"} <= set(musa_sdk.take_calls()[0])
    assert [re.split(" was | needs ", str(note.message))[0] for note in notes] == [
        "-rdc=true",
        f"{tmp_path}/k.cu:1: __CUDA_ARCH__",
    ]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("absent.cu", "musa", "31"), FileNotFoundError, "give the path of a .cu file"),
        ((__file__, "musa", "31"), gpurt.Error, f"(?s)mcc made no image.*{os.path.basename(__file__)}:1"),
        ((__file__, "musa", "22;31"), gpurt.NotSupportedError, "one architecture"),
        ((__file__, "musa", "32"), gpurt.NotSupportedError, r"mcc 4\.3\.0 .* too old for mp_32"),
        ((__file__, "musa", "31", ["-o", "x"]), ValueError, "remove '-o'"),
        ((__file__, "musa", "31", ["-M"]), ValueError, "remove '-M'"),
        ((__file__, "xpu"), gpurt.NotSupportedError, "Intel"),
    ],
)
def test_what_cannot_become_an_image(musa_sdk, arguments, error, message):
    with pytest.raises(error, match=message):
        compile_image(*arguments)
