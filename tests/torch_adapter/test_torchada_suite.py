"""torchada's own tests, run with gpurt behind the name `torchada`. Every difference is explained here."""

import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

from tests.rigs import torch as rig
from tests.support import child, components
from tests.toolchain.stand_ins import MusaSdk

# Files and tests that are not run, by a pattern for their names.
LEFT_OUT = {
    "mappings|inplace_porting|stable_abi|extension_build": (
        "They test torchada's rewriting of sources in place, or need a real mcc: see test_extensions.py."
    ),
    "moe_|test_rope|triton_descriptor|graph_rotation|cpp_ops_guard": "They test kernels that torchada ships.",
    "test_log.py|isfinite|multinomial|mm_out_dtype": "They test its mends for faults in torch_musa's ops.",
    "test_platform|test_version|python_compat": "They test its own helper functions and source files.",
    "availability_optin": "They test its variable, which here is redirect(cuda_available=True).",
    "fx_device_builtin": "Its probe needs torchada's private classes: test_compilers.py has the same cases.",
    "inductor_c_exports|inductor_cpu_compile|graph_is_cacheable": (
        "Inductor needs the real torch_musa, or a minute for C++. test_compilers.py checks the disk cache."
    ),
}
# A test that fails for this reason looks into torchada, and not at what PyTorch does.
PRIVATE = re.compile(r"(Import|ModuleNotFound|Attribute)Error: .*'torchada")
DIFFERENCES = {
    "is_patched_on_musa|cuda_graph_alias|cuda_graph_is_musa_graph|mccl_module_available": (
        "torch.cuda stays the same module, and does not gain MUSA's own names."
    ),
    "cuda_graph_keyword|profiler_with_cuda_activity|cpp_extension_is_patched|wrapped_and_cacheable"
    "|InitializationOrder|CppOpsInfrastructure": "They look for torchada's wrappers, settings or files.",
    "TestMusaPatches": "They look for patches to torch_musa's builder, which gpurt does not use.",
    "pool_and_stream|stream_context_class|streams_module|device_index_helper|TestCudart|musa_is_compiled": (
        "They need a part of torch_musa that the rig lacks."
    ),
    "device_count_nvml|is_compiled_redirects|cuda_is_built|RawStream|TestAutotuneProcess": (
        "PyTorch uses these to reach NVIDIA's code, so gpurt leaves them true."
    ),
    "TorchAcceleratorPatching|TestValidateDevice": (
        "torch.accelerator and FlexAttention are not CUDA's names: it is for the backend to support them."
    ),
    "library_paths_with_device_type": "It expects no folder for the CPU, where PyTorch gives its own.",
    "paths_with_cuda_param|positional_torch_signature|paths_without_torch_dirs": (
        "They use signatures of include_paths and library_paths that only some releases of PyTorch have."
    ),
}
ON_SOME_BUILDS = {
    "version_cuda_not_patched": "It fails wherever the rig sits on a CUDA build.",
    "test_triton_patching": "Where Triton is installed: gpurt does not fake Triton's NVIDIA-only functions.",
    "InductorTemplateHeuristics|storage_use_count": "PyTorch 2.7 lacks the private names that they import.",
    "library_impl_(cuda_translated|cuda_with_keyset|opoverload)": (
        "On PyTorch 2.7 they need the autograd fallback of the real torch_musa."
    ),
}


def test_torchadas_suite_passes_but_for_what_is_explained(tmp_path):
    source = components.path("torchada")
    shutil.copytree(Path(__file__).with_name("doubles") / "torchada", tmp_path / "torchada")
    shutil.copy(
        source / "src/torchada/_version.py", tmp_path / "torchada"
    )  # its tests compare versions with it
    shutil.copytree(source / "tests", tmp_path / "tests")
    left_out = "|".join(LEFT_OUT)
    files = [path for path in sorted(tmp_path.glob("tests/test_*.py")) if not re.search(left_out, path.name)]
    env = rig.environment() | {"MUSA_HOME": MusaSdk(tmp_path / "musa").root, "GPURT_SIMULATE": "s4000:2"}
    env |= {"PYTHONPATH": f"{env['PYTHONPATH']}{os.pathsep}{tmp_path}", "TORCH_RIG_EXTENSIONS": tmp_path}
    options = ["-p", "torchada", "--tb=line", "--junit-xml=report.xml"]
    options += ["-k", "not inductor_cpu_compile and not graph_is_cacheable"]
    done = child.python("-m", "pytest", *options, *files, env=env, cwd=tmp_path, timeout=900)
    assert done.returncode == 1, done.stdout + done.stderr

    cases = list(ElementTree.parse(tmp_path / "report.xml").iter("testcase"))
    failures = {
        f"{case.get('classname')}.{case.get('name')}": outcome.get("message")
        for case in cases
        for outcome in case
        if outcome.tag in ("failure", "error")
    }
    public = {name: message for name, message in failures.items() if not PRIVATE.search(message)}
    passed = sum(len(case) == 0 for case in cases)
    print(f"{len(cases)} ran: {passed} passed, {len(failures) - len(public)} private, {len(public)} differ")
    explained = "|".join(DIFFERENCES | ON_SOME_BUILDS)
    assert {name: why for name, why in public.items() if not re.search(explained, name)} == {}
    assert [pattern for pattern in DIFFERENCES if not any(re.search(pattern, name) for name in public)] == []
    assert passed >= 170
