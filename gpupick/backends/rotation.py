"""Rotates images on the host, for training windows and for the cpu backend's tables.

Reference: `reference.scanning.rotated`.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import FRACTION_BITS, NEUTRAL_GREY, ONE_PIXEL
from gpupick.compiling import compiled


@compiled
def rotate_and_integrate(
    image: NDArray[np.uint8], placement: NDArray[np.int32], table: NDArray[np.uint32]
) -> None:
    row = np.empty(table.shape[1] - 1, np.uint8)
    table[0] = 0
    for v in range(len(table) - 1):
        _sample_row(image, placement, v, row)
        above, below = table[v, 1:], table[v + 1, 1:]
        table[v + 1, 0] = total = 0
        for u in range(len(row)):
            total += row[u]
            below[u] = above[u] + total


@compiled
def cut_windows(
    channels: NDArray[np.uint8], placements: NDArray[np.int32], side_px: int
) -> NDArray[np.uint8]:
    """Return (n, channels, side, side) rotated windows, sampled exactly as a scan's frames are."""
    windows = np.empty((len(placements), len(channels), side_px, side_px), np.uint8)
    for i in range(len(placements)):
        for channel in range(len(channels)):
            image, placement, window = channels[channel], placements[i], windows[i, channel]
            for v in range(side_px):
                _sample_row(image, placement, v, window[v])
    return windows


@numba.njit(inline="always")
def _sample_row(
    image: NDArray[np.uint8], placement: NDArray[np.int32], v: int, row: NDArray[np.uint8]
) -> None:
    height, width = image.shape
    cos, sin = np.int64(placement[2]), np.int64(placement[3])
    x, y = placement[0] - v * sin, placement[1] + v * cos
    if cos == ONE_PIXEL and sin == 0 and (x | y) % ONE_PIXEL == 0:
        left, top = x >> FRACTION_BITS, y >> FRACTION_BITS
        row[:] = NEUTRAL_GREY
        if 0 <= top < height:
            for u in range(max(0, -left), min(len(row), width - left)):
                row[np.uint64(u)] = image[np.uint64(top), np.uint64(left + u)]
        return
    one = np.uint64(1)
    for u in range(len(row)):
        left, top = x >> FRACTION_BITS, y >> FRACTION_BITS
        column, line = np.uint64(left), np.uint64(top)
        if column < np.uint64(width - 1) and line < np.uint64(height - 1):
            a, b = np.int64(image[line, column]), np.int64(image[line, column + one])
            c, d = np.int64(image[line + one, column]), np.int64(image[line + one, column + one])
            row[u] = _blend(a, b, c, d, x, y)
        elif -1 <= left < width and -1 <= top < height:
            a, b = _pixel(image, top, left), _pixel(image, top, left + 1)
            c, d = _pixel(image, top + 1, left), _pixel(image, top + 1, left + 1)
            row[u] = _blend(a, b, c, d, x, y)
        else:
            row[u] = NEUTRAL_GREY
        x += cos
        y += sin


@numba.njit(inline="always")
def _pixel(image: NDArray[np.uint8], y: int, x: int) -> np.int64:
    inside = 0 <= y < image.shape[0] and 0 <= x < image.shape[1]
    return np.int64(image[y, x]) if inside else np.int64(NEUTRAL_GREY)


@numba.njit(inline="always")
def _blend(a: np.int64, b: np.int64, c: np.int64, d: np.int64, x: int, y: int) -> np.int64:
    right, down = (x >> 8) & 255, (y >> 8) & 255
    upper, lower = (a << 8) + (b - a) * right, (c << 8) + (d - c) * right
    return ((upper << 8) + (lower - upper) * down + (1 << 15)) >> 16
