"""The stand-in for `cupy.cuda.Device`."""

from typing import Self

from cupy.cuda.runtime import CUDARuntimeError

from tools.emulator.allocations import Memory

_INVALID_DEVICE_STATUS = 101


def check_device_id(memory: Memory, device_id: int) -> int:
    if not 0 <= device_id < memory.timeline.device_count:
        raise CUDARuntimeError(_INVALID_DEVICE_STATUS)
    return device_id


class Device:
    """As in CuPy, a wrong number fails only when it is used.

    `attributes` is left out on purpose: it provokes errors that compute-sanitizer counts.
    """

    def __init__(self, memory: Memory, device: int | None = None) -> None:
        self._memory, self._thread = memory, memory.timeline.thread
        self.id = self._thread.device_id if device is None else int(device)

    def __enter__(self) -> Self:
        outer_id = self._thread.device_id
        self.use()
        self._thread.outer_device_ids.append(outer_id)
        return self

    def __exit__(self, *exception: object) -> None:
        self._memory.select(self._thread.outer_device_ids.pop())

    def use(self) -> Self:
        self._memory.select(check_device_id(self._memory, self.id))
        return self

    def synchronize(self) -> None:
        with self._memory.visiting(check_device_id(self._memory, self.id)):
            self._memory.timeline.wait_for_device(self.id)

    @property
    def mem_info(self) -> tuple[int, int]:
        """Free and total bytes."""
        memory = self._memory
        with memory.visiting(check_device_id(memory, self.id)):
            return memory.limit_bytes - memory.used_bytes(self.id), memory.limit_bytes
