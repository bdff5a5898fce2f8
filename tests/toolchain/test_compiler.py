import os
import subprocess
import sys

import pytest

import gpurt
import gpurt.testing
from gpurt.toolchain import arch_flags, compile_image, find_compiler, parse_version
from gpurt.toolchain._targets import TARGETS
from tests.toolchain.stand_ins import HIPCC_7, NVCC_9, printing, script


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with no compiler, whose usual folders are under the folder that this gives."""
    monkeypatch.setenv("PATH", str(tmp_path / "usr/bin"))
    for name, target in TARGETS.items():
        usual = tuple(f"{tmp_path}{root}" for root in target.usual_roots)
        wheels = tuple(f"test-{root}" for root in target.wheel_roots)
        monkeypatch.setitem(TARGETS, name, target._replace(usual_roots=usual, wheel_roots=wheels))
    return tmp_path.resolve()


@pytest.mark.parametrize(
    ("text", "version"),
    [
        (NVCC_9, (9, 0, 176)),
        (NVCC_9.encode(), (9, 0, 176)),
        (HIPCC_7, (7, 2, 26015)),
        ("AMD clang version 19.0.0git (roc-6.4.0 25133 c7fe45cf)", (19, 0, 0)),
        ("Debian clang version 19.1.7 (3~deb12u1)\nTarget: x86_64-pc-linux-gnu", (19, 1, 7)),
        ("clang version 20.1.8\nmcc version 3.1.0", (3, 1, 0)),
        ("g++ (Debian 12.2.0-14+deb12u1) 12.2.0", (12, 2, 0)),
        ("gcc (GCC) 8.5.0 20210514 (Red Hat 8.5.0-20)", (8, 5, 0)),
        ("Microsoft (R) C/C++ Optimizing Compiler Version 19.29.30133 for x64", (19, 29, 30133)),
        ("Intel(R) oneAPI DPC++/C++ Compiler 2024.1.0 (2024.1.0.20240308)", (2024, 1, 0)),
        ("12.4\n", (12, 4)),
    ],
)
def test_parse_version(text, version):
    assert parse_version(text) == version


def test_text_without_a_version_is_refused():
    with pytest.raises(ValueError, match="no version"):
        parse_version("/usr/local/cuda-12.4/bin/nvcc: not found")


def test_the_order_of_the_search(bare, monkeypatch):
    monkeypatch.syspath_prepend(bare / "site [1]")
    for root in (
        "site [1]/test-nvidia/cu13",
        "usr/local/cuda-9.0",
        "usr/local/cuda-12.4",
        "usr/local/cuda",
        "usr",
    ):
        printing(bare / root / "bin/nvcc", NVCC_9)
        assert find_compiler("nvidia").sdk_root == str(bare / root)
    monkeypatch.setenv("CUDA_HOME", str(printing(bare / "my sdk/bin/nvcc", NVCC_9).parents[1]))
    assert find_compiler("cuda").sdk_root == str(bare / "my sdk")
    monkeypatch.setenv("CUDACXX", str(printing(bare / "other/bin/nvcc", NVCC_9)))
    assert find_compiler("cuda").path == str(bare / "other/bin/nvcc")


def test_a_missing_compiler_lists_the_places_and_the_remedy(bare):
    with pytest.raises(
        gpurt.NotAvailableError, match=r"cannot find hipcc \(tried PATH, .*rocm.*set ROCM_PATH"
    ):
        find_compiler("hip")


def test_a_wrong_variable_is_not_passed_over(bare, monkeypatch):
    printing(bare / "usr/bin/nvcc", NVCC_9)
    monkeypatch.setenv("CUDA_HOME", str(bare / "typo"))
    with pytest.raises(gpurt.NotAvailableError, match=r"tried CUDA_HOME='.*typo'"):
        find_compiler("cuda")


def test_a_broken_compiler_is_named(bare):
    script(bare / "usr/bin/mcc", "echo libLLVM.so is missing; exit 127")
    with pytest.raises(gpurt.NotAvailableError, match=r"does not work .*libLLVM"):
        find_compiler("musa")


def test_a_wrapper_script_does_not_hide_the_toolkit(bare):
    (bare / "toolkit/bin").mkdir(parents=True)
    printing(bare / "usr/bin/nvcc", f"#$ TOP={bare}/toolkit/bin/..\n{NVCC_9}")
    assert find_compiler("cuda").sdk_root == str(bare / "toolkit")


def test_rocms_clang_serves_without_hipcc(bare):
    printing(bare / "opt/rocm/lib/llvm/bin/clang++", "AMD clang version 19.0.0git")
    compiler = find_compiler("hip")
    assert (compiler.sdk_root, compiler.version) == (str(bare / "opt/rocm"), (19, 0, 0))


def test_a_toolkit_without_a_gpu_asks_for_architectures(bare, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GPURT_PLATFORM", "cpu")
    printing(bare / "usr/bin/nvcc", NVCC_9)
    assert find_compiler().version == (9, 0, 176)
    assert arch_flags(archs=["7.0"]) == ["-gencode=arch=compute_70,code=sm_70"]
    with pytest.raises(gpurt.NotAvailableError, match=r"pass archs=.* or set TORCH_CUDA_ARCH_LIST"):
        arch_flags()


def test_a_compiler_too_old_for_the_card_shows_both_versions(bare):
    printing(bare / "usr/bin/nvcc", NVCC_9)
    message = r"nvcc 9\.0\.176 .* too old for sm_75 \(compute capability 7\.5\): install CUDA 10\.0"
    with gpurt.testing.simulate("t4"):
        with pytest.warns(UserWarning, match=message):
            assert arch_flags() == ["-gencode=arch=compute_75,code=sm_75"]
        with pytest.raises(gpurt.NotSupportedError, match=message):
            compile_image(__file__)


def test_a_chain_of_links_leads_to_the_real_root(bare):
    root = bare / "opt/rocm-7.2.0"
    printing(root / "bin/hipcc", HIPCC_7)
    for folder in (root / "include", root / "lib", bare / "usr/bin"):
        folder.mkdir(parents=True)
    (bare / "alternative").symlink_to(root / "bin/hipcc")
    (bare / "usr/bin/hipcc").symlink_to(bare / "alternative")
    compiler = find_compiler("hip")
    assert (compiler.path, compiler.sdk_root) == (str(root / "bin/hipcc"), str(root))
    assert (compiler.include_dirs, compiler.library_dirs) == ((str(root / "include"),), (str(root / "lib"),))


@pytest.mark.parametrize(
    ("platform", "text", "names"),
    [
        ("cuda", "8.0;8.6+PTX", "sm_80 sm_86 compute_86"),
        ("cuda", '"7.5 9.0a, 10.0f;"', "sm_75 sm_90a sm_100f"),
        ("cuda", "sm_90 90 compute_120 80-real 75-virtual", "sm_90 compute_120 sm_80 compute_75"),
        ("cuda", "Turing;Hopper", "sm_75 compute_75 sm_90 compute_90"),
        ("cuda", "Kepler;Ampere+Tegra;Ada+PTX", "sm_35 compute_35 sm_87 sm_89 compute_89"),
        ("cuda", "Blackwell+Tegra+PTX", "sm_110 compute_110"),
        ("cuda", "all-major", "all-major"),
        (
            "hip",
            "gfx90a;GFX942:sramecc+:xnack-, gfx11-generic",
            "gfx90a gfx942:sramecc+:xnack- gfx11-generic",
        ),
        ("musa", "22;31 mp_21 3.1", "mp_22 mp_31 mp_21"),
    ],
)
def test_the_spellings_of_pytorchs_variables(platform, text, names, monkeypatch):
    monkeypatch.setenv(TARGETS[platform].arch_variable, text)
    assert [flag.rpartition("=")[2] for flag in arch_flags(platform)] == names.split()


def test_given_architectures_beat_the_variable_and_can_name_the_platform(monkeypatch):
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx90a")
    assert arch_flags(archs=iter(["gfx1100"])) == ["--offload-arch=gfx1100"]
    assert arch_flags("cuda", "9.0a+PTX") == [
        "-gencode=arch=compute_90a,code=sm_90a",
        "-gencode=arch=compute_90a,code=compute_90a",
    ]


def test_visible_devices_give_each_architecture_once(bare):
    with gpurt.testing.simulate("mi300x:8"):
        assert arch_flags() == arch_flags("hip", "native") == ["--offload-arch=gfx942"]


@pytest.mark.parametrize(
    ("platform", "arch"),
    [
        ("cuda", "gfx942"),
        ("cuda", "sm_99"),
        ("cuda", "8.0a"),
        ("hip", "sm_90"),
        ("hip", "gfx999"),
        ("musa", "8.0"),
    ],
)
def test_an_unknown_architecture_shows_a_good_one(platform, arch):
    with pytest.raises(ValueError, match=f"unknown {platform} architecture '{arch}': give a name such as"):
        arch_flags(platform, [arch])


def test_other_bad_architectures(monkeypatch):
    with pytest.raises(ValueError, match="archs is empty"):
        arch_flags("hip", [])
    with pytest.raises(TypeError, match="must be text"):
        arch_flags("cuda", [8.0])
    monkeypatch.setenv("TORCH_MUSA_ARCH_LIST", "\x1b[2J")
    with pytest.raises(ValueError, match=r"'\\x1b\[2j' in TORCH_MUSA_ARCH_LIST"):
        arch_flags("musa")


def test_the_platform_of_a_machine_without_a_gpu(bare, monkeypatch):
    monkeypatch.setenv("GPURT_PLATFORM", "cpu")
    printing(bare / "usr/bin/nvcc", NVCC_9)
    printing(bare / "usr/bin/hipcc", HIPCC_7)
    with pytest.raises(gpurt.NotAvailableError, match=r"2 of their compilers .* set GPURT_PLATFORM"):
        find_compiler()
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx90a")
    assert os.path.basename(find_compiler().path) == "hipcc"
    monkeypatch.setenv("GPURT_PLATFORM", "nvidia")
    assert os.path.basename(find_compiler().path) == "nvcc"


def test_only_the_extension_classes_import_setuptools():
    code = (
        "import sys, gpurt.toolchain as t; print('setuptools' in sys.modules);"
        "t.Extension; print('setuptools' in sys.modules); print(*(n for n in dir(t) if n[0] != '_'))"
    )
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert lines == ["False", "True", " ".join(gpurt.toolchain.__all__)]
