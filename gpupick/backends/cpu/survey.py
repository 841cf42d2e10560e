"""An image's sums over blocks, and the junk network's input. Reference: `reference.preparing`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import preparation as spec
from gpupick.backends.median import median_of_positive
from gpupick.backends.preparation import Preparation
from gpupick.compiling import compiled, helper

Integers = NDArray[np.int32]
_INFINITY_BITS = 0x7F800000


class Survey(NamedTuple):
    """`gain` converts pixel values to integer levels. It is NaN if any pixel is not finite.

    `blocks` is (3, rows, columns): the sums of levels, and of absolute differences along x and
    along y. `spread` is each cell's summed absolute deviation from its mean.
    """

    gain: np.float32
    blocks: Integers
    spread: Integers
    column_sums: Integers
    row_sums: Integers


def survey(image: NDArray[np.float32], preparation: Preparation) -> Survey:
    rows, columns = preparation.cells_shape(image.shape)
    shapes = (3, 2 * rows, 2 * columns), (rows, columns), image.shape[1], image.shape[0]
    sums = [np.zeros(shape, np.int32) for shape in shapes]
    gain = _add_up(image, image.view(np.int32), preparation.cell_px, preparation.signed_top, *sums)
    return Survey(np.float32(gain), *sums)


def block_features(found: Survey, cell_px: int) -> NDArray[np.int16]:
    out = np.empty((*found.blocks.shape[1:], spec.FEATURE_CHANNELS), np.int16)
    _fill_features(found.blocks, found.column_sums, found.row_sums, cell_px // 2, out)
    return out


@compiled
def sampled_median(values: Integers) -> int:
    """Return the median magnitude of a sample of the values that are not 0."""
    every = len(values) // spec.MEDIAN_SAMPLES | 1
    samples = np.empty(-(-len(values) // every), np.int32)
    for i in range(len(samples)):
        samples[i] = abs(values[i * every])
    return median_of_positive(samples)


@compiled
def _add_up(
    image: NDArray[np.float32],
    bits: Integers,
    cell_px: int,
    signed_top: np.float32,
    blocks: Integers,
    spread: Integers,
    column_sums: Integers,
    row_sums: Integers,
) -> np.float32:
    (height, width), block_px, largest = image.shape, cell_px // 2, np.int32(0)
    for y in range(height):
        for x in range(width):
            largest = max(largest, np.int32(bits[y, x] & 0x7FFFFFFF))
    if largest >= _INFINITY_BITS:
        return np.float32(np.nan)
    magnitude = np.int32(largest).view(np.float32)
    gain = signed_top / magnitude if magnitude > spec.LEAST_MAGNITUDE else np.float32(0)
    offset, used = np.int32(abs(signed_top)) + 1, spread.shape[1] * cell_px
    band, down_columns = np.empty((cell_px + 1, width + 1), np.int32), np.empty((3, used), np.int32)
    level, across, down = down_columns[0], down_columns[1], down_columns[2]
    for top in range(0, height, cell_px):
        for k in range(cell_px + 1):
            pixels, line = image[min(top + k, height - 1)], band[k]
            for x in range(width):
                line[x] = np.int32(pixels[x] * gain) + offset
            line[width] = line[width - 1]
        for k in range(min(cell_px, height - top)):
            line, total = band[k], np.int32(0)
            for x in range(width):
                column_sums[x] += line[x] >> spec.LINE_SHIFT
                total = np.int32(total + (line[x] >> spec.LINE_SHIFT))
            row_sums[top + k] = total
        row = top // cell_px
        if row == len(spread):
            break
        for half in range(2):
            for x in range(used):
                level[x] = across[x] = down[x] = 0
            for k in range(half * block_px, (half + 1) * block_px):
                line, below = band[k], band[k + 1]
                for x in range(used):
                    level[x] += line[x]
                    across[x] += abs(np.int32(line[x + 1] - line[x]))
                    down[x] += abs(np.int32(below[x] - line[x]))
            for kind in range(3):
                _add_runs(down_columns[kind], block_px, blocks[kind, 2 * row + half])
        for column in range(spread.shape[1]):
            mean = cell_sum(blocks, 0, row, column) // cell_px**2
            for x in range(np.uint64(column * cell_px), np.uint64((column + 1) * cell_px)):
                level[x], down[x] = mean, 0
        for k in range(cell_px):
            line = band[k]
            for x in range(used):
                down[x] += abs(np.int32(line[x] - level[x]))
        _add_runs(down, cell_px, spread[row])
    return gain


@helper
def cell_sum(blocks: Integers, kind: int, row: int, column: int) -> int:
    y, x = 2 * row, 2 * column
    above = blocks[kind, y, x] + blocks[kind, y, x + 1]
    return above + blocks[kind, y + 1, x] + blocks[kind, y + 1, x + 1]


@helper
def _add_runs(values: Integers, length: int, out: Integers) -> None:
    for step in range(length):
        for run in range(len(out)):
            out[run] += values[np.uint64(run * length + step)]


@compiled
def _fill_features(
    blocks: Integers, column_sums: Integers, row_sums: Integers, block_px: int, out: NDArray[Any]
) -> None:
    level, across, down, (_, rows, columns) = blocks[0], blocks[1], blocks[2], blocks.shape
    relief, textured_level = (
        np.empty((rows, columns), np.int32),
        np.empty((rows, columns), np.int32),
    )
    reach = spec.RELIEF_REACH_BLOCKS
    for y in range(rows):
        line, above, below = level[y], level[max(y - reach, 0)], level[min(y + reach, rows - 1)]
        for x in range(columns):
            beside = (
                line[np.uint64(max(x - reach, 0))] + line[np.uint64(min(x + reach, columns - 1))]
            )
            relief[y, x] = 4 * line[x] - beside - above[x] - below[x]
            textured_level[y, x] = line[x] * (min(across[y, x], down[y, x]) > 0)
    median_level, median_relief = (
        sampled_median(textured_level.ravel()),
        np.float32(max(sampled_median(relief.ravel()), 1)),
    )
    roughness = (sampled_median(across.ravel()) + sampled_median(down.ravel())) // 2
    unit, line_features = np.float32(max(roughness, 1)), np.empty((4, columns), np.int32)
    column_score, row_score = (
        _line_outlier_scores(column_sums, block_px),
        _line_outlier_scores(row_sums, block_px),
    )
    for y in range(rows):
        for x in range(columns):  # separate from the scattered writes, so that it is vectorised
            line_features[0, x] = _soft_sign(
                level[y, x] - median_level, median_relief * np.float32(3)
            )
            line_features[1, x] = _soft_sign(np.int64(relief[y, x]), median_relief * np.float32(6))
            line_features[2, x] = _soft_sign(across[y, x] - roughness, unit)
            line_features[3, x] = _soft_sign(down[y, x] - roughness, unit)
        for x in range(columns):
            for channel in range(4):
                out[y, x, channel] = line_features[channel, x]
            out[y, x, 4], out[y, x, 5] = column_score[x], row_score[y]


@helper
def _line_outlier_scores(sums: Integers, block_px: int) -> Integers:
    bend, last = np.empty(len(sums), np.int32), len(sums) - 1
    for i in range(len(sums)):
        before, after = sums[i] - sums[max(i - 2, 0)], sums[i] - sums[min(i + 2, last)]
        bend[i] = min(abs(before), abs(after)) if (before > 0) == (after > 0) else 0
    unit = np.float32(max(sampled_median(bend), 1)) * np.float32(20)
    for block in range(len(sums) // block_px):
        furthest = 0
        for i in range(block * block_px, (block + 1) * block_px):
            furthest = max(furthest, bend[i])
        bend[block] = _soft_sign(furthest, unit)
    return bend


@helper
def _soft_sign(value: int, unit: np.float32) -> np.int32:
    signed = np.float32(np.int32(value))
    return np.int32(spec.FEATURE_SCALE * signed / (unit + abs(signed)))
