"""Calls a kernel in a host library, on NumPy arrays."""

import ctypes
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpupick.backends.cuda.launch import Parameter

_RUNNING = threading.Lock()  # a library has one set of fibers and one shared memory


class KernelFault(RuntimeError):
    """A kernel did something that is wrong, or works only by luck, on a GPU."""


class _Launch(ctypes.Structure):
    """Mirrors `Launch` in runtime.h."""

    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.c_char_p),
        ("buffers", ctypes.c_char_p),
        ("buffer_count", ctypes.c_size_t),
        ("dynamic_shared_bytes", ctypes.c_size_t),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("checked", ctypes.c_bool),
        ("reversed", ctypes.c_bool),
        ("global_loads", ctypes.c_size_t),
        ("shared_loads", ctypes.c_size_t),
        ("fault_offset", ctypes.c_size_t),
        ("fault", ctypes.c_char * 512),
    )


class HostKernel:
    """One kernel of a library made by `build.host_library`."""

    def __init__(
        self,
        library: Path,
        name: str,
        parameters: Sequence[Parameter],
        *,
        checked: bool,
        reverse: bool,
    ) -> None:
        self._path, self._name, self._parameters = library, name, parameters
        self._checked, self._reverse = checked, reverse
        self._library = ctypes.CDLL(str(library))
        self._entry = ctypes.cast(self._library[f"emulated_{name}"], ctypes.c_void_p)

    def run(
        self,
        grid_xyz: tuple[int, ...],
        block_xyz: tuple[int, ...],
        values: Sequence[np.ndarray | np.generic],
        shared_bytes: int,
    ) -> tuple[int, int]:
        """Run the grid and return its global and shared loads, which are 0 unless checked."""
        words = b"".join(
            value.ctypes.data.to_bytes(8, "little")
            if isinstance(value, np.ndarray)
            else value.tobytes().ljust(8, b"\0")
            for value in values
        )
        buffers = self._buffers(values) if self._checked else []
        launch = _Launch(
            self._entry,
            words,
            np.array(buffers, np.uint64).tobytes(),
            len(buffers),
            shared_bytes,
            grid_xyz,
            block_xyz,
            self._checked,
            self._reverse,
        )
        with _RUNNING:
            self._library.emulator_launch(ctypes.byref(launch))
        if launch.fault:
            place = f" at {self._source_lines(launch.fault_offset)}" if launch.fault_offset else ""
            raise KernelFault(f"{self._name}: {launch.fault.decode()}{place}")
        return launch.global_loads, launch.shared_loads

    def _buffers(self, values: Sequence[np.ndarray | np.generic]) -> list[tuple[int, ...]]:
        """Return `Buffer`s of runtime.h. Arrays that overlap become one, so races there show."""
        spans = sorted(
            (value.ctypes.data, value.nbytes, value.itemsize, not parameter.is_const)
            for parameter, value in zip(self._parameters, values, strict=True)
            if isinstance(value, np.ndarray) and value.size
        )
        buffers: list[tuple[int, ...]] = []
        for start, n_bytes, item_bytes, writable in spans:
            if buffers and start < buffers[-1][0] + buffers[-1][1]:
                first, first_bytes, first_item_bytes, first_writable = buffers.pop()
                n_bytes = max(first_bytes, start + n_bytes - first)
                buffers.append(
                    (first, n_bytes, min(item_bytes, first_item_bytes), writable | first_writable)
                )
            else:
                buffers.append((start, n_bytes, item_bytes, writable))
        return buffers

    def _source_lines(self, offset: int) -> str:
        command = ["addr2line", "--inlines", "--basenames", "-e", str(self._path), hex(offset)]
        lines = subprocess.check_output(command, text=True).split()
        return ", called from ".join(line for line in lines if ".cu" in line)
