"""Named ranges reach the real NVTX and ROCTx libraries. The GPU is a stand-in, since a range needs one."""

from pathlib import Path

import pytest

from tests.headers.catalogue import HEADERS
from tests.support import child, components, standins

NVTX_LIBRARIES = {"libnvtx": "libnvtx3interop.so.1", "libnvtx-11": "libnvToolsExt.so.1"}
NESTED_RANGES = """
    import gpurt
    with gpurt.profiler(), gpurt.profiler_range("outer"), gpurt.profiler_range("inner, größer"):
        print("work", flush=True)
"""


@pytest.fixture(scope="module")
def nvtx_tool(tmp_path_factory):
    tool = tmp_path_factory.mktemp("nvtx") / "tool.so"
    source = Path(__file__).with_name("nvtx_tool.c").read_text()
    HEADERS["cuda-13.5"].compile(source, "-shared", "-fPIC", "-o", str(tool))
    return tool


def with_nvtx(component):
    # Preloading makes this the copy in use, whatever other NVTX the machine has.
    return standins.setup("cuda").env | {"LD_PRELOAD": components.path(component) / NVTX_LIBRARIES[component]}


@pytest.mark.parametrize("component", NVTX_LIBRARIES)
def test_a_tool_attached_to_nvtx_sees_the_ranges(component, nvtx_tool):
    printed = child.run(NESTED_RANGES, with_nvtx(component) | {"NVTX_INJECTION64_PATH": nvtx_tool})
    assert printed.splitlines() == ["push outer", "push inner, größer", "work", "pop", "pop"]


@pytest.mark.parametrize("component", NVTX_LIBRARIES)
def test_nvtx_with_no_tool_is_harmless(component):
    """Its calls then return a negative number, which is no error."""
    assert child.run(NESTED_RANGES, with_nvtx(component)) == "work\n"


def test_roctx_counts_the_open_ranges():
    folder = components.path("libroctx")
    code = """
        import ctypes, gpurt

        def print_depth():
            # Ask the copy that gpurt loaded, since a machine with ROCm has a newer one that outranks ours.
            (path,) = {line.split()[-1] for line in open("/proc/self/maps") if "roctx" in line}
            roctx = ctypes.CDLL(path)
            print(roctx.roctxRangePushA(b"probe"))
            roctx.roctxRangePop()

        with gpurt.profiler_range("outer"):
            with gpurt.profiler_range("inner"):
                print_depth()
            print_depth()
        print_depth()
    """
    assert child.run(code, standins.setup("hip").env | {"LD_LIBRARY_PATH": folder}).split() == ["2", "1", "0"]
