"""Random programs of guards, streams and buffers, checked step by step against a plain model."""

import contextlib
import gc
import random

import pytest

from tests.contract.helpers import read

SIZE = 16


class Model:
    def __init__(self, gpu, seed):
        self.gpu, self.random = gpu, random.Random(seed)
        self.devices = range(min(gpu.device_count(), 3))
        self.device = 0
        self.current = {index: gpu.default_stream(index) for index in self.devices}
        self.streams = list(self.current.values())
        self.guards = []  # (an ExitStack, the device to come back to, the current streams to come back to)
        self.buffers = []  # [a buffer, its expected bytes, the stream that touched it last]
        self.base = [gpu.buffer_stats(index).current for index in self.devices]

    def set_device(self):
        self.device = self.random.choice(self.devices)
        self.gpu.set_device(self.device)

    def new_stream(self):
        self.streams.append(self.gpu.Stream(priority=self.random.randint(-2, 2)))
        assert self.streams[-1].device.index == self.device

    def drop_stream(self):
        if len(self.streams) > len(self.devices):
            self.streams.pop()

    def set_stream(self):
        stream = self.random.choice(self.streams)
        self.gpu.set_stream(stream)
        self.current[stream.device.index] = stream

    def enter_device(self):
        index = self.random.choice(self.devices)
        self._enter(self.gpu.device(index), {})
        self.device = index

    def enter_stream(self):
        stream = self.random.choice(self.streams)
        index = stream.device.index
        self._enter(
            self.gpu.stream(stream, synchronize=self.random.random() < 0.3), {index: self.current[index]}
        )
        self.device, self.current[index] = index, stream

    def _enter(self, guard, streams):
        stack = contextlib.ExitStack()
        stack.enter_context(guard)
        self.guards.append((stack, self.device, streams))

    def leave(self):
        if self.guards:
            stack, self.device, streams = self.guards.pop()
            stack.close()
            self.current.update(streams)

    def allocate(self):
        buffer = self.random.choice((self.gpu.malloc, self.gpu.malloc_async))(SIZE)
        assert buffer.device.index == self.device
        data = self.random.randbytes(SIZE)
        self.gpu.copy(buffer, data, non_blocking=True)
        self.buffers.append([buffer, data, self.current[self.device]])

    def _take_over(self, *entries):
        """The first buffer's current stream, made to wait for whatever touched any of them last."""
        stream = self.current[entries[0][0].device.index]
        for entry in entries:
            stream.wait_stream(entry[2])
            entry[2] = stream
        return stream

    def fill(self):
        if self.buffers:
            entry, start, byte = (
                self.random.choice(self.buffers),
                self.random.randrange(SIZE),
                self.random.randrange(256),
            )
            self._take_over(entry)
            self.gpu.memset(entry[0][start:], byte, non_blocking=True)
            entry[1] = entry[1][:start] + bytes([byte]) * (SIZE - start)

    def copy(self):
        if len(self.buffers) >= 2:
            target, source = self.random.sample(self.buffers, 2)
            self.gpu.copy(target[0], source[0], self._take_over(target, source), non_blocking=True)
            target[1] = source[1]

    def release(self):
        if self.buffers:
            buffer = self.buffers.pop(self.random.randrange(len(self.buffers)))[0]
            if self.random.random() < 0.5:
                buffer.free()

    def read(self):
        if self.buffers:
            entry = self.random.choice(self.buffers)
            assert read(entry[0], self._take_over(entry)) == entry[1]

    def check(self):
        assert self.gpu.current_device() == self.device
        for index in self.devices:
            assert self.gpu.current_stream(index) == self.current[index]
            held = sum(SIZE for buffer, *_ in self.buffers if buffer.device.index == index)
            assert self.gpu.buffer_stats(index).current == self.base[index] + held


@pytest.mark.parametrize("seed", range(3))
def test_a_random_program_agrees_with_the_model(gpu, seed):
    gc.collect()  # earlier tests' buffers must not leave the count halfway
    model = Model(gpu, seed)
    steps = [model.set_device, model.new_stream, model.drop_stream, model.set_stream, model.enter_device]
    steps += [model.enter_stream, model.leave, model.leave, model.allocate, model.allocate, model.release]
    steps += [model.fill, model.copy, model.read] * 2
    try:
        for _ in range(400):
            model.random.choice(steps)()
            model.check()
    finally:
        while model.guards:
            model.leave()
    model.check()
