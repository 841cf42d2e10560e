"""Resampling by area, in one pass over blocks of rows, so a file is never held whole."""

import functools
import io
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from gpupick.compiling import compiled, helper
from gpupick.formats.images.image_file import ImageFile

PIXEL_DTYPES = tuple(map(np.dtype, ("f4", "f2", "i1", "u1", "i2", "u2")))
_ARRAY_BLOCK_ROWS = 256  # bounds the copy that another dtype or layout needs
_FILE_BLOCK_BYTES = 1 << 18  # stays in the core's own cache until it is binned
_ROWS_AT_ONCE = 4  # independent sums keep the adder busy along a row

_pread = numba.types.ExternalFunction(
    "pread", numba.intp(numba.intc, numba.uintp, numba.uintp, numba.int64)
)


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
    sums = _empty_sums(rows, columns)
    top = finished = 0
    for block in blocks:
        finished = _add_block(*_for_numba(block), top, finished, rows, columns, sums, out)
        top += len(block)
    return out


def shrink_stored(image: NDArray[Any] | ImageFile, step_px: float) -> NDArray[np.float32]:
    """Resample a file or a host array. A raw file is binned in one call that releases the GIL."""
    if not isinstance(image, ImageFile):
        return shrink_array(image, *(area_taps(side, step_px) for side in image.shape))
    rows, columns = (area_taps(side, step_px) for side in image.shape_yx)
    if image.raw_start is not None:
        out = np.empty((len(rows.first), len(columns.first)), np.float32)
        layout = image.raw_start, image.shape_yx, *_for_numba(np.empty(0, image.dtype))
        with suppress(OSError), io.FileIO(image.path) as file:
            if _add_file(file.fileno(), *layout, rows, columns, out):
                return out
    # If that failed, the file's own reader names the cause.
    return shrink_blocks(image.row_blocks(), rows, columns)


def shrink_array(image: NDArray[Any], rows: Taps, columns: Taps) -> NDArray[np.float32]:
    """Resample a host image of any real dtype, byte order and strides."""
    return shrink_blocks(row_blocks(image), rows, columns)


def row_blocks(image: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield an array's rows in blocks that `shrink_blocks` takes."""
    dtype = image.dtype if image.dtype in PIXEL_DTYPES else np.float32
    for top in range(0, len(image), _ARRAY_BLOCK_ROWS):
        yield np.ascontiguousarray(image[top : top + _ARRAY_BLOCK_ROWS], dtype)


def on_host(array: Any) -> NDArray[Any]:
    """Return a NumPy or CuPy array as the former."""
    return array if isinstance(array, np.ndarray) else array.get()


def _for_numba(pixels: NDArray[Any]) -> tuple[NDArray[Any], bool | None]:
    """Pass float16 as int16 bits, since Numba lacks it. A flag of None is compiled away."""
    return (pixels.view(np.int16), True) if pixels.dtype.char == "e" else (pixels, None)


@intrinsic
def _as_float(_typing: Any, pixel: Any, is_half: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        if is_half == numba.none:
            return context.cast(builder, arguments[0], pixel, numba.float32)
        if "+f16c" not in context.codegen().magic_tuple()[2]:
            return _software_half_to_float(builder, arguments[0])
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return numba.float32(pixel, is_half), build


def _software_half_to_float(builder: Any, half: Any) -> Any:
    """Move a float16's fields to their places in a float32, and correct the exponent's bias.

    Where the processor has no instruction for this, LLVM would call a function that Numba lacks.
    """
    word, single, exponent = ir.IntType(32), ir.FloatType(), half.type(0x7C00)
    bits = builder.and_(builder.shl(builder.sext(half, word), word(13)), word(0x8FFFE000))
    is_finite = builder.icmp_unsigned("!=", builder.and_(half, exponent), exponent)
    bits = builder.select(is_finite, bits, builder.or_(bits, word(0x7F800000)))
    return builder.fmul(builder.bitcast(bits, single), single(2.0**112))


@compiled
def _empty_sums(
    rows: Taps,
    columns: Taps,
) -> NDArray[np.float32]:
    """Return a ring buffer for the output rows in progress, wide enough for every tap."""
    most_open = begun = 0
    for y in range(len(rows.first)):
        while begun < len(rows.first) and rows.first[begun] < rows.first[y] + rows.length[y]:
            begun += 1
        most_open = max(most_open, begun - y)
    width = numba.int64(columns.first[-1]) + columns.weights.shape[1]
    return np.zeros((_ROWS_AT_ONCE + most_open, width), np.float32)


@compiled
def _add_file(
    descriptor: int,
    start: int,
    shape_yx: tuple[int, int],
    like: NDArray[Any],
    is_half: bool | None,
    rows: Taps,
    columns: Taps,
    out: NDArray[np.float32],
) -> bool:
    height, width = shape_yx
    n_rows = max(1, _FILE_BLOCK_BYTES // (width * like.itemsize))
    buffer, sums, finished = np.empty((n_rows, width), like.dtype), _empty_sums(rows, columns), 0
    for top in range(0, height, n_rows):
        block, filled = buffer[: height - top], 0
        while filled < block.nbytes:  # network file systems return short reads
            address = block.ctypes.data + numba.uintp(filled)
            count = _pread(descriptor, address, block.nbytes - filled, start + filled)
            if count <= 0:
                return False
            filled += count
        start += filled
        finished = _add_block(block, is_half, top, finished, rows, columns, sums, out)
    return True


@compiled
def _add_block(
    block: NDArray[Any],
    is_half: bool | None,
    top: int,
    finished: int,
    rows: Taps,
    columns: Taps,
    sums: NDArray[np.float32],
    out: NDArray[np.float32],
) -> int:
    """Add a block to the output rows that it touches; return how many of those are complete."""
    bottom, width = top + len(block), numba.int64(columns.first[-1] + columns.length[-1])
    for y in range(finished, len(out)):
        first, stop = numba.int64(rows.first[y]), numba.int64(rows.first[y] + rows.length[y])
        if first >= bottom:
            break
        total = sums[y % len(sums)]
        if first >= top:
            total[:] = 0
        start, end = max(first, top), min(stop, bottom)
        weights = rows.weights[y, start - first : end - first]
        _add_rows(block[start - top : end - top], is_half, weights, total[:width])
        if stop <= bottom:
            finished = y + 1
            if finished % _ROWS_AT_ONCE == 0 or finished == len(out):
                _sum_along_rows(sums, y, columns.first, columns.weights, out)
    return finished


@helper
def _add_rows(
    rows: NDArray[Any],
    is_half: bool | None,
    weights: NDArray[np.float32],
    total: NDArray[np.float32],
) -> None:
    """Add the rows in turn. Taking four in one pass spares most loads and stores of the total."""
    n_grouped = len(rows) // 4 * 4
    for y in range(0, n_grouped, 4):
        a, b, c, d = weights[y], weights[y + 1], weights[y + 2], weights[y + 3]
        row0, row1, row2, row3 = rows[y], rows[y + 1], rows[y + 2], rows[y + 3]
        for x in range(len(total)):
            total[x] = (
                total[x]
                + a * _as_float(row0[x], is_half)
                + b * _as_float(row1[x], is_half)
                + c * _as_float(row2[x], is_half)
                + d * _as_float(row3[x], is_half)
            )
    for y in range(n_grouped, len(rows)):
        weight, row = weights[y], rows[y]
        for x in range(len(total)):
            total[x] += weight * _as_float(row[x], is_half)


@helper
def _sum_along_rows(
    sums: NDArray[np.float32],
    last: int,
    first: NDArray[np.uint32],
    weights: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """Resample four rows along x. Taps are zero-padded to one length, so branches predict well."""
    y0, y1, y2, y3 = max(last - 3, 0), max(last - 2, 0), max(last - 1, 0), last
    n = len(sums)
    row0, row1, row2, row3 = sums[y0 % n], sums[y1 % n], sums[y2 % n], sums[y3 % n]
    for x in range(len(first)):
        a = b = c = d = np.float32(0)
        start = numba.uint64(first[x])
        for k in range(weights.shape[1]):
            source, weight = start + numba.uint64(k), weights[x, k]
            a += weight * row0[source]
            b += weight * row1[source]
            c += weight * row2[source]
            d += weight * row3[source]
        out[y0, x], out[y1, x], out[y2, x], out[y3, x] = a, b, c, d
