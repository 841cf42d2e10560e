"""Counts strong template matches per block of windows. Reference: `reference.scanning`."""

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
    """Write the response of (n, 6) boxes, relative to neutral grey, for windows a stride apart."""
    (height, width), stride = image.shape, MATCH_STRIDE_PX
    # A ring buffer of integral-image rows, whose values may wrap. Columns are grouped by x modulo
    # the stride, so that neighbouring windows read neighbouring entries.
    n_ring, n_per_phase = window_px + 1, width // stride + 1
    table = np.zeros(n_ring * stride * n_per_phase + simd.LANES, np.int32)
    down, line = (
        np.zeros(n_per_phase * stride, np.int32),
        np.zeros(n_per_phase + simd.LANES, np.int32),
    )
    for y in range(1, height + 1):
        pixels, by_phase, total = (
            image[y - 1],
            table[y % n_ring * stride * n_per_phase :],
            np.int32(0),
        )
        for x in range(width):
            down[x] += np.int32(pixels[x]) - np.int32(NEUTRAL_GREY)
        for x in range(n_per_phase):
            for phase in range(stride):
                by_phase[numba.uint64(phase * n_per_phase + x)] = total
                total = np.int32(total + down[numba.uint64(x * stride + phase)])
        if y < window_px or (y - window_px) % stride:
            continue
        for i in range(len(boxes)):
            left, top = boxes[i, LEFT], y - window_px + boxes[i, TOP]
            right, bottom = left + boxes[i, WIDTH], top + boxes[i, HEIGHT]
            above, below = (
                top % n_ring * stride * n_per_phase,
                bottom % n_ring * stride * n_per_phase,
            )
            near, far = (
                left % stride * n_per_phase + left // stride,
                right % stride * n_per_phase + right // stride,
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
            strong = n_nonzero = 0
            for y in range(row * MATCH_BLOCK, (row + 1) * MATCH_BLOCK):
                for x in range(MATCH_BLOCK):
                    value = response[numba.uint64(y), numba.uint64(column * MATCH_BLOCK + x)]
                    strong += int(value > limit) - int(value < -limit)
                    n_nonzero += value != 0
            out[row, column] = strong if 2 * n_nonzero > MATCH_BLOCK**2 else MOSTLY_MASKED
