"""The template's strong matches in blocks of windows. Reference: `reference.scanning`."""

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.backends.cpu import simd
from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.median import median_of_positive
from gpupick.backends.protocol import (
    HEIGHT,
    LEFT,
    MATCH_BLOCK,
    MATCH_STRIDE_PX,
    MOSTLY_MASKED,
    STRONG_MEDIANS,
    TOP,
    WEIGHT,
    WIDTH,
)
from gpupick.compiling import compiled


@compiled
def fill_responses(
    image: NDArray[np.uint8], boxes: NDArray[np.int32], window_px: int, out: NDArray[np.int32]
) -> None:
    """Add the (n, 6) boxes' sum about neutral grey to `out`, for windows a stride apart."""
    (height, width), stride = image.shape, MATCH_STRIDE_PX
    # A ring of rows of the integral image, which may wrap. Its columns are dealt out by their
    # remainder of the stride, so that neighbouring windows read neighbouring entries.
    n_ring, n_dealt = window_px + 1, width // stride + 1
    table = np.zeros(n_ring * stride * n_dealt + simd.LANES, np.int32)
    down, line = np.zeros(n_dealt * stride, np.int32), np.zeros(n_dealt + simd.LANES, np.int32)
    for y in range(1, height + 1):
        pixels, dealt, total = image[y - 1], table[y % n_ring * stride * n_dealt :], np.int32(0)
        for x in range(width):
            down[x] += np.int32(pixels[x]) - np.int32(NEUTRAL_GREY)
        for x in range(n_dealt):
            for phase in range(stride):
                dealt[numba.uint64(phase * n_dealt + x)] = total
                total = np.int32(total + down[numba.uint64(x * stride + phase)])
        if y < window_px or (y - window_px) % stride:
            continue
        for i in range(len(boxes)):
            left, top = boxes[i, LEFT], y - window_px + boxes[i, TOP]
            right, bottom = left + boxes[i, WIDTH], top + boxes[i, HEIGHT]
            above, below = top % n_ring * stride * n_dealt, bottom % n_ring * stride * n_dealt
            near, far = (
                left % stride * n_dealt + left // stride,
                right % stride * n_dealt + right // stride,
            )
            weight = simd.splat(boxes[i, WEIGHT])
            for x in range(0, out.shape[1], simd.LANES):
                lower = simd.sub(
                    simd.load(table, below + far + x), simd.load(table, below + near + x)
                )
                upper = simd.sub(
                    simd.load(table, above + far + x), simd.load(table, above + near + x)
                )
                simd.store(
                    line, x, simd.add(simd.load(line, x), simd.mul(simd.sub(lower, upper), weight))
                )
        row = out[(y - window_px) // stride]
        for x in range(len(row)):
            row[x], line[x] = line[x], 0


@compiled
def count_excess(response: NDArray[np.int32], out: NDArray[np.int16]) -> None:
    flat, sizes = response.ravel(), np.empty(response.size, np.int32)
    for i in range(len(flat)):
        sizes[i] = abs(flat[i])
    limit = STRONG_MEDIANS * median_of_positive(sizes)
    for row in range(len(out)):
        for column in range(out.shape[1]):
            strong = live = 0
            for y in range(row * MATCH_BLOCK, (row + 1) * MATCH_BLOCK):
                for x in range(MATCH_BLOCK):
                    value = response[numba.uint64(y), numba.uint64(column * MATCH_BLOCK + x)]
                    strong += int(value > limit) - int(value < -limit)
                    live += value != 0
            out[row, column] = strong if 2 * live > MATCH_BLOCK**2 else MOSTLY_MASKED
