"""The medians that compiled steps share."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.compiling import compiled, helper

SD_PER_MEDIAN_DEVIATION = 1.4826  # of a Gaussian


@compiled
def median_of_positive(values: NDArray[np.int32]) -> int:
    """Return the upper median of the values above 0, or 0 if there are none. Overwrites `values`.

    This is a quickselect whose loops do not branch.
    """
    count = _keep_between(values, len(values), 0, 1 << 31)
    rank = count // 2
    while count:
        a, b, c = values[count // 4], values[count // 2], values[count * 3 // 4]
        pivot, n_below, n_above = max(min(a, b), min(max(a, b), c)), np.int32(0), np.int32(0)
        for i in range(count):
            n_below = np.int32(n_below + (values[i] < pivot))
            n_above = np.int32(n_above + (values[i] > pivot))
        if n_below <= rank < count - n_above:
            return pivot
        low, high = (0, pivot) if rank < n_below else (pivot, 1 << 31)
        rank -= 0 if rank < n_below else count - n_above
        count = _keep_between(values, count, low, high)
    return 0


@numba.njit(inline="always")
def _keep_between(values: NDArray[np.int32], count: int, low: int, high: int) -> int:
    kept = numba.uint64(0)
    for i in range(count):
        values[kept] = value = values[i]
        kept += numba.uint64((low < value) & (value < high))
    return numba.int64(kept)


@helper
def median_magnitude(values: NDArray[np.float32]) -> np.float32:
    """As `median_of_positive`, of absolute values. Positive floats sort as their bits do."""
    bits = values.view(np.int32)
    for i in range(len(bits)):
        bits[i] &= 0x7FFFFFFF
    return np.int32(median_of_positive(bits)).view(np.float32)


@helper
def median_of_five(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))
