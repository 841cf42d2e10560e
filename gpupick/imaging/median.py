"""The medians that compiled steps share. Their values are fixed, so no cache goes stale."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.compiling import helper

SD_PER_MEDIAN_DEVIATION = 1.4826  # of a Gaussian


@helper
def middle(values: NDArray[Any]) -> float:
    """Return the upper median, or 0 of nothing, by a quickselect whose loops do not branch."""
    rest, count, rank = values.flatten(), values.size, values.size // 2
    while count:
        a, b, c = rest[count // 4], rest[count // 2], rest[count * 3 // 4]
        pivot, n_below, n_above = max(min(a, b), min(max(a, b), c)), 0, 0
        for i in range(count):
            n_below += rest[i] < pivot
            n_above += rest[i] > pivot
        if n_below <= rank < count - n_above:
            return float(pivot)
        kept = numba.uint64(0)
        if rank < n_below:
            for i in range(count):
                rest[kept] = value = rest[i]
                kept += numba.uint64(value < pivot)
        else:
            rank -= count - n_above
            for i in range(count):
                rest[kept] = value = rest[i]
                kept += numba.uint64(value > pivot)
        count = numba.int64(kept)
    return 0.0


@helper
def middle_size(values: NDArray[Any]) -> float:
    """Return the upper median of the absolute values that are not 0."""
    sizes, kept = values.flatten(), numba.uint64(0)
    for i in range(len(sizes)):
        sizes[kept] = size = abs(sizes[i])
        kept += numba.uint64(size > 0)
    return middle(sizes[:kept])


@helper
def median_of_five(a: float, b: float, c: float, d: float, e: float) -> float:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))


@helper
def local_median(cells: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the median of five along rows, of the median of five down columns."""
    return _median_down_turned(_median_down_turned(cells))


@helper
def _median_down_turned(cells: NDArray[np.float32]) -> NDArray[np.float32]:
    out, last = np.empty((cells.shape[1], len(cells)), np.float32), len(cells) - 1
    for y in range(len(cells)):
        a, b = cells[max(y - 2, 0)], cells[max(y - 1, 0)]
        c, d = cells[min(y + 1, last)], cells[min(y + 2, last)]
        for x in range(cells.shape[1]):
            out[x, y] = median_of_five(a[x], b[x], c[x], d[x], cells[y, x])
    return out
