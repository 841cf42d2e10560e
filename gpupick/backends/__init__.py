"""The three backends, and the choice among them."""

import ctypes
import logging
import math
import sys

from gpupick.backends.protocol import Backend
from gpupick.backends.workers import usable_cores
from gpupick.errors import BackendError, UsageError

BACKEND_NAMES = ("auto", "cuda", "cpu", "reference")
_CUDA_START_S = 1.5  # an estimate: importing CuPy, making a context, and the parity check

_log = logging.getLogger(__name__)


def open_backend(
    name: str | Backend = "auto",
    *,
    threads: int | None = None,
    device: int | None = None,
    core_seconds: float = math.inf,
) -> Backend:
    """Return the named backend. `auto` logs the reason when it does not use an available GPU.

    `auto` picks the CPU if the threads would finish `core_seconds` of work before CUDA had started.
    Giving a `device` requests the GPU, so `auto` then does not fall back to the CPU.
    """
    if not isinstance(name, str):
        return name
    if name not in BACKEND_NAMES:
        raise UsageError(f"no backend is named {name!r}; choose from {', '.join(BACKEND_NAMES)}")
    if name == "reference":
        from gpupick.backends.reference import ReferenceBackend

        return ReferenceBackend(threads)
    if name == "cuda" or (name == "auto" and device is not None):
        return _checked_cuda(threads, device or 0)
    if name == "auto" and _has_driver():
        try:
            if is_worth_starting_cuda(core_seconds, threads):
                return _checked_cuda(threads, 0)
            _log.info("Using the CPU, as so small a job ends before a GPU would have started")
        except BackendError as error:
            _log.info("Using the CPU, as %s", error)
    from gpupick.backends.cpu import CpuBackend

    return CpuBackend(threads)


def is_worth_starting_cuda(core_seconds: float, threads: int | None) -> bool:
    is_started = "cupy" in sys.modules
    return is_started or core_seconds / (threads or usable_cores()) > _CUDA_START_S


def gpu_count() -> int:
    """Return how many GPUs the driver shows."""
    from gpupick.backends.cuda.card import real_cupy

    try:
        return real_cupy().cuda.runtime.getDeviceCount()
    except Exception as error:  # CuPy is missing, or its driver; they share no base
        raise BackendError(f"found no GPU ({error}); see gpupick doctor") from None


def describe_kernels() -> str:
    """Say where the CUDA sources are installed."""
    from gpupick.backends.cuda.launch import KERNEL_FOLDER, kernel_files

    return f"Kernels in {KERNEL_FOLDER}: {', '.join(kernel_files())}"


def _has_driver() -> bool:
    """Check for NVIDIA's driver without importing CuPy, which is slow."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _checked_cuda(threads: int | None, device: int) -> Backend:
    from gpupick.backends.cuda.backend import CudaBackend
    from gpupick.backends.parity import first_disagreement

    try:
        backend = CudaBackend(threads, device)
        operation = first_disagreement(backend)
    except BackendError:
        raise
    except ModuleNotFoundError as error:
        raise BackendError(
            f"the cuda backend needs {error.name}; install the extra cuda12 or cuda13"
        ) from None
    except Exception as error:  # CuPy has no common base for driver, library and compiler faults
        reason = str(error).strip().partition("\n")[0]
        raise BackendError(f"the cuda backend cannot start: {reason}") from None
    if operation:
        raise BackendError(f"the GPU's `{operation}` disagrees with the reference")
    return backend
