"""One GPU: its streams, its memory, and the copies to and from it.

Each calling thread has its own stream, so one thread's copies overlap another's kernels.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.cuda.launch import Kernels
from gpupick.backends.protocol import BackendArray
from gpupick.backends.workers import Workers
from gpupick.errors import BackendError, DeviceMemoryError

WARP = 32
OUT_OF_MEMORY_STATUS = 2  # in the runtime and in the driver alike
_KEPT_CONSTANTS = 64  # for each thread
_CUDA_13, _OLDEST_IN_CUDA_13 = 13_000, (7, 5)  # which leaves out the P100 and the V100
_USE_CUDA_12 = "uninstall cupy-cuda13x, and install gpupick's extra cuda12"


def real_cupy() -> Any:
    import cupy

    return cupy


def blocks(count: int, per_block: int) -> int:
    return -(-count // per_block)


@dataclass(frozen=True, eq=False)
class Listing:
    """A table that kernels append rows to in any order, laid out as in common.cuh.

    On overflow, `again` is given the two counts in row 0 and reruns the kernels with a larger
    table, so no pick is ever dropped. `finish` sorts the rows on the host.
    """

    table: BackendArray
    again: Callable[[int, int], "Listing"]
    finish: Callable[[NDArray[np.int32]], NDArray[Any]]


def _require_usable(runtime: Any, device: int) -> None:
    is_cuda_13 = runtime.runtimeGetVersion() >= _CUDA_13
    if is_cuda_13 and 0 < runtime.driverGetVersion() < _CUDA_13:
        raise BackendError(f"the driver is older than CUDA 13; {_USE_CUDA_12}")
    if not 0 <= device < (n_devices := runtime.getDeviceCount()):
        raise BackendError(f"there is no GPU number {device}; {n_devices} can be seen")
    card = runtime.getDeviceProperties(device)
    if is_cuda_13 and (card["major"], card["minor"]) < _OLDEST_IN_CUDA_13:
        raise BackendError(f"CUDA 13 does not support a {card['name'].decode()}; {_USE_CUDA_12}")


class Card:
    def __init__(self, threads: int | None = None, device: int = 0, cupy: Any = None) -> None:
        cupy = cupy or real_cupy()
        _require_usable(cupy.cuda.runtime, device)
        self.workers = Workers(threads)
        self._cupy, self._device = cupy, device
        self._kernels = Kernels(cupy)
        self._thread = threading.local()

    def describe(self) -> str:
        name = self._cupy.cuda.runtime.getDeviceProperties(self._device)["name"].decode()
        return f"{name}, device {self._device}"

    def upload(self, array: Any) -> BackendArray:
        with self._on_stream():
            uploaded = self._on_card(array)
            self._wait()
        return uploaded

    def download(self, *arrays: BackendArray) -> list[NDArray[Any]]:
        with self._on_stream():
            tables = [one.table if isinstance(one, Listing) else one for one in arrays]
            copies = [self._start_download(table) for table in tables]
            if not all(isinstance(table, np.ndarray) for table in tables):
                self._wait()
        return [self._finish_download(*pair) for pair in zip(arrays, copies, strict=True)]

    def _start_download(self, array: BackendArray) -> NDArray[Any]:
        if isinstance(array, np.ndarray):
            return array
        if not array.size:
            return np.empty(array.shape, array.dtype)
        pinned = self._cupy.cuda.alloc_pinned_memory(array.nbytes)
        host = np.frombuffer(pinned, array.dtype, array.size).reshape(array.shape)
        return self._on_card(array).get(out=host, blocking=False)

    def _finish_download(self, array: BackendArray, copy: NDArray[Any]) -> NDArray[Any]:
        """Copy a result out of pinned memory, which is slow to allocate, so the pool reuses it."""
        if not isinstance(array, Listing):
            return array if array is copy else copy.copy()
        count, earlier_count = copy[0, :2].tolist()
        if count >= len(copy) or earlier_count:
            return self.download(array.again(count, earlier_count))[0]
        return array.finish(copy[1 : 1 + count])

    def _wait(self) -> None:
        """Sleep until this thread's stream is done. The default wait would spin on a core."""
        self._thread.event.record()
        self._thread.event.synchronize()

    def _on_card(self, array: Any) -> BackendArray:
        """Queue a copy if needed. CuPy stages an upload in pinned memory and does not wait."""
        if isinstance(array, np.ndarray):
            return self._cupy.asarray(np.ascontiguousarray(array), array.dtype)
        return self._cupy.ascontiguousarray(self._cupy.asarray(array))

    def _constant(self, make: Callable[..., Any], *arguments: Hashable) -> list[Any]:
        """Return the result of `make`, with its arrays uploaded once for this thread."""
        return self._thread.constants(make, *arguments)

    def _make_constant(self, make: Callable[..., Any], *arguments: Hashable) -> list[Any]:
        made = make(*arguments)
        return [self._on_card(one) if isinstance(one, np.ndarray) else one for one in made]

    @contextlib.contextmanager
    def _on_stream(self) -> Iterator[None]:
        """Select the GPU and this thread's stream. Out of memory raises `DeviceMemoryError`."""
        thread, cuda = self._thread, self._cupy.cuda
        try:
            # Leaving a `with` block would select GPU 0 again, and so create a context there.
            cuda.Device(self._device).use()
            if not hasattr(thread, "stream"):
                thread.event = cuda.Event(block=True, disable_timing=True)
                thread.stream = cuda.Stream(non_blocking=True)
                thread.constants = functools.lru_cache(_KEPT_CONSTANTS)(self._make_constant)
            with thread.stream:
                yield
        except (
            cuda.memory.OutOfMemoryError,  # the pool
            cuda.runtime.CUDARuntimeError,  # a context, a stream or pinned memory
            cuda.driver.CUDADriverError,  # a module, which loads at its first launch
        ) as error:
            if getattr(error, "status", OUT_OF_MEMORY_STATUS) != OUT_OF_MEMORY_STATUS:
                raise
            raise DeviceMemoryError(
                f"GPU {self._device} is out of memory ({error}); free some, or use the CPU"
            ) from None
