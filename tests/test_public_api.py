"""Released names and signatures keep working. Lines may be added to public_api.txt, but none may change."""

import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import gpurt
from gpurt._core.record import Record
from gpurt._report.machine import Finding, Gpu, PlatformReport
from gpurt._report.wheels import Wheel
from gpurt._runtime.execution.buffers import BufferStats
from gpurt._runtime.execution.kernels import Kernel, Module
from gpurt._vendors.architectures import Architecture
from tests.support import child, standins

PINNED = Path(__file__).with_name("public_api.txt")
# What calls return, under no public name of their own.
RESULTS = (Architecture, BufferStats, Finding, Gpu, Kernel, Module, PlatformReport, Wheel)
PROTOCOLS = (
    "__array__",
    "__buffer__",
    "__cuda_array_interface__",
    "__cuda_stream__",
    "__enter__",
    "__getitem__",
)


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def describe(name, thing):
    """Yields each public name, with what a caller may rely on and its docstring."""
    if not inspect.isclass(thing):
        yield name + signature(thing), thing.__doc__
        return
    if issubclass(thing, Exception):
        yield f"{name} is a {', '.join(base.__name__ for base in thing.__bases__)}", thing.__doc__
        return
    is_record = issubclass(thing, Record)
    fields = f" has {' '.join(field for field in thing._fields if field[0] != '_')}" if is_record else ""
    yield name + fields, thing.__doc__
    for member, value in sorted(vars(thing).items()):
        constructor = member == "__init__" and thing not in (
            *RESULTS,
            gpurt.Buffer,
            gpurt.Graph,
            gpurt.Machine,
        )
        if member.startswith("build_extension"):
            continue  # these are setuptools' own hooks
        if member[0] != "_" or member in (*PROTOCOLS, "__int__") or constructor:
            doc = "a protocol" if member[0] == "_" else inspect.getdoc(getattr(thing, member))
            if isinstance(value, property):
                yield f"{name}.{member}", doc
            elif callable(value) or isinstance(value, classmethod | staticmethod):
                yield f"{name}.{member}{signature(getattr(thing, member))}", doc


def surface():
    modules = (gpurt, gpurt.testing, gpurt.toolchain)
    things = [
        (f"{module.__name__}.{name}", getattr(module, name)) for module in modules for name in module.__all__
    ]
    things += [(f"<{kind.__name__}>", kind) for kind in RESULTS]
    return dict(line for name, thing in things for line in describe(name, thing))


def test_names_and_signatures_are_as_released():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_every_public_name_has_a_docstring():
    assert [name for name, doc in surface().items() if not doc] == []


@pytest.mark.parametrize("platform", standins.PLATFORMS)
def test_each_platform_offers_the_top_levels_device_api(platform):
    module = gpurt.platform(platform)
    assert module.name == platform and set(module.__all__) == set(gpurt.cuda.__all__) < set(gpurt.__all__)
    assert {name for name in dir(module) if name[0] != "_"} == {*module.__all__, "name"}
    for name in module.__all__:
        mine, top = getattr(module, name), getattr(gpurt, name)
        assert issubclass(mine, top) if inspect.isclass(top) else signature(mine) == signature(top)
    with pytest.raises(AttributeError, match=f"'gpurt.{platform}' has no attribute 'probe'"):
        module.probe  # noqa: B018


def test_no_submodule_shadows_a_function():
    public = {path.stem for path in Path(gpurt.__file__).parent.iterdir() if path.name[0] != "_"}
    assert public == {"cuda", "hip", "musa", "xpu", "testing", "toolchain", "py"}


def test_errors_and_calls_can_be_sent_to_other_processes():
    for kind in (gpurt.NotAvailableError, gpurt.InvalidDeviceError, gpurt.NotSupportedError, gpurt.ForkError):
        error = pickle.loads(pickle.dumps(kind("why")))
        assert type(error) is kind and error.args == ("why",) and isinstance(error, gpurt.Error)
    assert pickle.loads(pickle.dumps(gpurt.hip.device_count)) == gpurt.hip.device_count


def test_type_checkers_see_every_name_and_its_types(tmp_path):
    lines = ["import gpurt", *(f"from gpurt import {name}" for name in gpurt.__all__)]
    lines += [f"from gpurt.hip import {name} as hip_{name}" for name in gpurt.hip.__all__]
    lines += [
        "count: int = gpurt.device_count() + gpurt.platform().current_device() + gpurt.xpu.malloc(4).nbytes",
        "gpurt.hip.synchronize(1.5)  # type: ignore[arg-type]",
        "gpurt.cuda.Stream(priority=None)  # type: ignore[arg-type]",
        "gpurt.properties().nmae  # type: ignore[attr-defined]",
        "gpurt.synchronise()  # type: ignore[attr-defined]",
    ]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "--cache-dir", tmp_path]
    done = subprocess.run([*command, tmp_path / "program.py"], cwd=child.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
