"""Finds, on a grid of cells, what is too large to be a particle: ice, bars and black borders.

Thick junk is known by the steep step around it. Ice that merely thickens can be as dark, and
stays. Fainter contaminants are connected dark areas that are larger and denser than particles.
"""

import numpy as np
from numpy.typing import NDArray

from gpupick.compiling import compiled, helper
from gpupick.imaging.median import middle

_STEEP_STEP_SD = 2.5  # in units of the pixels' own spread, across three cells
_STEEP_OVER_USUAL = 5.0
_DARK_SD = 2.0  # of the cells' levels
_CONTAMINANT_CELLS = 8  # a particle covers three
_DENSER_THAN_PARTICLES = 2.0
_AGGREGATE_CELLS = 24
SD_PER_MEDIAN_DEVIATION = 1.4826


@compiled
def find_thick(
    level: NDArray[np.float32], padding: NDArray[np.bool_], usual_spread: float
) -> NDArray[np.bool_]:
    """Return padding, steep steps and what is dark behind them, given the local median levels."""
    step, walls = _local_range(level), padding.copy()
    steep = max(_STEEP_STEP_SD * usual_spread, _STEEP_OVER_USUAL * middle(step.ravel()))
    for i in range(walls.size):
        walls.flat[i] |= step.flat[i] > steep
    if not walls.any() or walls.all():
        return walls
    region, size = _regions(walls)
    mean_level = np.zeros(len(size))
    for i in range(walls.size):
        mean_level[region.flat[i]] += level.flat[i] / size[region.flat[i]]
    dark = mean_level[1 + size[1:].argmax()] - steep
    for i in range(walls.size):
        walls.flat[i] |= mean_level[region.flat[i]] < dark
    return walls


@compiled
def find_contaminants(relief: NDArray[np.float32], usable: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return large dark areas and their rims, given each cell's level above the background.

    The small dark areas are mostly particles, and show how dark a particle is.
    """
    deviations, n_usable = np.empty(relief.size, np.float32), 0
    for i in range(relief.size):
        deviations[n_usable] = abs(relief.flat[i])
        n_usable += 1 if usable.flat[i] else 0
    dark = _DARK_SD * SD_PER_MEDIAN_DEVIATION * middle(deviations[:n_usable])
    walls = np.empty_like(usable)
    for i in range(relief.size):
        walls.flat[i] = relief.flat[i] >= -dark or not usable.flat[i]
    region, size = _regions(walls)
    size[0] = 0  # all that is not dark
    depth = np.zeros(len(size), np.float32)
    for i in range(relief.size):
        depth[region.flat[i]] = max(depth[region.flat[i]], -relief.flat[i])
    small, n_small = np.empty_like(depth), 0
    for i in range(len(size)):
        small[n_small] = depth[i]
        n_small += 1 < size[i] < _CONTAMINANT_CELLS
    dense = _DENSER_THAN_PARTICLES * (middle(small[:n_small]) if n_small else dark)
    junk = np.zeros_like(usable)
    for y, x in np.ndindex(junk.shape):
        own = region[y, x]
        if size[own] >= (_CONTAMINANT_CELLS if depth[own] > dense else _AGGREGATE_CELLS):
            junk[max(y - 1, 0) : y + 2, x] = junk[y, max(x - 1, 0) : x + 2] = True
    return junk


@helper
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


@helper
def _regions(walls: NDArray[np.bool_]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Number the connected regions between walls from 1; return the numbers and each one's size."""
    region, size = np.zeros(walls.shape, np.int64), np.zeros(walls.size + 1, np.int64)
    (rows, columns), pending, count = walls.shape, np.empty((walls.size, 2), np.int64), 0
    for start in range(walls.size):
        size[0] += walls.flat[start]
        if walls.flat[start] or region.flat[start]:
            continue
        count += 1
        region.flat[start], n_pending = count, 1
        pending[0, 0], pending[0, 1] = divmod(start, columns)
        while n_pending:
            n_pending -= 1
            row, column = pending[n_pending, 0], pending[n_pending, 1]
            size[count] += 1
            for y, x in (
                (row - 1, column),
                (row + 1, column),
                (row, column - 1),
                (row, column + 1),
            ):
                if 0 <= y < rows and 0 <= x < columns and not walls[y, x] and not region[y, x]:
                    region[y, x], pending[n_pending, 0], pending[n_pending, 1] = count, y, x
                    n_pending += 1
    return region, size[: count + 1]
