"""Stand-ins for `cupy.RawModule` and `cupy.RawKernel`, which refuse what CuPy would let pass."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from cupy_backends.cuda.api.driver import CUDADriverError

from gpupick.backends.cuda.card import OUT_OF_MEMORY_STATUS
from gpupick.backends.cuda.launch import (
    MAX_BLOCK,
    MAX_GRID,
    SHARED_BYTES_WITHOUT_OPT_IN,
    Parameter,
    kernel_signatures,
)
from tools.emulator import build
from tools.emulator.allocations import Counts, Memory
from tools.emulator.arrays import ndarray
from tools.emulator.host_kernel import HostKernel

MAX_SHARED_BYTES = 227 * 1024  # as in fibers.h


@dataclass(frozen=True)
class Machine:
    """What kernels run on."""

    memory: Memory
    counts: Counts
    checked: bool
    reverse: bool
    shared_limit_bytes: int


class RawModule:
    """Like CuPy's, it compiles nothing until a function is asked for."""

    def __init__(self, machine: Machine, *, code: str, options: tuple[str, ...] = ()) -> None:
        if not isinstance(options, tuple):
            raise TypeError(f"options must be a tuple, got {type(options).__name__}")
        self._machine, self._code, self._options = machine, code, options
        self._kernels: dict[str, RawKernel] = {}

    def get_function(self, name: str) -> "RawKernel":
        if not self._kernels and self._machine.memory.is_full():
            # Its own constructor asks the driver for the message.
            error = CUDADriverError.__new__(CUDADriverError, "CUDA_ERROR_OUT_OF_MEMORY")
            error.status = OUT_OF_MEMORY_STATUS
            raise error
        if name not in self._kernels:
            self._kernels.setdefault(
                name, RawKernel(self._machine, self._code, self._options, name)
            )
        return self._kernels[name]


class RawKernel:
    """A kernel that runs on the host. A fault in it raises `KernelFault` from the launch."""

    __slots__ = ("_dynamic_limits", "_host", "_machine", "_name", "_parameters", "_resources")

    def __init__(self, machine: Machine, code: str, options: tuple[str, ...], name: str) -> None:
        resources = build.device_resources(code, options)
        if name not in resources:
            raise LookupError(f'no extern "C" kernel is named {name}; there are: {list(resources)}')
        self._machine, self._name, self._resources = machine, name, resources[name]
        self._parameters = kernel_signatures(code)[name]
        self._dynamic_limits: dict[int, int] = {}  # bytes, by device
        self._host = HostKernel(
            build.host_library(code, machine.checked),
            name,
            self._parameters,
            checked=machine.checked,
            reverse=machine.reverse,
        )

    @property
    def shared_size_bytes(self) -> int:
        return self._resources.shared_bytes

    @property
    def max_dynamic_shared_size_bytes(self) -> int:
        default_bytes = SHARED_BYTES_WITHOUT_OPT_IN - self.shared_size_bytes
        return self._dynamic_limits.get(self._device_id(), default_bytes)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, n_bytes: int) -> None:
        if not 0 <= n_bytes <= self._machine.shared_limit_bytes - self.shared_size_bytes:
            raise ValueError(f"{self._name}: the device has no {n_bytes} bytes of shared memory")
        self._dynamic_limits[self._device_id()] = n_bytes

    def __call__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: tuple[Any, ...],
        *,
        shared_mem: int = 0,
    ) -> None:
        grid_xyz, block_xyz = self._xyz(grid, MAX_GRID), self._xyz(block, MAX_BLOCK)
        if math.prod(block) > self._resources.block_threads:
            raise ValueError(
                f"{self._name}: block {block} is above the kernel's bound of "
                f"{self._resources.block_threads} threads"
            )
        if not 0 <= shared_mem <= self.max_dynamic_shared_size_bytes:
            raise ValueError(
                f"{self._name}: {shared_mem} bytes of dynamic shared memory, but "
                f"max_dynamic_shared_size_bytes is {self.max_dynamic_shared_size_bytes}"
            )
        if len(args) != len(self._parameters):
            raise TypeError(
                f"{self._name} takes {len(self._parameters)} arguments, not {len(args)}"
            )
        pairs = list(zip(self._parameters, args, strict=True))
        values = [self._value(parameter, arg) for parameter, arg in pairs]
        memory, counts = self._machine.memory, self._machine.counts
        memory.enqueue(
            self._name,
            read=[arg._view for p, arg in pairs if p.is_pointer and p.is_const],
            written=[arg._view for p, arg in pairs if p.is_pointer and not p.is_const],
        )
        global_loads, shared_loads = self._host.run(grid_xyz, block_xyz, values, shared_mem)
        with memory.timeline.lock:
            counts.launches[self._name] += 1
            counts.global_loads[self._name] += global_loads
            counts.shared_loads[self._name] += shared_loads

    def _device_id(self) -> int:
        return self._machine.memory.timeline.thread.device_id

    def _xyz(self, extent: tuple[int, ...], limit: tuple[int, ...]) -> tuple[int, ...]:
        xyz = (*extent, 1, 1)[: max(3, len(extent))]
        if len(xyz) != 3 or not all(0 < n <= most for n, most in zip(xyz, limit, strict=True)):
            raise ValueError(f"{self._name}: {extent} is outside 1 to {limit}")
        return xyz

    def _value(self, parameter: Parameter, arg: Any) -> np.ndarray | np.generic:
        kind = ndarray if parameter.is_pointer else np.generic
        if not isinstance(arg, kind) or arg.dtype != parameter.dtype:
            wanted = "device array" if parameter.is_pointer else "NumPy scalar"
            raise TypeError(
                f"{self._name}: {parameter.name} must be a {parameter.dtype} {wanted}, got {arg!r}"
            )
        return arg._contiguous(self._name) if isinstance(arg, ndarray) else arg
