"""Order and lifetimes beside a library that uses the driver directly. These need no framework."""

import contextlib
import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import gpurt
from tests.hardware.floats import COUNT, NBYTES, bytes_held, filled, value_of
from tests.hardware.neighbour import in_a_thread

PER_THREAD_STREAM = 2
MIB = 1 << 20


def scribble_on_new_memory(gpu, stream=None):
    """Overwrites whatever has been given back too early, and keeps it from being used again."""
    stream = stream or gpu.Stream()
    buffers = [gpu.malloc_async(NBYTES, stream) for _ in range(4)] + [gpu.malloc(NBYTES) for _ in range(4)]
    for buffer in buffers:
        gpu.memset(buffer, 0x55, stream, non_blocking=True)
    return buffers


def test_memory_from_before_a_capture_is_not_written_while_its_last_owner_reads(gpu, neighbour, increment):
    stream, elsewhere, result = gpu.Stream(), gpu.Stream(), filled(gpu)
    old = gpu.malloc_async(NBYTES, stream)
    gpu.memset(old, 0, stream, non_blocking=True)
    neighbour.delay(stream.handle)
    increment(result, old, stream=stream)
    old.free(stream)
    new = gpu.malloc_async(NBYTES, stream)
    with gpu.capture(stream) as graph:
        gpu.memset(new, 0x55, non_blocking=True)
    graph.replay(elsewhere)
    gpu.synchronize()
    assert value_of(gpu, result) == 1


def test_the_array_interface_comes_after_a_replay(gpu, neighbour, increment):
    stream, buffer = gpu.Stream(), filled(gpu)
    with gpu.capture() as graph:
        increment(buffer)
    neighbour.delay(stream.handle)
    graph.replay(stream)
    # PyTorch ignores the stream that the interface names, and so does this reader.
    alias = gpu.Buffer.from_ptr(buffer.__cuda_array_interface__["data"][0], NBYTES, 0)
    assert value_of(gpu, alias) == 1


def test_a_stream_with_a_destroyed_streams_handle_is_not_taken_for_it(gpu, neighbour, increment):
    buffer, results = gpu.malloc_async(NBYTES), [filled(gpu), filled(gpu)]
    gpu.memset(buffer, 0)
    first = neighbour.stream()
    neighbour.delay(first)
    increment(results[0], buffer, stream=first)
    neighbour.destroy(first)
    second = neighbour.stream()
    increment(results[1], buffer, stream=second)
    buffer.free(second)
    scribbled = scribble_on_new_memory(gpu, second)
    gpu.synchronize()
    assert [value_of(gpu, result) for result in results] == [1, 1] and scribbled


def test_each_thread_has_its_own_per_thread_stream_and_may_end(gpu, neighbour, increment):
    buffer, results = gpu.malloc_async(NBYTES), [filled(gpu), filled(gpu)]
    gpu.memset(buffer, 0)

    def read_late():
        gpu.set_device(0)
        neighbour.delay(PER_THREAD_STREAM)
        increment(results[0], buffer, stream=PER_THREAD_STREAM)

    in_a_thread(read_late)
    increment(results[1], buffer, stream=PER_THREAD_STREAM)
    buffer.free(PER_THREAD_STREAM)
    scribbled = scribble_on_new_memory(gpu, PER_THREAD_STREAM)
    gpu.synchronize()
    assert [value_of(gpu, result) for result in results] == [1, 1] and scribbled


@pytest.mark.parametrize("call", ["capture", "copy", "query", "wait", "profiler", "memory"])
def test_another_threads_global_capture_is_left_whole(gpu, neighbour, increment, call):
    stream, event, buffer, host = gpu.Stream(), gpu.Event(), filled(gpu, 3), numpy.zeros(COUNT, "f")
    event.record(stream)
    stream.synchronize()
    if gpu.name == "hip" and gpu.api_version() < (6,) and call in ("copy", "wait"):
        pytest.skip("HIP 5 refuses to wait for a stream during a global capture")
    with neighbour.capturing():
        if call == "capture":
            with gpu.capture(stream) as graph:
                increment(buffer)
            graph.replay(stream)
        elif call == "copy":
            gpu.copy(host, buffer, stream)
        elif call == "query":
            assert event.query()
        elif call == "wait":
            event.synchronize()
            stream.synchronize()
        elif call == "profiler":
            gpu.profiler_start()
            gpu.profiler_stop()
        elif call == "memory":
            gpu.malloc(NBYTES), gpu.malloc_async(NBYTES, stream), gpu.malloc_host(NBYTES)
    stream.synchronize()
    assert value_of(gpu, buffer) == (4 if call == "capture" else 3)
    assert host[0] == (3 if call == "copy" else 0)


def test_a_wait_for_the_device_never_breaks_a_capture_that_begins(gpu, exchanging, increment):
    buffer, finished = filled(gpu), threading.Event()

    def wait():
        while not finished.is_set():
            try:
                gpu.synchronize(0)
            except gpurt.Error as error:
                assert not isinstance(error, gpurt.DriverError)  # gpurt refused, and the driver saw nothing

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(wait)
        try:
            for _ in range(100):
                with gpu.capture() as graph:
                    increment(buffer)
                graph.replay()
        finally:
            finished.set()
        waiting.result()
    assert value_of(gpu, buffer) == 100


def test_temporaries_in_a_capture_can_share_their_memory(gpu, exchanging, increment):
    total, before = filled(gpu), bytes_held(gpu)
    with gpu.capture(reuse_memory=True) as graph:
        for _ in range(20):
            scratch = gpu.malloc_async(64 * MIB)
            increment(scratch, total)
            gpu.copy(total, scratch[:NBYTES], non_blocking=True)
            scratch.free()
    assert bytes_held(gpu) - before <= 64 * MIB
    graph.replay()
    graph.replay()
    assert value_of(gpu, total) == 40


def test_releases_go_on_while_threads_capture_in_turn(gpu, exchanging, increment):
    """One capture begins before the last has ended, so that there is never a moment with none."""
    before, held = bytes_held(gpu), []
    threads = [ThreadPoolExecutor(1) for _ in range(4)]
    captures = [contextlib.ExitStack() for _ in threads]
    for turn in range(40):
        now, last = turn % 4, (turn - 1) % 4
        threads[now].submit(captures[now].enter_context, gpu.capture(gpu.Stream())).result()
        threads[last].submit(captures[last].close).result()
        gpu.malloc(16 * MIB).free()
        held.append(gpu.buffer_stats().current - before)
    for thread, capture in zip(threads, captures, strict=True):
        thread.submit(capture.close).result()
        thread.shutdown()
    assert max(held) <= 4 * 16 * MIB


def test_dropping_what_is_finished_waits_for_no_other_work(gpu, neighbour, increment):
    stream, buffer = gpu.Stream(), gpu.malloc_async(NBYTES)
    with gpu.capture(stream) as graph:
        increment(buffer)
    graph.replay(stream)
    plain, pinned = filled(gpu), gpu.malloc_host(NBYTES)
    gpu.synchronize()
    with neighbour.holding(neighbour.stream()):
        del graph, stream, buffer
    # The driver's own calls for these wait for the device, so gpurt must be able to see that it is busy.
    with neighbour.holding(gpu.current_stream().handle):
        del plain, pinned


def test_a_blocking_stream_keeps_order_with_the_default_stream(gpu, neighbour, increment):
    buffer, stream = filled(gpu, 5), gpu.Stream(blocking=True)
    neighbour.delay(0)
    neighbour.fill(buffer.ptr, 0, NBYTES, 0)
    increment(buffer, stream=stream)
    gpu.synchronize()
    assert value_of(gpu, buffer) == 1


def test_a_borrowed_event_orders_work_and_is_left_to_its_owner(gpu, neighbour, increment):
    buffer, ours, theirs = filled(gpu, 5), gpu.Stream(), neighbour.stream()
    handle = ctypes.c_void_p(neighbour.make("EventCreateWithFlags", 0))
    neighbour.delay(theirs)
    neighbour.fill(buffer.ptr, 0, NBYTES, theirs)
    neighbour.call("EventRecord", handle, ctypes.c_void_p(theirs))
    event = gpu.Event.from_handle(handle.value, 0)
    ours.wait_event(event)
    increment(buffer, stream=ours)
    event.close()
    gpu.synchronize()
    assert value_of(gpu, buffer) == 1
    neighbour.call("EventDestroy", handle)


def test_the_driver_says_where_an_address_lives(gpu, exchanging):
    last = gpu.device_count() - 1
    buffer = gpu.malloc(NBYTES, last)
    assert gpu.Buffer.from_ptr(buffer.ptr + 16, 16).device == buffer.device
