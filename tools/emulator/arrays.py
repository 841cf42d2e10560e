"""Device arrays, which cannot be mistaken for host arrays, and the copies between the two."""

import math
import operator
from dataclasses import dataclass
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tools.emulator.allocations import Allocation, Memory, View, poison
from tools.emulator.devices import Device
from tools.emulator.streams import StreamHazard


@dataclass(frozen=True)
class Flags:
    c_contiguous: bool
    f_contiguous: bool


class ndarray:
    """Stands in for `cupy.ndarray`. It has no arithmetic."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, allocation: Allocation, data: np.ndarray) -> None:
        self._allocation = allocation
        self._data = data
        self._memory = allocation.memory

    shape = property(lambda self: self._data.shape)
    dtype = property(lambda self: self._data.dtype)
    size = property(lambda self: self._data.size)
    ndim = property(lambda self: self._data.ndim)
    nbytes = property(lambda self: self._data.nbytes)

    @property
    def flags(self) -> Flags:
        return Flags(self._data.flags.c_contiguous, self._data.flags.f_contiguous)

    @property
    def device(self) -> Device:
        return Device(self._memory, self._allocation.device_id)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {**self._data.__array_interface__, "version": 3, "stream": 1}

    @property
    def _view(self) -> View:
        return self._allocation, self._data

    def __repr__(self) -> str:
        return f"<emulated device array of {self.dtype}, shape {self.shape}>"

    def __len__(self) -> int:
        return len(self._data)

    def _refuse_host_use(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a device array was used as a host value; copy it with .get()")

    __array__ = __bool__ = __eq__ = _refuse_host_use

    def __getitem__(self, key: Any) -> "ndarray":
        key = key if isinstance(key, tuple) else (key,)
        basic = (int, np.integer, slice, EllipsisType, NoneType)
        if any(isinstance(part, bool) or not isinstance(part, basic) for part in key):
            raise TypeError("a device array takes basic slices only")
        # With an ellipsis NumPy gives a view even of a single element, as CuPy does.
        return ndarray(self._allocation, self._data[key if ... in key else (*key, ...)])

    def reshape(self, *shape: Any) -> "ndarray":
        return ndarray(self._allocation, self._contiguous("reshape").reshape(*shape))

    def swapaxes(self, axis1: int, axis2: int) -> "ndarray":
        return ndarray(self._allocation, self._data.swapaxes(axis1, axis2))

    def view(self, dtype: DTypeLike) -> "ndarray":
        return ndarray(self._allocation, self._data.view(dtype))

    def fill(self, value: Any) -> None:
        if not np.isscalar(value):
            raise TypeError(f"fill takes a host scalar, got {type(value).__name__}")
        self._memory.enqueue("fill", [], [self._view])
        self._data.fill(value)

    def set(self, arr: np.ndarray) -> None:
        self._check_host_twin("set", arr)
        self._contiguous("set")
        self._upload(arr)

    def get(self, *, out: np.ndarray | None = None, blocking: bool = True) -> np.ndarray:
        host = np.empty(self.shape, self.dtype) if out is None else out
        self._check_host_twin("get", host)
        if not host.flags.c_contiguous:
            raise RuntimeError("get: out must be C-contiguous")
        with self._memory.visiting(self._allocation.device_id):
            operation = self._memory.enqueue("get", [self._view], [])
        self._memory.count_download(host)
        values = self._data.copy()
        poison(host)  # until the host has waited, the values have not arrived
        poisoned = host.tobytes()

        def deliver() -> None:
            if host.tobytes() != poisoned:
                raise StreamHazard(
                    "a host buffer was reused while a download into it was in flight"
                )
            host[...] = values

        self._memory.timeline.when_done(operation, deliver)
        if blocking:
            operation.stream.synchronize()
        return host

    def _upload(self, host: np.ndarray) -> None:
        operation = self._memory.enqueue("upload", [], [self._view])
        self._data[...] = host
        if self._memory.is_pinned(host):  # the driver copies other memory before it returns
            sent = host.tobytes()

            def check_unchanged() -> None:
                if host.tobytes() != sent:
                    raise StreamHazard("a pinned buffer was reused while its upload was in flight")

            self._memory.timeline.when_done(operation, check_unchanged)

    def _contiguous(self, what: str) -> np.ndarray:
        if not self._data.flags.c_contiguous:
            raise RuntimeError(f"{what}: the device array must be C-contiguous")
        return self._data

    def _check_host_twin(self, what: str, host: np.ndarray) -> None:
        if not isinstance(host, np.ndarray):
            raise TypeError(f"{what} takes a NumPy array, got {host!r}")
        if host.dtype != self.dtype:
            raise TypeError(f"{what}: the host holds {host.dtype}, the device {self.dtype}")
        if host.shape != self.shape:
            raise ValueError(f"{what}: the host's shape is {host.shape}, the device's {self.shape}")


def empty(memory: Memory, shape: Any, dtype: DTypeLike | None = None) -> ndarray:
    if dtype is None:
        raise TypeError("silent float64: state the array's dtype")
    if np.dtype(dtype).kind not in "biuf" or not np.dtype(dtype).isnative:
        raise TypeError(f"a device array cannot hold {np.dtype(dtype)}")
    sizes = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    if min(sizes, default=0) < 0:
        raise ValueError(f"shape {sizes} has a negative size")
    allocation = memory.allocate(math.prod(sizes) * np.dtype(dtype).itemsize)
    data = allocation.bytes.view(dtype).reshape(sizes)
    poison(data)
    return ndarray(allocation, data)


def zeros(memory: Memory, shape: Any, dtype: DTypeLike | None = None) -> ndarray:
    array = empty(memory, shape, dtype)
    array.fill(0)
    return array


def asarray(memory: Memory, a: Any, dtype: DTypeLike | None = None) -> ndarray:
    if isinstance(a, ndarray) and a.device.id != memory.timeline.thread.device_id:
        a, dtype = a._data, dtype or a.dtype  # CuPy copies it to the current card
    if isinstance(a, ndarray):
        return a if dtype is None or a.dtype == dtype else _copy(memory, a, dtype)
    host = np.asarray(a, dtype)
    if dtype is None and host.dtype == np.float64:
        raise TypeError("silent float64: convert the array, or state dtype=np.float64")
    native = host.dtype.newbyteorder("=")
    if host.flags.f_contiguous and not host.flags.c_contiguous:  # CuPy keeps Fortran order
        transposed = empty(memory, host.shape[::-1], native)
        array = ndarray(transposed._allocation, transposed._data.T)
    else:
        array = empty(memory, host.shape, native)
    array._upload(host)
    return array


def ascontiguousarray(memory: Memory, a: ndarray, dtype: DTypeLike | None = None) -> ndarray:
    if not isinstance(a, ndarray):
        raise TypeError(f"ascontiguousarray takes a device array, got a host {type(a).__name__}")
    dtype = a.dtype if dtype is None else dtype
    return a if a.flags.c_contiguous and a.dtype == dtype else _copy(memory, a, dtype)


def stack(memory: Memory, tup: list[ndarray]) -> ndarray:
    if not all(isinstance(part, ndarray) for part in tup):
        raise TypeError("stack takes device arrays")
    values = np.stack([part._data for part in tup], casting="no")
    out = empty(memory, values.shape, values.dtype)
    memory.enqueue("stack", [part._view for part in tup], [out._view])
    out._data[...] = values
    return out


def _copy(memory: Memory, source: ndarray, dtype: DTypeLike) -> ndarray:
    copy = empty(memory, source.shape, dtype)
    memory.enqueue("copy", [source._view], [copy._view])
    copy._data[...] = source._data
    return copy
