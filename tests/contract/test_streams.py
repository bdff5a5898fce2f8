import copy
import pickle

import pytest

import gpurt
from tests.contract.helpers import filled, in_thread, read


def test_objects_are_made_on_the_device_named(gpu, last):
    spec = gpurt.DeviceSpec(gpu.name, last)
    made = (gpu.Stream(last), gpu.Event(last), gpu.malloc(8, last), gpu.default_stream(last))
    assert [thing.device for thing in made] == [spec] * 4
    assert gpu.current_device() == 0


def test_classes_cover_their_platform_however_an_object_was_made(gpu):
    other = gpurt.xpu if gpu.name != "xpu" else gpurt.cuda
    for stream in (gpu.Stream(), gpu.current_stream(), gpurt.Stream(gpurt.DeviceSpec(gpu.name, 0))):
        assert isinstance(stream, gpurt.Stream) and isinstance(stream, gpu.Stream)
        assert not isinstance(stream, other.Stream | gpu.Event)
    assert isinstance(gpu.malloc(1), gpu.Buffer) and isinstance(gpu.Event(), gpurt.Event)


def test_handles_cannot_be_duplicated(gpu):
    for thing in (gpu.Stream(), gpu.Event(), gpu.malloc(1)):
        for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
            with pytest.raises(TypeError, match="cannot be copied"):
                duplicate(thing)


def test_any_priority_is_clamped(gpu):
    assert len({gpu.Stream(priority=priority) for priority in (-(10**30), -1, 0, 1, 10**30)}) == 5
    with pytest.raises(TypeError, match="priority"):
        gpu.Stream(priority=0.5)


def test_the_current_stream_is_per_thread_and_per_device(gpu, second):
    stream = gpu.Stream(second)
    gpu.set_stream(stream)
    assert gpu.current_stream(second) is stream
    assert gpu.current_device() == 0 and gpu.current_stream() == gpu.default_stream(0)
    assert in_thread(lambda: gpu.current_stream(second)) == gpu.default_stream(second)


def test_the_stream_guard_switches_and_restores_both(gpu, last):
    outer, inner, again = gpu.Stream(last), gpu.Stream(0), gpu.Stream(last)
    with gpu.stream(outer) as entered:
        assert entered is outer
        with pytest.raises(KeyError), gpu.stream(inner):
            assert (gpu.current_device(), gpu.current_stream()) == (0, inner)
            with gpu.stream(again):
                assert (gpu.current_device(), gpu.current_stream()) == (last, again)
                gpu.set_stream(gpu.default_stream())
                raise KeyError
        assert (gpu.current_device(), gpu.current_stream()) == (last, outer)
    assert gpu.current_device() == 0
    assert all(gpu.current_stream(index) == gpu.default_stream(index) for index in (0, last))


def test_the_stream_guard_can_wait_on_exit(gpu):
    result = gpu.malloc_host(4)
    view, source = result.__buffer__(), filled(gpu, b"done")  # taking a view waits, so it is taken first
    with gpu.stream(gpu.Stream(), synchronize=True) as stream:
        gpu.copy(result, source, non_blocking=True)
    assert stream.query()
    assert bytes(view) == b"done"


def test_a_borrowed_stream_is_never_destroyed(gpu):
    stream, buffer = gpu.Stream(), gpu.malloc(4)
    borrowed = gpu.Stream.from_handle(int(stream), 0)
    assert borrowed == stream and borrowed.handle == stream.handle
    borrowed.close()
    del borrowed
    gpu.default_stream().close()
    gpu.memset(buffer, 7, stream.handle)
    assert read(buffer) == b"\7" * 4


def test_a_closed_stream_is_refused_everywhere(gpu):
    stream, buffer = gpu.Stream(), gpu.malloc(4)
    guard = gpu.stream(stream)
    stream.close()
    stream.close()
    for use in (
        stream.synchronize,
        stream.query,
        guard.__enter__,
        lambda: stream.handle,
        lambda: stream.wait_stream(None),
        lambda: gpu.set_stream(stream),
        lambda: gpu.memset(buffer, 0, stream),
        lambda: gpu.Event().record(stream),
        lambda: gpu.malloc_async(1, stream),
        lambda: gpu.capture(stream),
    ):
        with pytest.raises(ValueError, match="stream is closed"):
            use()


@pytest.mark.parametrize("wrong", [1.5, "0", True, -1, 3, 1 << 64])
def test_what_is_no_stream_is_refused(gpu, wrong):
    with pytest.raises((TypeError, ValueError), match="stream"):
        gpu.stream(wrong)


def test_wait_stream_orders_work_across_devices(gpu, last):
    producer, consumer = gpu.Stream(last), gpu.Stream(0)
    middle, result = gpu.malloc_host(4), filled(gpu, b"....")
    gpu.copy(middle, filled(gpu, b"data", last), producer, non_blocking=True)
    consumer.wait_stream(producer)
    gpu.copy(result, middle, consumer, non_blocking=True)
    assert read(result, consumer) == b"data"


def test_a_wait_is_for_the_record_of_that_moment(gpu):
    producer, consumer, event = gpu.Stream(), gpu.Stream(), gpu.Event()
    buffer = filled(gpu, b"....")
    gpu.memset(buffer, 1, producer, non_blocking=True)
    event.record(producer)
    consumer.wait_event(event)
    event.record(gpu.Stream())
    event.close()
    assert read(buffer, consumer) == b"\1" * 4


def test_an_unrecorded_event_is_done(gpu):
    event, stream = gpu.Event(), gpu.Stream()
    assert event.query() and event.handle
    event.synchronize()
    stream.wait_event(event)
    stream.synchronize()
    assert stream.query()


def test_an_event_waits_for_the_work_before_it(gpu, last):
    event, result = gpu.Event(last), gpu.malloc_host(4)
    view, source = result.__buffer__(), filled(gpu, b"data", last)
    gpu.copy(result, source, non_blocking=True)
    event.record()
    event.synchronize()
    assert event.query() and bytes(view) == b"data"


def test_elapsed_time_waits_and_gives_milliseconds(gpu):
    start, end, buffer = gpu.Event(enable_timing=True), gpu.Event(enable_timing=True), gpu.malloc(1 << 20)
    start.record()
    gpu.memset(buffer, 1, non_blocking=True)
    end.record()
    assert 0 < start.elapsed_time(end) < 60_000
    assert end.query()
    with pytest.raises(ValueError, match="before the start"):
        end.elapsed_time(start)


def test_a_reversed_pair_on_two_streams_is_refused(gpu):
    early, late, buffer = gpu.Event(enable_timing=True), gpu.Event(enable_timing=True), gpu.malloc(1 << 20)
    early.record()
    gpu.memset(buffer, 1)
    late.record(gpu.Stream())
    with pytest.raises(ValueError, match="before the start"):
        late.elapsed_time(early)


def test_elapsed_time_refuses_a_pair_that_cannot_be_timed(gpu):
    timed, untimed = gpu.Event(enable_timing=True), gpu.Event()
    timed.record()
    untimed.record()
    with pytest.raises(ValueError, match="enable_timing"):
        timed.elapsed_time(untimed)
    with pytest.raises(ValueError, match="recorded"):
        timed.elapsed_time(gpu.Event(enable_timing=True))
    with pytest.raises(TypeError, match="Event"):
        timed.elapsed_time(gpu.Stream())
    timed.close()
    with pytest.raises(ValueError, match="event is closed"):
        timed.query()


def test_events_keep_to_their_device(gpu, second):
    here, there = gpu.Event(0, enable_timing=True), gpu.Event(second, enable_timing=True)
    here.record()
    there.record()
    with pytest.raises(ValueError, match="clocks differ"):
        here.elapsed_time(there)
    with pytest.raises(gpurt.InvalidDeviceError, match="same device"):
        here.record(gpu.Stream(second))
