"""Detects hot and dead pixels in the binned image, and replaces them in the original.

Binning spreads such a pixel over its neighbours, so it must be replaced before binning.
Most micrographs have none, so a micrograph is read a second time only if some are detected.
Reference: `reference.shrinking`.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.median import median_magnitude, median_of_five
from gpupick.backends.shrinking import area_taps, on_host, row_blocks, shrink_blocks
from gpupick.compiling import compiled, helper

SPIKE_STEPS = np.float32(16)  # in median differences between neighbours, each about 1 SD of noise
SAMPLED_ROWS = 8
_MOST_HOT_SHARE = 0.002


def sampled_rows(height: int) -> NDArray[np.int64]:
    return (2 * np.arange(SAMPLED_ROWS) + 1) * height // (2 * SAMPLED_ROWS)


def limit_gain(step_px: float) -> np.float32:
    """Return the factor by which resampling lowers the noise between neighbouring pixels."""
    return np.float32(max(step_px, 1 / step_px))


def max_hot_pixels(shape_yx: tuple[int, ...]) -> int:
    """Cap the count of hot pixels. More means the noise was measured on padding or a grid bar."""
    return int(_MOST_HOT_SHARE * math.prod(shape_yx))


def shrink_on_host(
    image: Any, step_px: float, without_hot_pixels: bool = False
) -> NDArray[np.float32]:
    """Do `Backend.shrink` in compiled code."""
    blocks = functools.partial(row_blocks, on_host(image))
    shrunk = shrink_blocks(blocks(), *(area_taps(side, step_px) for side in image.shape))
    return cleared(shrunk, blocks, image.shape, step_px) if without_hot_pixels else shrunk


def cleared(
    shrunk: NDArray[np.float32],
    blocks: Callable[[], Iterable[NDArray[Any]]],
    shape_yx: tuple[int, ...],
    step_px: float,
) -> NDArray[np.float32]:
    """Return `shrunk`. If it shows hot pixels, replace them in the original and bin again."""
    if not (limit := np.float32(_limit_if_exceeded(shrunk))):
        return shrunk
    n_replaced = 0

    def cleaned(rows: NDArray[Any]) -> NDArray[np.float32]:
        nonlocal n_replaced
        pixels = np.array(rows, np.float32, order="C")
        n_replaced += _replace_spikes(pixels, limit * limit_gain(step_px))
        return pixels

    again = shrink_blocks(map(cleaned, blocks()), *(area_taps(n, step_px) for n in shape_yx))
    return again if n_replaced <= max_hot_pixels(shape_yx) else shrunk


@compiled
def _limit_if_exceeded(image: NDArray[np.float32]) -> float:
    """Return how far a pixel may lie from its row's running median; 0 if none lies further.

    It is also 0 if any pixel is not finite, since that must be reported and not repaired.
    """
    height, width = image.shape
    steps = np.empty(SAMPLED_ROWS * (width - 1), np.float32)
    for i in range(SAMPLED_ROWS):
        row = image[(2 * i + 1) * height // (2 * SAMPLED_ROWS)]
        for x in range(width - 1):
            steps[i * (width - 1) + x] = row[x + 1] - row[x]
    limit, medians = SPIKE_STEPS * median_magnitude(steps), np.empty(width, np.float32)
    n_spikes = n_not_finite = np.int32(0)
    for y in range(height):
        row = image[y]
        _running_median(row, medians)
        for x in range(width):
            n_spikes = np.int32(n_spikes + (abs(row[x] - medians[x]) > limit))
            n_not_finite = np.int32(n_not_finite + (row[x] - row[x] != 0))
    return limit if n_spikes and not n_not_finite else 0


@compiled
def _replace_spikes(pixels: NDArray[np.float32], limit: np.float32) -> int:
    medians, count = np.empty(pixels.shape[1], np.float32), 0
    for y in range(len(pixels)):
        row = pixels[y]
        _running_median(row, medians)
        for x in range(len(row)):
            is_hot = abs(row[x] - medians[x]) > limit
            row[x], count = medians[x] if is_hot else row[x], count + is_hot
    return count


@helper
def _running_median(row: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    if len(row) < 5:
        for x in range(len(row)):
            out[x] = row[x]
        return
    for x in range(len(row) - 4):
        out[x + 2] = median_of_five(row[x], row[x + 1], row[x + 2], row[x + 3], row[x + 4])
    out[0] = out[1] = out[2]
    out[-1] = out[-2] = out[-3]
