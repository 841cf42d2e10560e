"""Streams and events. Work runs at once; vector clocks tell what a GPU could have reordered."""

import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

Clock = dict["Stream", int]  # for each stream, how many of its operations are known to be done


class StreamHazard(RuntimeError):
    """Two uses of the same memory could overlap in time on a GPU."""


@dataclass(frozen=True)
class Operation:
    """The `number`th piece of work on a stream."""

    stream: "Stream"
    number: int

    def is_before(self, clock: Clock) -> bool:
        return self.number <= clock.get(self.stream, 0)


def _merge(clock: Clock, other: Clock) -> None:
    for stream, number in other.items():
        clock[stream] = max(number, clock.get(stream, 0))


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.device_id = 0
        self.outer_device_ids: list[int] = []
        self.streams: list[Stream] = []


class Timeline:
    """The streams of one emulated machine, and what the host knows of their progress."""

    def __init__(self, device_count: int, waits: Counter[str]) -> None:
        self.waits = waits
        self.lock = threading.RLock()
        self.device_count = device_count
        self.thread = _ThreadState()
        self.host_clock: Clock = {}
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._in_flight: deque[tuple[Operation, Callable[[], None]]] = deque()
        self._null_streams = [self.new_stream(False, device) for device in range(device_count)]

    def new_stream(self, non_blocking: bool, device_id: int) -> "Stream":
        stream = Stream(self, non_blocking, device_id)
        with self.lock:
            self._streams.add(stream)
        return stream

    def current_stream(self) -> "Stream":
        device_id = self.thread.device_id
        entered = (s for s in reversed(self.thread.streams) if s.device_id == device_id)
        return next(entered, self._null_streams[device_id])

    def enqueue(self, stream: "Stream") -> tuple[Operation, Clock]:
        """Add an operation to a stream; return it and all that is done before it starts."""
        null_stream = self._null_streams[stream.device_id]
        with self.lock:
            _merge(stream._clock, self.host_clock)
            # The null stream and the blocking streams of its device wait for each other.
            if stream is null_stream:
                for other in self._streams:
                    if other.device_id == stream.device_id and not other.is_non_blocking:
                        _merge(stream._clock, other._clock)
            elif not stream.is_non_blocking:
                _merge(stream._clock, null_stream._clock)
            stream._clock[stream] = stream._clock.get(stream, 0) + 1
            return Operation(stream, stream._clock[stream]), dict(stream._clock)

    def when_done(self, operation: Operation, finish: Callable[[], None]) -> None:
        """Call `finish` at the last moment possible: when the host has waited for the operation."""
        with self.lock:
            self._in_flight.append((operation, finish))

    def wait(self, clock: Clock) -> None:
        with self.lock:
            _merge(self.host_clock, clock)
            for _ in range(len(self._in_flight)):
                operation, finish = self._in_flight.popleft()
                if operation.is_before(self.host_clock):
                    finish()
                else:
                    self._in_flight.append((operation, finish))

    def wait_for_device(self, device_id: int) -> None:
        with self.lock:
            self.waits["spinning"] += 1
            for stream in list(self._streams):
                if stream.device_id == device_id:
                    self.wait(stream._clock)


class Stream:
    """Stands in for `cupy.cuda.Stream`."""

    def __init__(self, timeline: Timeline, non_blocking: bool, device_id: int) -> None:
        self._timeline = timeline
        self._clock: Clock = {}
        self.is_non_blocking = non_blocking
        self.device_id = device_id

    def __enter__(self) -> Self:
        if self.device_id != self._timeline.thread.device_id:
            raise RuntimeError(
                f"this stream is on device {self.device_id}, "
                f"but this thread's device is {self._timeline.thread.device_id}"
            )
        self._timeline.thread.streams.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._timeline.thread.streams.pop()

    def synchronize(self) -> None:
        self.record().synchronize()

    def record(self, event: "Event | None" = None) -> "Event":
        event = event or Event(self._timeline)
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        with self._timeline.lock:
            _merge(self._clock, event._clock)


class Event:
    """Stands in for `cupy.cuda.Event`. One that was never recorded waits for nothing."""

    def __init__(self, timeline: Timeline, sleeps: bool = False) -> None:
        self._timeline, self._sleeps = timeline, sleeps
        self._clock: Clock = {}

    def record(self, stream: Stream | None = None) -> None:
        _, self._clock = self._timeline.enqueue(stream or self._timeline.current_stream())

    def synchronize(self) -> None:
        with self._timeline.lock:
            self._timeline.waits["sleeping" if self._sleeps else "spinning"] += 1
        self._timeline.wait(self._clock)
