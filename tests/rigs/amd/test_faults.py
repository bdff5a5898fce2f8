"""Where AMD's real runtime crashes, hangs or errs in silence, gpurt's users do not meet it.

The functions that are not tests run on the rig, each in a process of its own.
"""

import contextlib
import ctypes
import threading
from ctypes import c_byte, c_double, c_int, c_long, c_short

import pytest

import gpurt
from gpurt import hip
from tests.hardware.neighbour import Neighbour
from tests.rigs import amd
from tests.rigs.amd import images

GIB = 1 << 30
# The C library scribbles on what is freed, so that a use of it shows.
SCRIBBLING = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"}


@pytest.fixture(params=amd.each_version(always=("7",)))
def version(request):
    return request.param


def read(buffer, stream=None):
    data = bytearray(buffer.nbytes)
    hip.copy(data, buffer, stream)
    return data


def code_object(target="gfx90a", source=images.SOURCE):
    return images.code_object(hip.library_path(), target, source)


def still_work(buffer, origin, side):
    """Both streams run work, and a capture across them replays."""
    for byte, stream in enumerate((origin, side), 3):
        hip.memset(buffer, byte, stream)
        assert set(read(buffer, stream)) == {byte}
    with hip.capture(origin) as graph:
        side.wait_stream(origin)
        hip.memset(buffer, 9, side, non_blocking=True)
        origin.wait_stream(side)
    graph.replay(origin)
    assert set(read(buffer, origin)) == {9}


def leave_branches_unjoined():
    neighbour, buffer, origin, side = Neighbour(hip), hip.malloc(8), hip.Stream(), hip.Stream()
    fork = hip.Event()

    def by_gpurt():
        side.wait_stream(origin)
        hip.memset(buffer, 2, side, non_blocking=True)

    def by_another_library():
        fork.record()
        neighbour.call("StreamWaitEvent", ctypes.c_void_p(side.handle), ctypes.c_void_p(fork.handle), 0)
        neighbour.fill(buffer.ptr, 2, 8, side.handle)

    for branch in (by_gpurt, by_another_library):
        for fills_before in (0, 1):
            with pytest.raises(gpurt.DriverError, match="second stream") as caught, hip.capture(origin):
                for _ in range(fills_before):
                    hip.memset(buffer, 1, non_blocking=True)
                branch()
            assert caught.value.code == 904
            still_work(buffer, origin, side)
    with pytest.raises(KeyError), hip.capture(origin):
        by_gpurt()
        raise KeyError
    still_work(buffer, origin, side)


def test_an_unjoined_capture_raises_and_leaves_its_streams_usable(rig):
    rig.call(leave_branches_unjoined, env=SCRIBBLING)


def break_a_capture():
    neighbour, buffer, origin, side = Neighbour(hip), hip.malloc(8), hip.Stream(), hip.Stream()
    for _ in range(3):
        with pytest.raises(gpurt.DriverError, match="broke the capture"), hip.capture(origin):
            hip.memset(buffer, 1, non_blocking=True)
            side.wait_stream(origin)
            hip.memset(buffer, 2, side, non_blocking=True)
            assert neighbour.status("StreamSynchronize", ctypes.c_void_p(origin.handle)) == 900
        still_work(buffer, origin, side)


def test_a_capture_that_another_library_breaks_raises_and_leaves_its_streams_usable(version, rig):
    if version == "5.7":
        pytest.skip("HIP 5 refuses the wait, and goes on capturing")
    rig.call(break_a_capture, env=SCRIBBLING)


def allocate_beside_waiting_threads():
    stream, other, finished = hip.Stream(), hip.Stream(), threading.Event()

    def wait():
        while not finished.is_set():
            other.synchronize()

    other.synchronize()
    hip.malloc_async(0)  # imports all that the next call needs
    for _ in range(3):
        threading.Thread(target=wait).start()
    hip.malloc_async(8, stream)
    finished.set()


def test_a_first_malloc_async_beside_waiting_threads_does_not_deadlock():
    amd.rig("7").call(allocate_beside_waiting_threads, timeout=120)


def allocate_to_the_limit():
    small = hip.malloc_async(16)
    hip.memset(small, 5)
    assert set(read(small)) == {5}
    with hip.malloc(5 * GIB):
        with pytest.raises(gpurt.OutOfMemoryError):
            hip.malloc_async(4 * GIB)
        assert hip.memory_info().free > 2 * GIB
    hip.malloc_async(6 * GIB).free()
    hip.malloc(6 * GIB).free()
    hip.malloc_async(6 * GIB, hip.Stream())


@pytest.mark.parametrize("kernel_interface", [14, 15])
def test_malloc_async_works_on_any_kernel_and_gives_all_memory_back(rig, kernel_interface):
    rig.call(allocate_to_the_limit, env={"RIG_KFD_MINOR": kernel_interface})


class Three(ctypes.Structure):
    _fields_ = [(name, c_int) for name in "abc"]


def launch_wrongly():
    code = code_object()
    # The other target's kernel has the same name, and other parameters.
    other = code_object("gfx906", 'extern "C" __global__ void store(int value) {}')
    forms = [code, images.bundle({"gfx906": other, "gfx90a": code})]
    forms.append(images.compressed(forms[1], "zstd"))
    buffer = hip.malloc(8)
    for image in forms:
        module = hip.load_module(image)
        store = module.kernel("store")
        for arguments in ([], [buffer], [buffer, c_int(-1)], [buffer, c_long(1), c_long(1)]):
            with pytest.raises(TypeError, match=r"'store' takes 2 arguments of \[8, 8\] bytes"):
                store.launch(1, 1, *arguments)
        store.launch(1, 1, buffer, c_long(-1))
        assert read(buffer) == b"\xff" * 8
        module.kernel("mixed").launch(1, 1, buffer, c_byte(1), c_short(2), Three(0, 0, 4), c_double(8))
        assert read(buffer)[:4] == b"\x0f\0\0\0"
        module.kernel("nothing").launch(1, 1)
        with pytest.raises(TypeError, match="takes 0 arguments"):
            module.kernel("nothing").launch(1, 1, buffer)

    crowded = module.kernel("crowded")
    hip.memset(buffer, 0)
    with pytest.raises(ValueError, match=r"40,000 static bytes of 'crowded'.*25,?536"):
        crowded.launch(1, 64, buffer, shared_memory=25_537)
    crowded.launch(1, 64, buffer, shared_memory=25_536)
    assert read(buffer)[0] == 1


def test_wrong_arguments_and_too_much_shared_memory_never_reach_the_gpu(rig):
    rig.call(launch_wrongly)


def load_wrong_images():
    with pytest.raises(gpurt.DriverError, match=r"for the host.*--genco"):
        hip.load_module("/bin/true")
    old, other = code_object("gfx906"), code_object("gfx90a:xnack+")
    wrong = {
        "gfx906": [old, images.bundle({"gfx906": old})],
        r"gfx906, gfx90a:xnack\+": [images.bundle({"gfx906": old, "gfx90a:xnack+": other})],
    }
    wrong["gfx906"].append(images.compressed(wrong["gfx906"][-1], "zstd"))
    for targets, forms in wrong.items():
        for image in forms:
            with pytest.raises(
                gpurt.DriverError, match=f"code for {targets}, but this GPU is gfx90a:"
            ) as caught:
                hip.load_module(image)
            assert "damaged" not in str(caught.value)
    with pytest.raises(gpurt.DriverError):
        hip.load_module(b"this is only text")
    hip.load_module(code_object()).kernel("nothing").launch(1, 1)
    hip.synchronize()


def test_an_image_for_the_host_or_another_gpu_is_called_that(rig):
    rig.call(load_wrong_images)


def load_two_compressed_bundles():
    buffer = hip.malloc(4)
    for number in (1, 2):
        code = code_object(source=f'extern "C" __global__ void store(int *out) {{ *out = {number}; }}')
        image = images.compressed(images.bundle({"gfx90a": code}), "zstd")
        hip.load_module(image).kernel("store").launch(1, 1, buffer)
        assert read(buffer)[0] == number


@pytest.mark.more_rigs
def test_one_compressed_bundle_is_not_taken_for_another():
    amd.rig("6.4").call(load_two_compressed_bundles)


def replay_fills_of_pinned_memory():
    pinned, device = hip.malloc_host(1000), hip.malloc(1000)
    for byte, start, end in ((4, 0, 1000), (255, 3, 4), (0, 100, 613)):
        hip.memset(pinned, 7)
        with hip.capture() as graph:
            hip.memset(pinned[start:end], byte, non_blocking=True)
            hip.copy(device, pinned, non_blocking=True)
        assert set(read(pinned)) == {7}
        for _ in range(2):
            hip.memset(pinned, 1)
            graph.replay()
            assert read(device) == bytes(byte if start <= at < end else 1 for at in range(1000))


def test_a_captured_fill_of_pinned_memory_happens_at_each_replay(rig):
    rig.call(replay_fills_of_pinned_memory)


def use_events_after_their_streams():
    neighbour, buffer, later = Neighbour(hip), hip.malloc(64), hip.Stream()
    for turn in range(6):
        start, end = hip.Event(enable_timing=True), hip.Event(enable_timing=True)
        stream = hip.Stream() if turn % 2 else hip.Stream.from_handle(neighbour.stream(), 0)
        start.record(stream)
        if turn < 2:
            neighbour.delay(stream.handle)
        hip.memset(buffer, turn, stream, non_blocking=True)
        end.record(stream)
        stream.close() if turn % 2 else neighbour.destroy(stream.handle)
        later.wait_event(end)
        assert set(read(buffer, later)) == {turn}
        end.synchronize()
        assert start.elapsed_time(end) > 0
        end.record(later)


def test_an_event_outlives_its_stream(rig):
    rig.call(use_events_after_their_streams, env=SCRIBBLING, timeout=120)


def use_events_from_before_a_capture():
    neighbour, buffer, stream, other = Neighbour(hip), hip.malloc(8), hip.Stream(), hip.Stream()
    for byte, use in enumerate(("query", "synchronize", "wait_event")):
        event = hip.Event()
        neighbour.delay(stream.handle)
        neighbour.fill(buffer.ptr, byte, 8, stream.handle)
        event.record(stream)
        with neighbour.capturing(stream.handle):
            if use == "query":
                while not event.query():
                    pass
            else:
                event.synchronize() if use == "synchronize" else other.wait_event(event)
        assert set(read(buffer, other)) == {byte}


def test_an_event_still_serves_once_its_stream_has_begun_a_capture(rig):
    rig.call(use_events_from_before_a_capture)


def drop_everything_after_a_page_fault():
    module, stream, event = hip.load_module(code_object()), hip.Stream(), hip.Event()
    buffers = [hip.malloc(8), hip.malloc_async(8, stream), hip.malloc_host(8)]
    with hip.capture(stream) as graph:
        hip.memset(buffers[0], 1, non_blocking=True)
    graph.replay(stream)
    event.record(stream)
    module.kernel("store").launch(1, 1, None, c_long(1), stream=stream)
    with pytest.raises(gpurt.DriverError, match="restart"):
        for _ in range(10_000):  # the runtime hears of it on another thread
            hip.synchronize()
    for release in (graph.close, module.close, event.close, *(each.free for each in buffers), stream.close):
        with contextlib.suppress(gpurt.DriverError):
            release()


def test_releases_that_fail_and_are_repeated_crash_nothing():
    """Older releases abort the process at the fault itself."""
    amd.rig("7").call(drop_everything_after_a_page_fault, env=SCRIBBLING, timeout=120)
