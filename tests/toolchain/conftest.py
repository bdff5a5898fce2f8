import pytest

from gpurt.toolchain._targets import TARGETS
from tests.toolchain import compilers
from tests.toolchain.stand_ins import MusaSdk

ROCM_MOVES = (
    "This test reads ROCm's headers from Debian's sid, which moves. If the translator has not changed, they "
    "have: run `python -m tests.toolchain.headers` to write its names anew, or update 'rocm-headers' in "
    "tests/support/components.py."
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and item.path.name in ("test_names.py", "test_survey.py"):
        report.sections.append(("a possible cause", ROCM_MOVES))
    return report


@pytest.fixture(autouse=True)
def _no_sdk_variables(monkeypatch):
    for target in TARGETS.values():
        for variable in (*target.root_variables, target.arch_variable, target.program_variable or "MAX_JOBS"):
            monkeypatch.delenv(variable, raising=False)
    for variable in ("GPURT_PLATFORM", "HIP_PLATFORM"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def musa_sdk(tmp_path, monkeypatch):
    compilers.program("g++")
    sdk = MusaSdk(tmp_path / "musa")
    monkeypatch.setenv("MUSA_HOME", str(sdk.root))
    return sdk


@pytest.fixture
def nvcc(monkeypatch):
    compilers.program("g++")
    root = compilers.nvcc_site() / "nvidia/cu13"
    monkeypatch.setenv("CUDA_HOME", str(root))
    return str(root / "bin/nvcc")


@pytest.fixture
def hipcc():
    return compilers.program("hipcc")


@pytest.fixture
def clang():
    compilers.program("ld.lld-19")
    return compilers.program("clang-19")
