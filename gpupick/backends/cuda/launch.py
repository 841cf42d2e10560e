"""The one way to launch a kernel.

CuPy checks neither the count nor the types of a kernel's arguments and ignores strides, so every
launch is checked here against the signature in the kernel's source.
"""

import numbers
import operator
import os
import re
import threading
from dataclasses import dataclass
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any

import numpy as np

# Fused multiply-adds round differently from the host, and backends must agree bit for bit.
COMPILE_OPTIONS = ("--fmad=false", "--std=c++17")
KERNEL_FOLDER = resources.files("gpupick") / "kernels"
SHARED_BYTES_WITHOUT_OPT_IN = 48 * 1024
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_BLOCK_THREADS = 1024

Extent = int | tuple[int, ...]

_HEADER = "common.cuh"
_DTYPES: dict[str, np.dtype] = {
    "unsigned char": np.dtype(np.uint8),
    "short": np.dtype(np.int16),
    "unsigned short": np.dtype(np.uint16),
    "int": np.dtype(np.int32),
    "unsigned": np.dtype(np.uint32),
    "unsigned int": np.dtype(np.uint32),
    "long long": np.dtype(np.int64),
    "unsigned long long": np.dtype(np.uint64),
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
}
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_LAUNCH_BOUNDS = re.compile(r"__launch_bounds__\s*\((?:[^()]|\([^()]*\))*\)")
_KERNEL = re.compile(r"__global__\s+void\s+(\w+)\s*\(([^()]*)\)")

# CuPy shares a compiled kernel, and so its shared-memory limit, across the whole process.
_SETUP_LOCK = threading.Lock()


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel; `dtype` is that of the scalar, or of what is pointed to."""

    name: str
    dtype: np.dtype
    is_pointer: bool
    is_const: bool


def kernel_files(folder: Traversable = KERNEL_FOLDER) -> list[str]:
    """Return the names of the `.cu` files, sorted."""
    return sorted(file.name for file in folder.iterdir() if file.name.endswith(".cu"))


def kernel_source(file: str, folder: Traversable = KERNEL_FOLDER) -> str:
    """Return a file's text with the shared header inlined.

    CuPy keys its cache on this text, so it would not notice a change to an included header.
    """
    lines = [f'#line 1 "{file}"']
    for number, line in enumerate((folder / file).read_text("utf-8").splitlines(), start=1):
        if re.match(rf'\s*#\s*include\s*"{_HEADER}"', line):
            header = (folder / _HEADER).read_text("utf-8").replace("#pragma once", "")
            lines += [f'#line 1 "{_HEADER}"', header, f'#line {number + 1} "{file}"']
        else:
            lines.append(line)
    return "\n".join(lines) + "\n"


def without_comments(source: str) -> str:
    """Return C++ source with its comments blanked and its line numbers kept."""
    return re.sub(r"//.*|/\*[\s\S]*?\*/", lambda found: " " + "\n" * found[0].count("\n"), source)


def kernel_signatures(source: str) -> dict[str, tuple[Parameter, ...]]:
    """Return the parameters of every `__global__` function in the source, by its name."""
    return {
        name: tuple(_parameter(name, text) for text in parameters.split(",") if text.strip())
        for name, parameters in _KERNEL.findall(_LAUNCH_BOUNDS.sub("", without_comments(source)))
    }


def _parameter(kernel: str, declaration: str) -> Parameter:
    *words, name = re.findall(r"\w+|\S", declaration)
    c_type = " ".join(word for word in words if word not in ("const", "__restrict__", "*"))
    if c_type not in _DTYPES or words.count("*") > 1:
        raise TypeError(
            f"{kernel}: cannot pass '{declaration.strip()}'; "
            f"use a pointer to or a scalar of: {', '.join(_DTYPES)}"
        )
    is_pointer = "*" in words
    qualifiers = words[: words.index("*")] if is_pointer else words
    return Parameter(name, _DTYPES[c_type], is_pointer, "const" in qualifiers)


class Kernels:
    """Every kernel in the folder, compiled on first use. Safe to share between threads."""

    def __init__(self, cupy: Any, folder: Traversable = KERNEL_FOLDER) -> None:
        self._cupy = cupy
        self._modules: dict[str, Any] = {}
        self._parameters: dict[str, tuple[Parameter, ...]] = {}
        self._functions: dict[str, tuple[Any, int]] = {}
        for file in kernel_files(folder):
            source = kernel_source(file, folder)
            module = cupy.RawModule(code=source, options=COMPILE_OPTIONS)  # compiles lazily
            for name, parameters in kernel_signatures(source).items():
                if name in self._modules:
                    raise ValueError(f"{file}: another file already has a kernel named {name}")
                self._modules[name] = module
                self._parameters[name] = parameters

    def launch(
        self, name: str, grid: Extent, block: Extent, *args: Any, shared_bytes: int = 0
    ) -> None:
        """Check a launch and queue it on the current stream. An empty grid does nothing."""
        parameters = self._parameters_of(name)
        if len(args) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters)
            raise TypeError(f"{name} takes {len(parameters)} arguments ({names}), got {len(args)}")
        values = tuple(
            self._array(name, parameter, arg)
            if parameter.is_pointer
            else _scalar(name, parameter, arg)
            for parameter, arg in zip(parameters, args, strict=True)
        )
        grid_xyz = _extent_xyz(name, "grid", grid, MAX_GRID)
        block_xyz = _extent_xyz(name, "block", block, MAX_BLOCK)
        if not 0 < block_xyz[0] * block_xyz[1] * block_xyz[2] <= MAX_BLOCK_THREADS:
            raise ValueError(f"{name}: block {block} must hold 1 to {MAX_BLOCK_THREADS} threads")
        shared_bytes = operator.index(shared_bytes)
        if shared_bytes < 0:
            raise ValueError(f"{name}: shared_bytes is {shared_bytes}; it cannot be negative")
        if 0 in grid_xyz:  # CuPy would run one block
            return
        function, static_bytes = self._function(name)
        if static_bytes + shared_bytes > SHARED_BYTES_WITHOUT_OPT_IN:
            self._opt_in(name, shared_bytes)
        function(grid_xyz, block_xyz, values, shared_mem=shared_bytes)

    def static_shared_bytes(self, name: str) -> int:
        """Return a kernel's static shared memory. A launch's `shared_bytes` is added to it."""
        self._parameters_of(name)
        return self._function(name)[1]

    def shared_limit_bytes(self) -> int:
        """Return the most shared memory that the current device gives a block."""
        # `Device.attributes` tries every attribute, and compute-sanitizer counts its errors.
        runtime = self._cupy.cuda.runtime
        return runtime.deviceGetAttribute(
            runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin, runtime.getDevice()
        )

    def _parameters_of(self, name: str) -> tuple[Parameter, ...]:
        if name not in self._parameters:
            raise ValueError(f"no kernel is named {name}; there are: {', '.join(self._parameters)}")
        return self._parameters[name]

    def _function(self, name: str) -> tuple[Any, int]:
        if name not in self._functions:
            with _SETUP_LOCK:
                try:
                    function = self._modules[name].get_function(name)
                except OSError:  # CuPy's cache cannot be written, as when the quota is full
                    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
                    function = self._modules[name].get_function(name)
                self._functions[name] = function, function.shared_size_bytes
        return self._functions[name]

    def _opt_in(self, name: str, shared_bytes: int) -> None:
        function, static_bytes = self._function(name)
        with _SETUP_LOCK:
            # The limit is per device, so query it each time. Only raise it, as threads share it.
            if function.max_dynamic_shared_size_bytes >= shared_bytes:
                return
            limit_bytes = self.shared_limit_bytes()
            if static_bytes + shared_bytes > limit_bytes:
                raise ValueError(
                    f"{name}: needs {static_bytes} + {shared_bytes} bytes of shared memory; "
                    f"this device gives a block {limit_bytes}"
                )
            function.max_dynamic_shared_size_bytes = shared_bytes

    def _array(self, kernel: str, parameter: Parameter, value: Any) -> Any:
        if not isinstance(value, self._cupy.ndarray):
            found = f"{type(value).__module__}.{type(value).__name__}"
        elif value.dtype != parameter.dtype:
            found = str(value.dtype)
        elif not value.flags.c_contiguous:
            found = "a strided view"
        else:
            return value
        raise TypeError(
            f"{kernel}: {parameter.name} must be a C-contiguous {parameter.dtype} device array, "
            f"got {found}"
        )


def _scalar(kernel: str, parameter: Parameter, value: Any) -> np.generic:
    """Return the value as the NumPy scalar whose bytes the kernel expects."""
    dtype = parameter.dtype
    if not issubclass(type(value), numbers.Real if dtype.kind == "f" else numbers.Integral):
        raise TypeError(
            f"{kernel}: {parameter.name} must be a host {dtype} scalar, got {type(value).__name__}"
        )
    try:
        if dtype.kind != "f":
            return dtype.type(int(value))  # NumPy checks the range of Python integers only
        if dtype.itemsize == 4 and _FLOAT32_MAX < abs(float(value)) < np.inf:
            raise OverflowError
        return dtype.type(value)
    except OverflowError:
        raise OverflowError(f"{kernel}: {parameter.name} = {value} does not fit {dtype}") from None


def _extent_xyz(kernel: str, what: str, extent: Extent, limit: tuple[int, ...]) -> tuple[int, ...]:
    sizes = extent if isinstance(extent, tuple) else (extent,)
    x, y, z = xyz = tuple(map(operator.index, (*sizes, 1, 1, 1)[:3]))
    if not 1 <= len(sizes) <= 3 or min(xyz) < 0 or x > limit[0] or y > limit[1] or z > limit[2]:
        raise ValueError(f"{kernel}: {what} {extent} is outside CUDA's limits of {limit}")
    return xyz
