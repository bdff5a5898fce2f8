"""Queues that hold their work back until something waits for it, so that a missing wait shows."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from time import perf_counter_ns

Operation = Callable[[], object]

# A real launch queue is finite too: when it is full, the host waits.
DEPTH = 1024


class Marker:
    """A place in a queue, and the time at which the queue got there."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.reached_ns: int | None = None


class Queue:
    """A marker of another queue holds this one up until it is reached."""

    def __init__(self, device: int) -> None:
        self.device = device
        self.pending: deque[Operation | Marker] = deque()

    def push(self, item: Operation | Marker) -> None:
        if len(self.pending) >= DEPTH:
            self.drain()
        self.pending.append(item)

    def mark(self) -> Marker:
        marker = Marker(self)
        if self.pending:
            self.push(marker)
        else:
            marker.reached_ns = perf_counter_ns()
        return marker

    def wait_for(self, marker: Marker) -> None:
        if marker.reached_ns is None and marker.queue is not self:
            self.push(marker)

    def drain(self) -> None:
        marker = Marker(self)
        self.pending.append(marker)
        reach(marker)


def reach(marker: Marker) -> None:
    """Run all that comes before the marker, in its queue and in those that it waits for, and no more."""
    goals = [marker]  # a stack, since a chain of waits can be longer than Python's recursion limit
    while goals:
        if goals[-1].reached_ns is not None:
            goals.pop()
            continue
        queue = goals[-1].queue
        item = queue.pending[0]
        if not isinstance(item, Marker):
            item()
        elif item.queue is queue:
            item.reached_ns = perf_counter_ns()
        elif item.reached_ns is None:
            goals.append(item)
            continue
        queue.pending.popleft()
