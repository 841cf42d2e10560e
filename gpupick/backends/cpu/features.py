"""Every feature on every training window. Reference: `reference.learning`.

The integral images of a block of windows are interleaved, so a feature takes a few vector sums.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import VALUE_LIMIT
from gpupick.compiling import compiled

_BLOCK = 64  # a block's tables then stay in the second-level cache


@compiled
def ranges(
    windows: NDArray[np.uint8], offsets: NDArray[np.int32], start: int, stop: int
) -> NDArray[np.int32]:
    """Return (2, n_features): each feature's least and greatest value on windows[start:stop]."""
    extremes = np.empty((2, len(offsets)), np.int32)
    extremes[0], extremes[1] = VALUE_LIMIT, -VALUE_LIMIT
    values = np.empty(_BLOCK, np.int32)
    for first in range(start, stop, _BLOCK):
        tables = _block_tables(windows, first, stop)
        for feature in range(len(offsets)):
            low, high = extremes[0, feature], extremes[1, feature]
            for copy in range(offsets.shape[1]):
                _evaluate(tables, offsets, feature, copy, values)
                for lane in range(_BLOCK):
                    low, high = min(low, values[lane]), max(high, values[lane])
            extremes[0, feature], extremes[1, feature] = low, high
    return extremes


@compiled
def fill_bins(
    windows: NDArray[np.uint8],
    offsets: NDArray[np.int32],
    low: NDArray[np.int32],
    step: NDArray[np.int32],
    start: int,
    stop: int,
    bins: NDArray[np.uint8],
) -> None:
    values, rows = np.empty(_BLOCK, np.int32), bins.reshape(-1, bins.shape[2])
    # Scattered writes would slow the summing loop, so buffer the bins and copy them afterwards.
    block = np.empty((len(rows), _BLOCK), np.uint8)
    for first in range(start, stop, _BLOCK):
        tables, count = _block_tables(windows, first, stop), min(_BLOCK, stop - first)
        for feature in range(len(offsets)):
            # SIMD has no integer division. Adding 0.5 makes this product floor to the same bin.
            shift, per_step = 0.5 - low[feature], 1 / step[feature]
            for copy in range(offsets.shape[1]):
                _evaluate(tables, offsets, feature, copy, values)
                own = np.uint64(feature * offsets.shape[1] + copy)
                for lane in range(_BLOCK):
                    block[own, lane] = np.int32((values[lane] + shift) * per_step)
        for row in range(len(rows)):
            for lane in range(np.uint64(count)):
                rows[row, np.uint64(first) + lane] = block[row, lane]


@compiled
def _block_tables(windows: NDArray[np.uint8], first: int, stop: int) -> NDArray[np.int32]:
    """Return (table entries, _BLOCK). A short block repeats its last window."""
    n_channels, side = windows.shape[1], windows.shape[2]
    tables = np.zeros((n_channels, side + 1, side + 1, _BLOCK), np.int32)
    totals = np.empty(_BLOCK, np.int32)
    for channel in range(n_channels):
        for y in range(side):
            above, below = tables[channel, y, 1:], tables[channel, y + 1, 1:]
            for lane in range(_BLOCK):
                window = np.uint64(min(first + lane, stop - 1))
                for x in range(side):
                    below[x, lane] = windows[window, channel, y, x]
            totals[:] = 0
            for x in range(side):
                for lane in range(_BLOCK):
                    totals[lane] += below[x, lane]
                    below[x, lane] = above[x, lane] + totals[lane]
    return tables.reshape(-1, _BLOCK)


@numba.njit(inline="always")
def _evaluate(
    tables: NDArray[np.int32],
    offsets: NDArray[np.int32],
    feature: int,
    copy: int,
    values: NDArray[np.int32],
) -> None:
    for lane in range(_BLOCK):
        values[lane] = 0
    for box in range(offsets.shape[2]):
        weight = offsets[feature, copy, box, 3]
        if weight:
            top, width = (
                np.uint64(offsets[feature, copy, box, 0]),
                np.uint64(offsets[feature, copy, box, 1]),
            )
            bottom = top + np.uint64(offsets[feature, copy, box, 2])
            for lane in range(_BLOCK):
                lower = tables[bottom + width, lane] - tables[bottom, lane]
                values[lane] += weight * (lower - tables[top + width, lane] + tables[top, lane])
