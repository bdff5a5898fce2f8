import pickle
import re
import threading
from types import SimpleNamespace

import numpy
import pytest

import gpurt
from tests.contract.helpers import in_thread


def test_the_platform_is_there_and_started(gpu):
    assert gpu.device_count() >= 1
    assert gpu.available() and gpu.available(verify=True) and gpu.is_initialized()
    assert gpu in gpurt.available_platforms()
    assert gpu.library_path()
    version = gpu.api_version()
    assert type(version) is tuple and len(version) >= 2 and all(type(part) is int for part in version)


def test_properties_describe_each_device(gpu):
    for index in range(gpu.device_count()):
        found = gpu.properties(index)
        assert (found.platform, found.index) == (gpu.name, index)
        assert found.name and found.name.isprintable()
        assert found.total_memory > 1 << 28
        assert found.warp_size in (8, 16, 32, 64, 128)
        assert "float32" in found.dtypes
        assert found.compute_capability == gpu.compute_capability(index)
        assert found.uuid is None or re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", found.uuid)
        assert found.pci_bus_id is None or re.fullmatch(
            r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\d", found.pci_bus_id
        )
        zeros = [name for name, value in found.as_dict().items() if type(value) is int and not value]
        assert set(zeros) <= {"index"}, "an unknown figure is None"


def test_properties_are_cached_immutable_and_picklable(gpu):
    found = gpu.properties()
    assert gpu.properties() is found
    assert isinstance(found, gpurt.Properties)
    assert pickle.loads(pickle.dumps(found)) == found
    assert hash(pickle.loads(pickle.dumps(found))) == hash(found)
    with pytest.raises(AttributeError, match="immutable"):
        found.name = "other"
    found.as_dict()["name"] = "other"
    assert found.name != "other"


def test_every_form_of_device_argument_is_read(gpu, last):
    spec = gpurt.DeviceSpec(gpu.name, last)
    torch_like = SimpleNamespace(type=spec.torch_device.partition(":")[0], index=last)
    for form in (last, numpy.int8(last), str(last), str(spec), f" {str(spec).upper()} ", spec, torch_like):
        assert gpu.properties(form).index == last
    assert gpurt.properties(spec) is gpu.properties(last)
    with gpu.device(last):
        for current in (
            None,
            gpu.name,
            gpurt.DeviceSpec(gpu.name),
            SimpleNamespace(type=gpu.name, index=None),
        ):
            assert gpu.properties(current).index == last


def test_a_wrong_device_raises_and_changes_nothing(gpu, last):
    other = "xpu" if gpu.name != "xpu" else "musa"
    wrong = (True, False, -1, last + 1, 1 << 32, 10**5000, 1.0, b"0", [], "", "cpu", "tpu:0", f"{other}:0")
    wrong += (f"{gpu.name}:-1", f"{gpu.name}:", f"{gpu.name}:0:0", f"{gpu.name}:\N{ARABIC-INDIC DIGIT ONE}")
    gpu.set_device(last)
    for device in (*wrong, gpurt.DeviceSpec(other, 0), numpy.True_):
        for call in (
            gpu.set_device,
            gpu.device,
            gpu.properties,
            gpu.synchronize,
            gpu.memory_info,
            gpu.Stream,
        ):
            with pytest.raises(gpurt.InvalidDeviceError):
                call(device)
    assert gpu.current_device() == last
    with pytest.raises(ValueError, match=rf"{gpu.name}:{last + 4}\b.*{gpu.name}:0"):
        gpu.set_device(last + 4)


def test_the_current_device_is_per_thread(gpu, last):
    gpu.set_device(last)
    assert in_thread(gpu.current_device) == 0
    in_thread(lambda: gpu.set_device(0))
    assert gpu.current_device() == last


def test_guards_nest_and_undo_set_device(gpu, last):
    with gpu.device(last):
        assert gpu.current_device() == last
        with gpu.device(0):
            assert gpu.current_device() == 0
            gpu.set_device(last)
        assert gpu.current_device() == last
        gpu.set_device(0)
        gpu.set_device(last)
    assert gpu.current_device() == 0


def test_a_guard_decorates(gpu, last):
    @gpu.device(last)
    def where(offset, *, scale):
        """Its own words."""
        return (gpu.current_device() + offset) * scale

    assert where(1, scale=2) == (last + 1) * 2
    assert (where.__name__, where.__doc__) == ("where", "Its own words.")
    assert gpu.current_device() == 0


def test_a_guard_refuses_to_decorate_what_it_could_not_cover(gpu):
    async def coroutine():
        pass

    for function in (lambda: (yield), coroutine):
        with pytest.raises(TypeError, match="with"):
            gpu.device(0)(function)


def test_a_shared_guard_restores_what_each_entry_found(gpu, second, last):
    guard, both_inside, first_left = gpu.device(second), threading.Barrier(2, timeout=60), threading.Event()
    ends = {}

    def visit(start):
        gpu.set_device(start)
        with guard:
            both_inside.wait()
            if start:
                first_left.wait(60)
        first_left.set()
        ends[start] = gpu.current_device()

    threads = [threading.Thread(target=visit, args=(start,)) for start in (0, last)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert ends == {0: 0, last: last}

    error = KeyError("mine")
    with guard:
        gpu.set_device(last)
        with pytest.raises(KeyError) as caught, guard:
            raise error
        assert caught.value is error and gpu.current_device() == last
    assert gpu.current_device() == 0


def test_synchronize_and_memory_info_leave_the_current_device(gpu, last):
    gpu.synchronize(last)
    free, total = info = gpu.memory_info(last)
    assert (info.free, info.total) == (free, total)
    assert free is None or 0 < free <= total
    assert gpu.current_device() == 0


def test_profiler_calls_are_harmless(gpu):
    hooked = gpu.profiler_start()
    assert type(hooked) is bool and gpu.profiler_stop() is hooked
    with gpu.profiler() as inside, gpu.profiler_range("100% %s \N{SNOWMAN}"):
        assert inside is hooked
    assert gpu.profiler_range("decorated")(lambda: 7)() == 7
    with pytest.raises(ValueError, match="NUL"):
        gpu.profiler_range("a\0b")
    with pytest.raises(TypeError, match="text"):
        gpu.profiler_range(3)


def test_a_device_is_not_its_own_peer(gpu, last):
    assert gpu.can_access_peer(0, 0) is False
    assert type(gpu.can_access_peer(0, last)) is bool
    with pytest.raises(gpurt.InvalidDeviceError):
        gpu.can_access_peer(0, last + 1)
