"""Finds, on a grid of cells, what is too large to be a particle: ice, bars and black borders.

Thick junk is known by the steep step around it. Ice that merely thickens can be as dark, and
stays. Fainter contaminants are connected dark areas that are larger and denser than particles.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

_MEDIAN_REACH_CELLS = 2  # with cells of half a diameter, single particles vanish
_STEEP_STEP_SD = 2.5  # in units of the pixels' own spread, across three cells
_STEEP_OVER_USUAL = 5.0
_DARK_SD = 2.0  # of the cells' levels
_CONTAMINANT_CELLS = 8  # a particle covers three
_DENSER_THAN_PARTICLES = 2.0
_AGGREGATE_CELLS = 24
SD_PER_MEDIAN_DEVIATION = 1.4826


@numba.njit(nogil=True, cache=True)
def local_median(cells: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the median along rows of the median down columns."""
    return _median_down(_median_down(cells).T.copy()).T.copy()


@numba.njit(nogil=True, cache=True)
def _median_down(cells: NDArray[np.float32]) -> NDArray[np.float32]:
    out, last = np.empty_like(cells), len(cells) - 1
    for y in range(len(cells)):
        for x in range(cells.shape[1]):
            a, b = cells[max(y - _MEDIAN_REACH_CELLS, 0), x], cells[max(y - 1, 0), x]
            c, d = cells[min(y + 1, last), x], cells[min(y + _MEDIAN_REACH_CELLS, last), x]
            low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
            out[y, x] = max(min(low, high), min(max(low, high), cells[y, x]))
    return out


def find_thick(
    level: NDArray[np.float32], padding: NDArray[np.bool_], usual_spread: float
) -> NDArray[np.bool_]:
    """Return padding, steep steps and what is dark behind them, given the local median levels."""
    step = _local_range(level)
    steep = max(_STEEP_STEP_SD * usual_spread, _STEEP_OVER_USUAL * middle(step))
    walls = (step > steep) | padding
    if not walls.any() or walls.all():
        return walls
    region = _regions(walls)
    size = np.bincount(region.ravel())
    mean_level = np.bincount(region.ravel(), level.ravel()) / np.maximum(size, 1)
    darker = mean_level < mean_level[1 + size[1:].argmax()] - steep
    return walls | darker[region]


def find_contaminants(relief: NDArray[np.float32], usable: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return large dark areas and their rims, given each cell's level above the background.

    The small dark areas are mostly particles, and show how dark a particle is.
    """
    if not usable.any():
        return usable.copy()
    sd = SD_PER_MEDIAN_DEVIATION * middle(np.abs(relief[usable]))
    region = _regions((relief >= -_DARK_SD * sd) | ~usable)
    size, depth = np.bincount(region.ravel()), np.zeros(region.max() + 1, np.float32)
    np.maximum.at(depth, region.ravel(), -relief.ravel())
    size[0] = 0  # all that is not dark
    small = depth[(size > 1) & (size < _CONTAMINANT_CELLS)]
    is_dense = depth > _DENSER_THAN_PARTICLES * (middle(small) if len(small) else _DARK_SD * sd)
    is_junk = size >= np.where(is_dense, _CONTAMINANT_CELLS, _AGGREGATE_CELLS)
    return _with_rim(is_junk[region])


def _with_rim(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    grown = cells.copy()
    for wider, own in ((grown, cells), (grown.T, cells.T)):
        wider[1:] |= own[:-1]
        wider[:-1] |= own[1:]
    return grown


def middle(values: NDArray[Any]) -> float:
    """Return the upper median, which is quicker to find than the median."""
    return float(np.partition(values, values.size // 2, axis=None)[values.size // 2])


@numba.njit(nogil=True, cache=True)
def _local_range(level: NDArray[np.float32]) -> NDArray[np.float32]:
    out = np.empty_like(level)
    rows, columns = level.shape
    for y in range(rows):
        for x in range(columns):
            low = high = level[y, x]
            for row in range(max(y - 1, 0), min(y + 2, rows)):
                for column in range(max(x - 1, 0), min(x + 2, columns)):
                    low, high = min(low, level[row, column]), max(high, level[row, column])
            out[y, x] = high - low
    return out


@numba.njit(nogil=True, cache=True)
def _regions(walls: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Number the connected regions between walls from 1. Importing SciPy's would cost 0.2 s."""
    region, count = np.zeros(walls.shape, np.int64), 0
    rows, columns = walls.shape
    for start in range(walls.size):
        if walls.flat[start] or region.flat[start]:
            continue
        count += 1
        pending = [(start // columns, start % columns)]
        while pending:
            y, x = pending.pop()
            if 0 <= y < rows and 0 <= x < columns and not walls[y, x] and not region[y, x]:
                region[y, x] = count
                for neighbour in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
                    pending.append(neighbour)
    return region
