"""The junk network: which kind of junk lies where, on cells of half a diameter."""

from enum import IntEnum
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.backends.network import ACTIVATION_ONE
from gpupick.backends.protocol import Backend
from gpupick.compiling import compiled, helper
from gpupick.general import weights
from gpupick.imaging.median import middle, middle_size

_SAMPLES = 2000  # of the blocks, for each median
_LANES = 32  # partial sums of a row, so that it adds in vectors and yet in a fixed order
_FULL_SCALE = 4 * ACTIVATION_ONE


class Junk(IntEnum):
    """The networks' outputs. A place may be of several kinds."""

    FILM = 0  # carbon or foil around a hole, with its edge
    THICK = 1  # film or a contaminant that is large and very dark
    CONTAMINANT = 2
    CRYSTALLINE = 3
    AGGREGATE = 4
    FILAMENT = 5
    CREASE = 6  # is not masked, as the particles on it can still be picked
    DEFECT = 7  # a bad row or column of the detector


def junk_log_odds(
    backend: Backend, image: NDArray[np.float32], cell_px: int, bright: bool
) -> NDArray[np.int16]:
    """Return (rows, columns, kinds) for an image's whole cells, in units of `ACTIVATION_ONE`."""
    features = block_features(image, cell_px, -1.0 if bright else 1.0)
    return backend.infer(weights.load("junk"), features)[0][..., : len(Junk)]


@compiled
def block_features(image: NDArray[np.float32], cell_px: int, sign: float) -> NDArray[np.int16]:
    """Return the network's input: (rows, columns, 6), for blocks of half a cell.

    The channels are a block's level, its level above its neighbours', its roughness across and
    down, and how far a whole column and a whole row in it stand out. Each is relative to the
    image's median, so that gain and offset drop out.
    """
    rows, columns = 2 * (image.shape[0] // cell_px), 2 * (image.shape[1] // cell_px)
    block_px = max(cell_px // 2, 1)
    level, across, down = _block_sums(image, rows, columns, block_px)
    relief = _above_neighbours(level)
    every = max(1, level.size // _SAMPLES) | 1
    levels, n_levels = np.zeros(level.size // every + 1, np.float32), 0
    for i in range(0, level.size, every):
        levels[n_levels] = level.flat[i]
        n_levels += across.flat[i] > 0 and down.flat[i] > 0  # padding has no say
    usual_level = np.float32(middle(levels[:n_levels]))
    unit = np.float32(sign * max(middle_size(relief.ravel()[::every]), 1e-30))
    roughness = middle_size(across.ravel()[::every]) + middle_size(down.ravel()[::every])
    usual = np.float32(max(roughness / 2, 1e-30))
    column_sums, row_sums = _line_sums(image)
    odd_column, odd_row = (
        _oddness(column_sums, columns, block_px),
        _oddness(row_sums, rows, block_px),
    )
    out = np.empty((rows, columns, 6), np.int16)
    for y in range(rows):
        for x in range(columns):
            out[y, x, 0] = _soft_sign(level[y, x] - usual_level, np.float32(12) * unit)
            out[y, x, 1] = _soft_sign(relief[y, x], np.float32(6) * unit)
            out[y, x, 2] = _soft_sign(across[y, x] - usual, usual)
            out[y, x, 3] = _soft_sign(down[y, x] - usual, usual)
            out[y, x, 4], out[y, x, 5] = odd_column[x], odd_row[y]
    return out


@helper
def _line_sums(image: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the sum of each column and of each row, less one offset."""
    (height, width), lanes = image.shape, np.empty(_LANES, np.float32)
    column_sums, row_sums = np.zeros(width, np.float32), np.zeros(height, np.float32)
    offset = image[height // 2, width // 2]
    for y in range(height):
        line, lanes[:] = image[y], 0
        for x in range(width):
            column_sums[x] += line[x] - offset
        for run in range(width // _LANES):
            for lane in range(_LANES):
                lanes[lane] += line[numba.uint64(run * _LANES + lane)] - offset
        for lane in range(_LANES):
            row_sums[y] += lanes[lane]
    return column_sums, row_sums


@helper
def _oddness(sums: NDArray[np.float32], n_blocks: int, block_px: int) -> NDArray[np.int16]:
    """Return, for each block, the furthest that one of its lines lies from those two away."""
    bend, last = np.empty_like(sums), len(sums) - 1
    for i in range(len(sums)):
        before, after = sums[i] - sums[max(i - 2, 0)], sums[i] - sums[min(i + 2, last)]
        bend[i] = min(abs(before), abs(after)) if (before > 0) == (after > 0) else 0
    unit, out = np.float32(max(20 * middle_size(bend), 1e-30)), np.zeros(n_blocks, np.int16)
    for i in range(min(len(sums), n_blocks * block_px)):
        out[i // block_px] = max(out[i // block_px], _soft_sign(bend[i], unit))
    return out


@helper
def _soft_sign(value: Any, unit: Any) -> int:
    """Return value / unit where that is small, and never more than the full scale."""
    ratio = min(max(value / unit, np.float32(-1e6)), np.float32(1e6))
    return int(np.float32(_FULL_SCALE) * ratio / (np.float32(1) + abs(ratio)))


@helper
def _block_sums(
    image: NDArray[np.float32], rows: int, columns: int, block_px: int
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]:
    """Return each block's sum of pixels, and of absolute steps to the right and downwards."""
    out = np.zeros((3, rows, columns), np.float32)
    width = min(columns * block_px, image.shape[1])
    sums = np.empty((3, columns * block_px), np.float32)
    level, across, down, last = sums[0], sums[1], sums[2], len(image) - 1
    offset = image[len(image) // 2, width // 2]  # keeps the sums precise under a large mean
    for row in range(rows):
        sums[:] = 0
        for y in range(row * block_px, (row + 1) * block_px):
            line, below = image[min(y, last)], image[min(y + 1, last)]
            right = line[1:]
            for x in range(width):
                level[x] += line[x] - offset
                down[x] += abs(below[x] - line[x])
            for x in range(min(width, len(right))):
                across[x] += abs(right[x] - line[x])
        for column in range(columns):
            a = b = c = np.float32(0)
            for step in range(block_px):
                x = numba.uint64(column * block_px + step)
                a, b, c = a + level[x], b + across[x], c + down[x]
            out[0, row, column], out[1, row, column], out[2, row, column] = a, b, c
    return out[0], out[1], out[2]


@helper
def _above_neighbours(level: NDArray[np.float32]) -> NDArray[np.float32]:
    """Subtract the mean of the four blocks that lie a cell and a half away."""
    out, (rows, columns) = np.empty_like(level), level.shape
    for y in range(rows):
        line, above, below = level[y], level[max(y - 3, 0)], level[min(y + 3, rows - 1)]
        for x in range(columns):
            beside = line[np.uint64(max(x - 3, 0))] + line[np.uint64(min(x + 3, columns - 1))]
            out[y, x] = line[x] - (beside + (above[x] + below[x])) * np.float32(0.25)
    return out
