"""The renaming rules against the vendors' real headers."""

import re
from pathlib import Path

import pytest

from gpurt.toolchain import _hip_names, _names, translate_source
from tests.toolchain import headers

# These steer the headers' own text, or are a parameter's name.
NOT_API = {
    "CUDART_DEVICE",
    "CUDA_ENABLE_DEPRECATED",
    "CUDA_FORCE_API_VERSION",
    "CU_COMPLEX_H_",
    "cudaVersion",
}


@pytest.fixture(scope="module")
def on_hip():
    return {name: translate_source(name, "hip") for name in headers.cuda_names() - NOT_API}


def test_each_name_of_cuda_becomes_one_of_hip_or_is_reported(on_hip):
    renamed = {name: result.text for name, result in on_hip.items() if result.text != name}
    reported = {name for name, result in on_hip.items() if result.untranslated}
    assert set(renamed.values()) - headers.hip_names() == set()
    assert on_hip.keys() - renamed.keys() - reported == set()
    assert len(renamed.keys() - reported) > 2000


def test_each_name_of_cuda_is_renamed_for_musa():
    assert [
        name for name in headers.cuda_names() - NOT_API if translate_source(name, "musa").text == name
    ] == []


def argument_counts(code, marker):
    counts = {}
    for name, arguments in re.findall(rf"\b(?:{marker})\s+(\w+)\s*\(((?:[^()]|\([^()]*\))*)\)", code):
        count = 0 if arguments.strip() in ("", "void") else arguments.count(",") + 1
        optional = len(re.findall("=|__dparm|__dv", arguments))
        counts.setdefault(name, set()).update(range(count - optional, count + 1))
    return counts


@pytest.mark.parametrize("component", ["cuda12-headers", "cuda-headers"])
def test_a_function_renamed_without_remark_takes_as_many_arguments(on_hip, component):
    cuda = argument_counts(headers.cuda_code(component), "CUDAAPI|CUDARTAPI")
    hip = argument_counts(headers.hip_code(), "hipError_t")
    silent = {name: result.text for name, result in on_hip.items() if not result.untranslated}
    pairs = {name: new for name, new in silent.items() if name in cuda and new in hip}
    assert {name: new for name, new in pairs.items() if not cuda[name] & hip[new]} == {}
    assert len(pairs) > 500


def test_each_header_produced_is_one_of_hips():
    produced = {_names.translate_header(header, "hip") for header in _names._HIP_HEADERS}
    assert produced <= headers.hip_files().keys()


def test_the_16_bit_types_exist():
    text = translate_source("nv_bfloat16 __nv_bfloat162 nv_half __nv_half2 __nv_half_raw", "hip").text
    assert "nv_" not in text
    assert set(text.split()) <= headers.hip_names()


def test_the_vocabulary_is_what_the_headers_give():
    assert Path(_hip_names.__file__).read_text() == headers.vocabulary_module()
