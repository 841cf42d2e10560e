"""Device and pinned memory: who owns it, how much is left, and which uses could collide."""

import mmap
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from cupy.cuda.memory import OutOfMemoryError
from numpy.lib.array_utils import byte_bounds

from tools.emulator.streams import Operation, Stream, StreamHazard, Timeline

ALLOCATION_UNIT_BYTES = 512  # CuPy's pools round sizes, and align, to this

Uses = dict[tuple[Stream, int, int, bool], Operation]  # by stream, first byte, end, and if written


@dataclass
class Counts:
    """What has run so far. Loads are counted in checked mode only; a vector load counts once."""

    launches: Counter[str] = field(default_factory=Counter)
    global_loads: Counter[str] = field(default_factory=Counter)
    shared_loads: Counter[str] = field(default_factory=Counter)
    waits: Counter[str] = field(default_factory=Counter)  # "sleeping" and "spinning"
    downloaded_bytes: Counter[str] = field(default_factory=Counter)  # "pinned" and "pageable"
    contexts: set[int] = field(default_factory=set)  # the devices that hold one
    allocations: int = 0
    pinned_allocations: int = 0
    peak_bytes: int = 0


def poison(array: np.ndarray) -> None:
    """Fill with NaN, or with an integer that no code would use as a mark, as it might 0 or -1."""
    array[...] = (
        np.nan if array.dtype.kind == "f" else np.void(b"\xcd" * array.itemsize).view(array.dtype)
    )


class Allocation:
    """One block of device memory, shared by all views of it."""

    def __init__(self, memory: "Memory", n_bytes: int, stream: Stream) -> None:
        self.memory = memory
        self.device_id = stream.device_id
        self.uses: Uses = {}
        # The margins keep a small overrun from landing in another argument of the same kernel.
        padded = np.empty(n_bytes + 3 * ALLOCATION_UNIT_BYTES, np.uint8)
        start = ALLOCATION_UNIT_BYTES + -padded.ctypes.data % ALLOCATION_UNIT_BYTES
        self.bytes = padded[start : start + n_bytes]


View = tuple[Allocation, np.ndarray]


class Memory:
    """All memory of one emulated machine. The limit holds for each device."""

    def __init__(self, timeline: Timeline, counts: Counts, limit_bytes: int) -> None:
        self.timeline = timeline
        self.limit_bytes = limit_bytes
        self._counts = counts
        self._used_bytes: Counter[int] = Counter()
        self._freed: deque[tuple[Stream, int, Uses]] = deque()  # finalisers may run at any time
        self._freed_in_use: list[tuple[Stream, Operation]] = []
        self._pinned: weakref.WeakValueDictionary[int, mmap.mmap] = weakref.WeakValueDictionary()

    def used_bytes(self, device_id: int) -> int:
        with self.timeline.lock:
            while self._freed:
                stream, n_bytes, uses = self._freed.popleft()
                self._used_bytes[stream.device_id] -= n_bytes
                self._freed_in_use += [(stream, u) for u in uses.values() if u.stream is not stream]
            return self._used_bytes[device_id]

    def is_full(self) -> bool:
        """Whether the current device has no room even for a stream or a module."""
        return self.used_bytes(self.timeline.thread.device_id) >= self.limit_bytes

    def select(self, device_id: int) -> None:
        """Make a device current. Since CUDA 12 that alone creates a context there."""
        self.timeline.thread.device_id = device_id
        self._counts.contexts.add(device_id)

    @contextmanager
    def visiting(self, device_id: int) -> Iterator[None]:
        """Select a device and then the previous one, as CuPy does around several calls."""
        previous_id = self.timeline.thread.device_id
        self.select(device_id)
        try:
            yield
        finally:
            self.select(previous_id)

    def allocate(self, n_bytes: int) -> Allocation:
        stream = self.timeline.current_stream()
        self._counts.contexts.add(stream.device_id)
        rounded_bytes = -(-n_bytes // ALLOCATION_UNIT_BYTES) * ALLOCATION_UNIT_BYTES
        with self.timeline.lock:
            used_bytes = self.used_bytes(stream.device_id)
            if used_bytes + rounded_bytes > self.limit_bytes:
                raise OutOfMemoryError(rounded_bytes, used_bytes, self.limit_bytes)
            self._check_pool_reuse(stream)
            allocation = Allocation(self, n_bytes, stream)
            weakref.finalize(
                allocation, self._freed.append, (stream, rounded_bytes, allocation.uses)
            )
            self._used_bytes[stream.device_id] += rounded_bytes
            self._counts.allocations += 1
            self._counts.peak_bytes = max(self._counts.peak_bytes, used_bytes + rounded_bytes)
        return allocation

    def _check_pool_reuse(self, stream: Stream) -> None:
        """CuPy hands a freed block straight back to the stream that allocated it."""
        uses = [use for owner, use in self._freed_in_use if owner is stream]
        if uses:
            self._freed_in_use = [pair for pair in self._freed_in_use if pair[0] is not stream]
            _, done = self.timeline.enqueue(stream)
            if not all(use.is_before(done) for use in uses):
                raise StreamHazard(
                    "an array was freed while another stream still used it, and this allocation "
                    "could get its memory; keep the array until that stream is done"
                )

    def allocate_pinned(self, n_bytes: int) -> mmap.mmap:
        # CuPy rounds up to a power of two, so np.frombuffer needs its count.
        buffer = mmap.mmap(-1, max(ALLOCATION_UNIT_BYTES, 1 << (n_bytes - 1).bit_length()))
        array = np.frombuffer(buffer, np.uint8, n_bytes)
        poison(array)
        with self.timeline.lock:
            self._pinned[array.ctypes.data] = buffer
            self._counts.pinned_allocations += 1
        return buffer

    def is_pinned(self, host: np.ndarray) -> bool:
        address = host.ctypes.data
        with self.timeline.lock:
            return any(0 <= address - start < len(block) for start, block in self._pinned.items())

    def count_download(self, host: np.ndarray) -> None:
        with self.timeline.lock:
            self._counts.downloaded_bytes["pinned" if self.is_pinned(host) else "pageable"] += (
                host.nbytes
            )

    def enqueue(self, what: str, read: Iterable[View], written: Iterable[View]) -> Operation:
        """Queue work on the current stream, unless it could collide with another stream's."""
        stream = self.timeline.current_stream()
        views = [(*view, False) for view in read] + [(*view, True) for view in written]
        with self.timeline.lock:
            operation, done = self.timeline.enqueue(stream)
            for allocation, data, writes in views:
                if allocation.memory is not self or allocation.device_id != stream.device_id:
                    raise ValueError(f"{what}: an array is not on the current device")
                if not data.size:
                    continue
                start, end = byte_bounds(data)
                for key, earlier in list(allocation.uses.items()):
                    _, earlier_start, earlier_end, wrote = key
                    overlaps = start < earlier_end and earlier_start < end
                    if earlier.is_before(self.timeline.host_clock):
                        del allocation.uses[key]
                    elif overlaps and (writes or wrote) and not earlier.is_before(done):
                        raise StreamHazard(
                            f"{what}: another stream {'writes' if wrote else 'reads'} the same "
                            f"{data.dtype} array of shape {data.shape}, with no event in between"
                        )
                allocation.uses[stream, start, end, writes] = operation
        return operation
