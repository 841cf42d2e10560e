"""The object that takes the place of the `cupy` module, with only the names gpupick needs."""

from functools import partial
from types import SimpleNamespace
from typing import Any, Self

from cupy.cuda.memory import OutOfMemoryError
from cupy.cuda.runtime import CUDARuntimeError

from tools.emulator import arrays
from tools.emulator.allocations import Counts, Memory
from tools.emulator.modules import MAX_SHARED_BYTES, Machine, RawModule
from tools.emulator.streams import Event, Stream, Timeline

_MULTIPROCESSORS = 132  # an H100's
_INVALID_DEVICE_STATUS = 101


def emulated_cupy(
    checked: bool = True,
    reverse: bool = False,
    *,
    memory_limit_bytes: int = 80 * 2**30,
    shared_limit_bytes: int = MAX_SHARED_BYTES,
    device_count: int = 1,
) -> Any:
    """Return a fresh emulated machine, to be passed wherever the `cupy` module would go.

    `checked` watches every load and store of a kernel; without it kernels run much faster and only
    barriers are checked. `reverse` runs blocks, warps and lanes from last to first. The result's
    `counts` (a `Counts`) is for tests, and is its only name that CuPy lacks.
    """
    if shared_limit_bytes > MAX_SHARED_BYTES:
        raise ValueError(f"shared_limit_bytes is {shared_limit_bytes}, above {MAX_SHARED_BYTES}")
    counts = Counts()
    timeline = Timeline(device_count)
    memory = Memory(timeline, counts, memory_limit_bytes)
    machine = Machine(memory, counts, checked, reverse, shared_limit_bytes)

    def new_stream(*, non_blocking: bool = False) -> Stream:
        return timeline.new_stream(non_blocking, timeline.thread.device_id)

    def new_event(block: bool = False, disable_timing: bool = False) -> Event:
        return Event(timeline)

    def device_properties(device: int, /) -> dict[str, bytes]:
        _check_device_id(device, device_count)
        return {"name": b"Emulated GPU"}

    return SimpleNamespace(
        counts=counts,
        RawModule=partial(RawModule, machine),
        ndarray=arrays.ndarray,
        empty=partial(arrays.empty, memory),
        zeros=partial(arrays.zeros, memory),
        asarray=partial(arrays.asarray, memory),
        ascontiguousarray=partial(arrays.ascontiguousarray, memory),
        cuda=SimpleNamespace(
            Device=partial(Device, machine, device_count),
            Stream=new_stream,
            Event=new_event,
            get_current_stream=timeline.current_stream,
            alloc_pinned_memory=lambda size: memory.allocate_pinned(int(size)),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError,
                getDeviceCount=lambda: device_count,
                getDeviceProperties=device_properties,
            ),
        ),
    )


def _check_device_id(device_id: int, device_count: int) -> int:
    if not 0 <= device_id < device_count:
        raise CUDARuntimeError(_INVALID_DEVICE_STATUS)
    return device_id


class Device:
    """Stands in for `cupy.cuda.Device`. As there, a wrong number fails only when it is used."""

    def __init__(self, machine: Machine, device_count: int, device: int | None = None) -> None:
        self._machine, self._device_count = machine, device_count
        self._thread = machine.memory.timeline.thread
        self.id = self._thread.device_id if device is None else int(device)

    def __enter__(self) -> Self:
        outer_id = self._thread.device_id
        self.use()
        self._thread.outer_device_ids.append(outer_id)
        return self

    def __exit__(self, *exception: object) -> None:
        self._thread.device_id = self._thread.outer_device_ids.pop()

    def use(self) -> Self:
        self._thread.device_id = self._valid_id()
        return self

    def synchronize(self) -> None:
        self._machine.memory.timeline.wait_for_device(self._valid_id())

    @property
    def attributes(self) -> dict[str, int]:
        self._valid_id()
        return {
            "MultiProcessorCount": _MULTIPROCESSORS,
            "MaxSharedMemoryPerBlockOptin": self._machine.shared_limit_bytes,
        }

    @property
    def mem_info(self) -> tuple[int, int]:
        """Free and total bytes."""
        memory = self._machine.memory
        return memory.limit_bytes - memory.used_bytes(self._valid_id()), memory.limit_bytes

    def _valid_id(self) -> int:
        return _check_device_id(self.id, self._device_count)
