"""Finds hot and dead pixels in a shrunken image, and replaces them in the stored one.

Averaging spreads one such pixel over its neighbours, and only the stored pixels can undo that.
Most micrographs have none, so only those that show some are read a second time.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.compiling import compiled, helper
from gpupick.imaging.median import median_of_five, middle_size

_SPIKE_STEPS = 16.0  # usual steps between neighbours; in white noise each is about one deviation
_SAMPLED_ROWS = 8


@compiled
def spike_and_limit(image: NDArray[np.float32]) -> tuple[float, float]:
    """Return the farthest that a pixel lies from its row's running median, and how far it may.

    The first is infinite if any pixel is not finite.
    """
    height, width = image.shape
    spikes, zeros = np.zeros(width, np.float32), np.zeros(width, np.float32)
    medians = np.empty(width, np.float32)
    for y in range(height):
        row = image[y]
        _running_median(row, medians)
        for x in range(width):
            spikes[x] = max(spikes[x], abs(row[x] - medians[x]))
            zeros[x] += row[x] * np.float32(0)  # NaN, unless the pixel is finite
    steps, spike = np.empty((_SAMPLED_ROWS, width - 1), np.float32), 0.0
    for i in range(_SAMPLED_ROWS):
        row = image[(2 * i + 1) * height // (2 * _SAMPLED_ROWS)]
        for x in range(width - 1):
            steps[i, x] = row[x + 1] - row[x]
    for x in range(width):
        spike = max(spike, spikes[x]) if zeros[x] == 0 else math.inf
    return spike, _SPIKE_STEPS * middle_size(steps)


def without_spikes(block: NDArray[Any], limit: float) -> NDArray[np.float32]:
    """Return the pixels, with the row's running median for each that lies too far from it."""
    pixels = np.array(block, np.float32, order="C")
    _replace_spikes(pixels, np.float32(limit))
    return pixels


@compiled
def _replace_spikes(pixels: NDArray[np.float32], limit: np.float32) -> None:
    medians = np.empty(pixels.shape[1], np.float32)
    for y in range(len(pixels)):
        row = pixels[y]
        _running_median(row, medians)
        for x in range(len(row)):
            row[x] = medians[x] if abs(row[x] - medians[x]) > limit else row[x]


@helper
def _running_median(row: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """Take the median of five neighbours. The ends share the nearest whole window."""
    if len(row) < 5:
        for x in range(len(row)):
            out[x] = row[x]
        return
    for x in range(len(row) - 4):
        out[x + 2] = median_of_five(row[x], row[x + 1], row[x + 2], row[x + 3], row[x + 4])
    out[0] = out[1] = out[2]
    out[-1] = out[-2] = out[-3]
