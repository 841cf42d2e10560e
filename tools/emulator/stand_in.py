"""The object that takes the place of the `cupy` module, with only the names gpupick needs."""

from functools import partial
from types import SimpleNamespace
from typing import Any

from cupy.cuda.memory import OutOfMemoryError
from cupy.cuda.runtime import CUDARuntimeError, cudaDevAttrMaxSharedMemoryPerBlockOptin
from cupy_backends.cuda.api.driver import CUDADriverError

from gpupick.backends.cuda.card import OUT_OF_MEMORY_STATUS
from tools.emulator import arrays
from tools.emulator.allocations import Counts, Memory
from tools.emulator.devices import Device, check_device_id
from tools.emulator.modules import MAX_SHARED_BYTES, Machine, RawModule
from tools.emulator.streams import Event, Stream, Timeline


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
    timeline = Timeline(device_count, counts.waits)
    memory = Memory(timeline, counts, memory_limit_bytes)
    machine = Machine(memory, counts, checked, reverse, shared_limit_bytes)

    def new_stream(*, non_blocking: bool = False) -> Stream:
        if memory.is_full():
            raise CUDARuntimeError(OUT_OF_MEMORY_STATUS)
        return timeline.new_stream(non_blocking, timeline.thread.device_id)

    def new_event(block: bool = False, disable_timing: bool = False) -> Event:
        return Event(timeline, block)

    def device_properties(device: int, /) -> dict[str, Any]:
        check_device_id(memory, device)
        return {"name": b"Emulated GPU", "major": 9, "minor": 0}

    def device_attribute(attribute: int, device: int, /) -> int:
        check_device_id(memory, device)
        return {cudaDevAttrMaxSharedMemoryPerBlockOptin: shared_limit_bytes}[attribute]

    return SimpleNamespace(
        counts=counts,
        RawModule=partial(RawModule, machine),
        ndarray=arrays.ndarray,
        empty=partial(arrays.empty, memory),
        zeros=partial(arrays.zeros, memory),
        asarray=partial(arrays.asarray, memory),
        stack=partial(arrays.stack, memory),
        ascontiguousarray=partial(arrays.ascontiguousarray, memory),
        cuda=SimpleNamespace(
            Device=partial(Device, memory),
            Stream=new_stream,
            Event=new_event,
            get_current_stream=timeline.current_stream,
            alloc_pinned_memory=lambda size: memory.allocate_pinned(int(size)),
            driver=SimpleNamespace(CUDADriverError=CUDADriverError),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError,
                cudaDevAttrMaxSharedMemoryPerBlockOptin=cudaDevAttrMaxSharedMemoryPerBlockOptin,
                deviceGetAttribute=device_attribute,
                driverGetVersion=lambda: 13_000,
                runtimeGetVersion=lambda: 13_000,
                getDevice=lambda: timeline.thread.device_id,
                getDeviceCount=lambda: device_count,
                getDeviceProperties=device_properties,
            ),
        ),
    )
