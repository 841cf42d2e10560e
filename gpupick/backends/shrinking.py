"""Resampling by area, in one pass over blocks of rows, so a file is never held whole."""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

PIXEL_DTYPES = tuple(map(np.dtype, ("f4", "f2", "i1", "u1", "i2", "u2")))
_ARRAY_BLOCK_ROWS = 256  # bounds the copy that another dtype or layout needs
_ROWS_AT_ONCE = 4  # independent sums keep the adder busy along a row


class Taps(NamedTuple):
    """Output i is the sum of `weights[i, k] * input[first[i] + k]` for k below `length[i]`."""

    first: NDArray[np.uint32]
    length: NDArray[np.uint32]
    weights: NDArray[np.float32]


@functools.lru_cache(maxsize=64)
def area_taps(n_inputs: int, step_px: float) -> Taps:
    """Return taps whose output i averages the input about (i + 0.5) * step_px - 0.5."""
    half_width = max(step_px, 1) / 2
    centres = (np.arange(max(1, math.ceil(n_inputs / step_px - 1e-6))) + 0.5) * step_px
    starts = np.clip(centres - half_width, 0, n_inputs - 0.5)
    stops = np.minimum(centres + half_width, n_inputs)
    first = np.floor(starts)
    length = np.ceil(stops) - first
    edges = first[:, None] + np.arange(length.max() + 1)
    overlap = np.diff(np.clip(edges, starts[:, None], stops[:, None]))
    weights = overlap / (stops - starts)[:, None]
    return Taps(first.astype(np.uint32), length.astype(np.uint32), weights.astype(np.float32))


def shrink_blocks(blocks: Iterable[NDArray[Any]], rows: Taps, columns: Taps) -> NDArray[np.float32]:
    """Resample an image that arrives as consecutive C-contiguous blocks of rows."""
    out = np.empty((len(rows.first), len(columns.first)), np.float32)
    begun = np.searchsorted(rows.first, rows.first + rows.length)
    most_open = int((begun - np.arange(len(begun))).max())
    sums = np.zeros((_ROWS_AT_ONCE + most_open, columns.first[-1] + columns.length[-1]), np.float32)
    top = finished = 0
    for block in blocks:
        # Numba refuses float16, so those pixels travel as their bits.
        is_half = block.dtype == np.float16
        pixels = block.view(np.int16) if is_half else block
        finished = _add_block(pixels, is_half, top, finished, *rows, *columns, sums, out)
        top += len(block)
    return out


def shrink_array(image: NDArray[Any], rows: Taps, columns: Taps) -> NDArray[np.float32]:
    """Resample a host image of any real dtype, byte order and strides."""
    dtype = image.dtype if image.dtype in PIXEL_DTYPES else np.float32
    tops = range(0, len(image), _ARRAY_BLOCK_ROWS)
    blocks = (np.ascontiguousarray(image[top : top + _ARRAY_BLOCK_ROWS], dtype) for top in tops)
    return shrink_blocks(blocks, rows, columns)


@intrinsic
def _half_to_float(_context: Any, bits: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return numba.float32(numba.int16), build


@numba.njit(nogil=True, cache=True)
def _add_block(
    block: NDArray[Any],
    is_half: bool,
    top: int,
    finished: int,
    row_first: NDArray[np.uint32],
    row_length: NDArray[np.uint32],
    row_weights: NDArray[np.float32],
    column_first: NDArray[np.uint32],
    column_length: NDArray[np.uint32],
    column_weights: NDArray[np.float32],
    sums: NDArray[np.float32],
    out: NDArray[np.float32],
) -> int:
    """Add a block to the output rows that it touches; return how many of those are complete."""
    bottom = top + len(block)
    for y in range(finished, len(out)):
        first, stop = numba.int64(row_first[y]), numba.int64(row_first[y] + row_length[y])
        if first >= bottom:
            break
        total = sums[y % len(sums)]
        for source in range(max(first, top), min(stop, bottom)):
            row, weight = block[source - top], row_weights[y, source - first]
            if source == first:
                total[:] = 0
            if is_half:
                for x in range(len(total)):
                    total[x] += weight * _half_to_float(np.int16(row[x]))
            else:
                for x in range(len(total)):
                    total[x] += weight * np.float32(row[x])
        if stop <= bottom:
            finished = y + 1
            if finished % _ROWS_AT_ONCE == 0 or finished == len(out):
                _sum_along_rows(sums, y, column_first, column_length, column_weights, out)
    return finished


@numba.njit(nogil=True, cache=True)
def _sum_along_rows(
    sums: NDArray[np.float32],
    last: int,
    first: NDArray[np.uint32],
    length: NDArray[np.uint32],
    weights: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    y0, y1, y2, y3 = max(last - 3, 0), max(last - 2, 0), max(last - 1, 0), last
    n = len(sums)
    row0, row1, row2, row3 = sums[y0 % n], sums[y1 % n], sums[y2 % n], sums[y3 % n]
    for x in range(len(first)):
        a = b = c = d = np.float32(0)
        for k in range(length[x]):
            source, weight = np.uint32(first[x] + k), weights[x, k]
            a += weight * row0[source]
            b += weight * row1[source]
            c += weight * row2[source]
            d += weight * row3[source]
        out[y0, x], out[y1, x], out[y2, x], out[y3, x] = a, b, c, d
