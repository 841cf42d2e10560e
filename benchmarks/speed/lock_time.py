"""Measures the processor time for which a job holds the interpreter lock.

The profiling timer interrupts whichever thread is using a processor, and a compiled handler asks
the interpreter whether that thread holds the lock. Waiting counts for nothing, so other load on
the machine matters only through the caches.
"""

import ctypes
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

_INTERVAL_S = 0.001  # the kernel rounds it up to its tick


class LockTime(NamedTuple):
    held_s: float
    error_s: float  # one standard error, from the number of samples
    processor_s: float


def lock_time(job: Callable[[], object]) -> LockTime:
    samples = np.zeros(2, np.int64)  # without the lock, and with it
    holds_lock = numba.types.ExternalFunction("PyGILState_Check", numba.intc())
    address = samples.ctypes.data

    @numba.extending.intrinsic
    def counts(_typing):
        pointer = numba.types.CPointer(numba.int64)
        return pointer(), lambda context, builder, *_: builder.inttoptr(
            context.get_constant(numba.uintp, address), context.get_value_type(pointer)
        )

    @numba.cfunc(numba.void(numba.intc))
    def handler(_signal):
        counts()[int(holds_lock() != 0)] += 1

    ctypes.CDLL(None).signal(signal.SIGPROF, handler.ctypes)
    start_s = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, _INTERVAL_S, _INTERVAL_S)
    try:
        job()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
    processor_s = time.process_time() - start_s
    sample_s = processor_s / max(int(samples.sum()), 1)
    return LockTime(int(samples[1]) * sample_s, int(samples[1]) ** 0.5 * sample_s, processor_s)
