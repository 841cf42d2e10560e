"""The cascade, eight windows to a vector. References: `reference.scan` and `candidates`.

A scan's vector holds neighbours in a row. Candidates lie apart, so their tables are first copied
side by side. No loop here would be auto-vectorised, so the vectors are spelled out in portable
LLVM. They stay in this file because Numba's cache misses changes in another.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, models, register_model
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

from gpupick.backends.frames import FRACTION_BITS, ONE_PIXEL, Frames
from gpupick.backends.protocol import (
    CANDIDATE_COLUMNS,
    CENTRE_X,
    CENTRE_Y,
    ORIENTATION_BITS,
    SCORE,
    SCORE_LIMIT,
    SCORE_ONE,
    SUBPIXEL_BITS,
    WINDOW,
    Cascade,
    packed_stages,
    packed_template,
    packed_tests,
)

LANES = 8
_REJECTED = -2 * SCORE_LIMIT
_TEST_WORDS = 16
_HALF = ONE_PIXEL // 2
_SORTED_STEPS = 32
_STRIP_ROWS = 64  # a strip's part of the table then stays in the second-level cache


@functools.lru_cache(maxsize=8)
def program_for(cascade: Cascade, frames: Frames) -> tuple[Any, ...]:
    """Return the arguments of `scan_rows` that depend on neither the image nor the band."""
    rows, columns = frames.table_shape
    tests = packed_tests(cascade, frames.orientations.quarters, columns, rows * columns)
    template = packed_template(cascade, frames.orientations.quarters, columns, rows * columns)
    leaves = cascade.trees.leaves
    whole_vectors = np.pad(leaves, ((0, 0), (0, -leaves.shape[1] % LANES)))
    return (
        frames.placement,
        frames.window_px,
        frames.stride,
        template,
        tests,
        whole_vectors,
        packed_stages(cascade),
    )


@functools.lru_cache(maxsize=8)
def gathered_tests(cascade: Cascade, quarters: int) -> NDArray[np.int32]:
    """Return the packed tests for windows whose tables lie side by side, one in each lane."""
    side = cascade.window_px + 1
    tests = packed_tests(cascade, quarters, side, side * side)
    tests[..., 1:, :3] *= LANES
    return tests


class _Vector(numba.types.Type):
    """Eight int32 lanes, with wrapping arithmetic."""

    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR, _INT32 = _Vector(), ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(_INT32, LANES)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


def _emits(build: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _context, builder, _signature, arguments: build(builder, *arguments)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


@intrinsic
def _word(_typing: Any, array: Any, index: Any) -> Any:
    """The array's entry at a flat index."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = builder.load(_address(context, builder, signature, arguments))
        return builder.sext(word, ir.IntType(64))

    return numba.int64(array, numba.int64), build


@intrinsic
def _load(_typing: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _LLVM_VECTOR.as_pointer()), align=4)

    return _VECTOR(array, numba.int64), build


@intrinsic
def _store(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _LLVM_VECTOR.as_pointer()), align=4)

    return numba.void(array, numba.int64, _VECTOR), build


@intrinsic
def _splat(_typing: Any, value: Any) -> Any:
    def build(builder: Any, value: Any) -> Any:
        first = builder.insert_element(_LLVM_VECTOR(None), value, _INT32(0))
        return builder.shuffle_vector(first, first, _LLVM_VECTOR(None))

    return _VECTOR(numba.int32), _emits(build)


@intrinsic
def _add(_typing: Any, a: Any, b: Any) -> Any:
    return _VECTOR(a, b), _emits(ir.IRBuilder.add)


@intrinsic
def _sub(_typing: Any, a: Any, b: Any) -> Any:
    return _VECTOR(a, b), _emits(ir.IRBuilder.sub)


@intrinsic
def _mul(_typing: Any, a: Any, b: Any) -> Any:
    return _VECTOR(a, b), _emits(ir.IRBuilder.mul)


@intrinsic
def _append_bit(_typing: Any, bits: Any, value: Any, span: Any) -> Any:
    """2 * bits + (0 <= value <= span)."""

    def build(builder: Any, bits: Any, value: Any, span: Any) -> Any:
        passes = builder.sext(builder.icmp_unsigned("<=", value, span), _LLVM_VECTOR)
        return builder.sub(builder.add(bits, bits), passes)

    return _VECTOR(bits, value, span), _emits(build)


@intrinsic
def _where_at_least(_typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    def build(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.icmp_signed(">=", a, b), yes, no)

    return _VECTOR(a, b, yes, no), _emits(build)


@intrinsic
def _permute(_typing: Any, values: Any, index: Any) -> Any:
    """values[index % 8]."""

    def build(builder: Any, values: Any, index: Any) -> Any:
        index, out = builder.and_(index, _LLVM_VECTOR([LANES - 1] * LANES)), _LLVM_VECTOR(None)
        for lane in map(_INT32, range(LANES)):
            value = builder.extract_element(values, builder.extract_element(index, lane))
            out = builder.insert_element(out, value, lane)
        return out

    return _VECTOR(values, index), _emits(build)


@intrinsic
def _max(_typing: Any, a: Any, b: Any) -> Any:
    def build(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.icmp_signed(">", a, b), a, b)

    return _VECTOR(a, b), _emits(build)


@intrinsic
def _lanes_above(_typing: Any, a: Any, b: Any) -> Any:
    """A bit for each lane in which a > b."""

    def build(builder: Any, a: Any, b: Any) -> Any:
        above = builder.icmp_signed(">", a, b)
        return builder.zext(builder.bitcast(above, ir.IntType(LANES)), ir.IntType(64))

    return numba.int64(a, b), _emits(build)


@intrinsic
def _transpose(_typing: Any, source: Any, offset: Any, starts: Any, out: Any, index: Any) -> Any:
    """out[index + 8 * i + lane] = source[offset + starts[lane] + i], for i and lane below 8."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def vector_at(array: int, index: Any) -> Any:
            data = context.make_array(signature.args[array])(context, builder, arguments[array])
            return builder.bitcast(builder.gep(data.data, [index]), _LLVM_VECTOR.as_pointer())

        firsts = [builder.extract_value(arguments[2], lane) for lane in range(LANES)]
        rows = [builder.load(vector_at(0, builder.add(arguments[1], f)), align=4) for f in firsts]
        # Each round swaps one bit of the row's number with the same bit of the lane's.
        for bit in (4, 2, 1):
            low = _LLVM_VECTOR([i + (LANES - bit) * bool(i & bit) for i in range(LANES)])
            high = _LLVM_VECTOR([i + (LANES if i & bit else bit) for i in range(LANES)])
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], high if i & bit else low)
                for i in range(LANES)
            ]
        for i, row in enumerate(rows):
            at = builder.add(arguments[4], ir.IntType(64)(i * LANES))
            builder.store(row, vector_at(3, at), align=4)

    return numba.void(source, numba.int64, starts, out, numba.int64), build


@numba.njit(inline="always")
def _living_lanes(scores: Any) -> int:
    return _lanes_above(scores, _splat(_REJECTED))


@numba.njit(inline="always")
def _weighted_box(tables: NDArray[np.uint32], at: int, tests: NDArray[np.int32], box: int) -> Any:
    top = at + _word(tests, box)
    width, bottom = _word(tests, box + 1), top + _word(tests, box + 2)
    lower = _sub(_load(tables, bottom + width), _load(tables, bottom))
    upper = _sub(_load(tables, top + width), _load(tables, top))
    return _mul(_sub(lower, upper), _splat(_word(tests, box + 3)))


@numba.njit(nogil=True, cache=True)
def _start_row(
    tables: NDArray[np.uint32],
    row_start: int,
    template: NDArray[np.int32],
    ceiling: int,
    scores: NDArray[np.int32],
    start: int,
    stop: int,
) -> None:
    """Give a row's windows the template's scores, two vectors to each reading of a box."""
    for u in range(start, stop, 2 * LANES):
        left = right = _splat(template[0, 0])
        for box in range(4, template.size, 4):
            left = _add(left, _weighted_box(tables, row_start + u, template, box))
            right = _add(right, _weighted_box(tables, row_start + u + LANES, template, box))
        most = _splat(ceiling)
        _store(scores, u, _where_at_least(left, most, most, left))
        _store(scores, u + LANES, _where_at_least(right, most, most, right))
    _store(scores, stop, _splat(_REJECTED))
    _store(scores, stop + LANES, _splat(_REJECTED))


@numba.njit(inline="always")
def _after_stage(
    tables: NDArray[np.uint32],
    at: int,
    tests: NDArray[np.int32],
    leaves: NDArray[np.int32],
    stages: NDArray[np.int32],
    stage: int,
    before: Any,
) -> Any:
    """Return a vector of scores after one stage's trees and its floor."""
    begin, end = stages[stage - 1, 0] if stage else 0, stages[stage, 0]
    depth, n_leaves = tests.shape[1], leaves.shape[1]
    total, test = _splat(0) if stages[stage, 2] else before, begin * depth * _TEST_WORDS
    for tree in range(begin, end):
        leaf = _splat(0)
        for _ in range(depth):
            value = _weighted_box(tables, at, tests, test + 4)
            if _word(tests, test + 11):
                value = _add(value, _weighted_box(tables, at, tests, test + 8))
            if _word(tests, test + 15):
                value = _add(value, _weighted_box(tables, at, tests, test + 12))
            value = _sub(value, _splat(_word(tests, test)))
            leaf = _append_bit(leaf, value, _splat(_word(tests, test + 1)))
            test += _TEST_WORDS
        vote = _permute(_load(leaves, tree * n_leaves), leaf)
        for first in range(LANES, n_leaves, LANES):
            # A fresh index each time: LLVM takes a hoisted one apart into scalars.
            leaf = _add(leaf, _splat(-min(n_leaves, LANES)))
            higher = _permute(_load(leaves, tree * n_leaves + first), leaf)
            vote = _where_at_least(leaf, _splat(0), higher, vote)
        total = _add(total, vote)
    total = _where_at_least(total, _splat(stages[stage, 1]), total, _splat(_REJECTED))
    return _where_at_least(_splat(_REJECTED), before, before, total)


@numba.njit(nogil=True, cache=True)
def _run_stage(
    tables: NDArray[np.uint32],
    row_start: int,
    tests: NDArray[np.int32],
    leaves: NDArray[np.int32],
    stages: NDArray[np.int32],
    stage: int,
    scores: NDArray[np.int32],
    vectors: NDArray[np.int64],
    n_vectors: int,
) -> int:
    """Add one stage's trees to a row's living scores.

    `vectors` lists where the vectors that hold survivors start. Returns how many are left in it.
    """
    done, n_left = 0, 0
    for i in range(n_vectors):
        u = max(vectors[i], done)
        alive = _living_lanes(_load(scores, u)) & ((1 << (vectors[i] + LANES - u)) - 1)
        if not alive:
            continue
        u += trailing_zeros(alive)  # start the vector on a survivor, to fill more of its lanes
        total = _after_stage(tables, row_start + u, tests, leaves, stages, stage, _load(scores, u))
        _store(scores, u, total)
        vectors[n_left], done = u, u + LANES
        n_left += _living_lanes(total) != 0
    return n_left


@numba.njit(inline="always")
def _steps_within(origin: int, step: int, low: int, high: int, start: int, stop: int) -> Any:
    """Narrow [start, stop) to the u for which origin + u * step lies in pixels [low, high)."""
    low, high = (low << FRACTION_BITS) - origin, (high << FRACTION_BITS) - origin
    if step == 0:
        return (start, stop) if low <= 0 < high else (0, 0)
    return max(start, -(-low // step)), min(stop, -(-high // step))


@numba.njit(inline="always")
def _first_centre(placement: NDArray[np.int32], window_px: int) -> tuple[int, int, int, int]:
    """Return the first window's centre, plus half a pixel so that shifts round it; cos and sin."""
    cos, sin = numba.int64(placement[2]), numba.int64(placement[3])
    x = placement[0] + ((window_px - 1) * (cos - sin) + ONE_PIXEL) // 2
    return x, placement[1] + ((window_px - 1) * (cos + sin) + ONE_PIXEL) // 2, cos, sin


@numba.njit(nogil=True, cache=True)
def scan_rows(
    tables: NDArray[np.uint32],
    placements: NDArray[np.int32],
    window_px: int,
    stride: int,
    template: NDArray[np.int32],
    tests: NDArray[np.int32],
    leaves: NDArray[np.int32],
    stages: NDArray[np.int32],
    top: int,
    bottom: int,
    hits: NDArray[np.uint32],
) -> None:
    """Scan, in every orientation, the windows centred on rows [top, bottom) of one image."""
    n_frames, _, table_rows, table_columns = tables.shape
    n_columns = table_columns - window_px
    scores = np.full(n_columns + 2 * LANES, _REJECTED, np.int32)
    vectors = np.empty(n_columns // LANES + 1, np.int64)
    for frame in range(n_frames):
        table = tables[frame]
        first_x, first_y, cos, sin = _first_centre(placements[frame], window_px)
        for v in range(0, table_rows - window_px, stride):
            x, y = first_x - v * sin, first_y + v * cos
            start, stop = _steps_within(x, cos, 0, hits.shape[1], 0, n_columns)
            start, stop = _steps_within(y, sin, top, bottom, start, stop)
            for turns in range(len(tests) if start < stop else 0):
                row_start, ceiling = v * table_columns, template[turns, 0, 1]
                _start_row(table, row_start, template[turns], ceiling, scores, start, stop)
                for skipped in range(1, stride):
                    scores[start + (skipped - start) % stride : stop : stride] = _REJECTED
                n_vectors = -(-(stop - start) // LANES)
                for i in range(n_vectors):
                    vectors[i] = start + i * LANES
                for stage in range(len(stages)):
                    n_vectors = _run_stage(
                        table, row_start, tests[turns], leaves, stages, stage,
                        scores, vectors, n_vectors,
                    )  # fmt: skip
                    if not n_vectors:
                        break
                for i in range(n_vectors):
                    for u in range(vectors[i], vectors[i] + LANES):
                        if scores[u] != _REJECTED:
                            hit = ((scores[u] + SCORE_LIMIT + 1) << ORIENTATION_BITS) - 1
                            pixel = (y + u * sin) >> FRACTION_BITS, (x + u * cos) >> FRACTION_BITS
                            hits[pixel] = max(hits[pixel], hit - (turns * n_frames + frame))


@numba.njit(nogil=True, cache=True)
def candidate_rows(
    table: NDArray[np.uint32],
    placement: NDArray[np.int32],
    window_px: int,
    stride: int,
    template: NDArray[np.int32],
    tests: NDArray[np.int32],
    leaves: NDArray[np.int32],
    stages: NDArray[np.int32],
    image_shape: tuple[int, int],
    image_and_orientation: tuple[int, int],
    top: int,
    bottom: int,
) -> NDArray[np.int32]:
    """Return the candidates that pass in rows [top, bottom) of one orientation's grid."""
    n_rows, n_columns = table.shape[1] - window_px, table.shape[2] - window_px
    top, bottom = max(top, 1), min(bottom, n_rows - 1)
    height = max(bottom - top, 0)  # no two maxima touch, so these are the most that there can be
    most = (height // 2 + 1) * (n_columns // 2) + (height // stride + 1) * (n_columns // stride)
    rows, n_found = np.empty((most, CANDIDATE_COLUMNS), np.int32), 0
    least = stages[0, 1] if stages[0, 0] == stages[0, 2] == 0 else -SCORE_LIMIT
    for first in range(top, bottom, _STRIP_ROWS):
        strip = rows[n_found:]
        count = _list_candidates(
            table, placement, window_px, stride, template, least, image_shape,
            first, min(first + _STRIP_ROWS, bottom), strip,
        )  # fmt: skip
        _score_gathered(table, window_px, tests, leaves, stages, strip[:count])
        for i in range(count):
            if strip[i, SCORE] != _REJECTED:
                rows[n_found, 0], rows[n_found, 1] = image_and_orientation
                for column in range(WINDOW, CANDIDATE_COLUMNS):
                    rows[n_found, column] = strip[i, column]
                n_found += 1
    return rows[:n_found]


@numba.njit(nogil=True, cache=True, error_model="numpy")
def _list_candidates(
    table: NDArray[np.uint32],
    placement: NDArray[np.int32],
    window_px: int,
    stride: int,
    template: NDArray[np.int32],
    least: int,
    image_shape: tuple[int, int],
    top: int,
    bottom: int,
    rows: NDArray[np.int32],
) -> int:
    """Write the candidates that reach `least` into `rows`, and return how many they are."""
    n_columns, count = table.shape[2] - window_px, 0
    first_x, first_y, cos, sin = _first_centre(placement, window_px)
    lines = np.zeros((3, n_columns + 2 * LANES), np.int32)
    on_lattice = np.zeros(n_columns + LANES, np.int32)
    on_lattice[::stride] = 1
    above, own, below = lines[0], lines[1], lines[2]
    for v in range(top - 2, bottom):
        above, own, below = own, below, above
        # A window's neighbours may be centred up to two pixels outside the image.
        x, y = first_x - (v + 1) * sin, first_y + (v + 1) * cos
        start, stop = _steps_within(x, cos, -2, image_shape[1] + 2, 0, n_columns)
        start, stop = _steps_within(y, sin, -2, image_shape[0] + 2, start, stop)
        if start < stop:
            _start_row(table, (v + 1) * table.shape[2], template, SCORE_LIMIT, below, start, stop)
        x, y = x + sin, y - cos
        start, stop = _steps_within(x, cos, 0, image_shape[1], 1, n_columns - 1)
        start, stop = _steps_within(y, sin, 0, image_shape[0], start, stop)
        is_lattice_row = v % stride == 0
        for first in range(start, stop if v >= top else start, LANES):
            earlier = _max(_max_of_three(above, first), _load(own, first - 1))
            later = _max(_max_of_three(below, first), _load(own, first + 1))
            middle, zero = _load(own, first), _splat(0)
            maxima = _lanes_above(middle, earlier) & ~_lanes_above(later, middle)
            lanes = maxima | (_lanes_above(_load(on_lattice, first), zero) if is_lattice_row else 0)
            lanes &= ~_lanes_above(_splat(least), middle) & ((1 << min(stop - first, LANES)) - 1)
            while lanes:
                u = first + trailing_zeros(lanes)
                along, down = u << SUBPIXEL_BITS, 0
                if maxima >> (u - first) & 1:
                    along += _vertex(own[u - 1], own[u], own[u + 1])
                    down = _vertex(above[u], own[u], below[u])
                rows[count, WINDOW] = v * n_columns + u
                rows[count, SCORE] = min(own[u], template[0, 1])
                rows[count, CENTRE_X] = x + ((along * cos - down * sin) >> SUBPIXEL_BITS) - _HALF
                rows[count, CENTRE_Y] = y + ((along * sin + down * cos) >> SUBPIXEL_BITS) - _HALF
                lanes, count = lanes & (lanes - 1), count + 1
    return count


@numba.njit(inline="always")
def _max_of_three(line: NDArray[np.int32], u: int) -> Any:
    return _max(_max(_load(line, u - 1), _load(line, u)), _load(line, u + 1))


@numba.njit(inline="always")
def _vertex(before: int, own: int, after: int) -> int:
    rise, bend = own - before, 2 * own - before - after
    return ((rise << SUBPIXEL_BITS) + bend // 2) // bend - (1 << SUBPIXEL_BITS - 1)


@numba.njit(nogil=True, cache=True)
def _score_gathered(
    table: NDArray[np.uint32],
    window_px: int,
    tests: NDArray[np.int32],
    leaves: NDArray[np.int32],
    stages: NDArray[np.int32],
    rows: NDArray[np.int32],
) -> None:
    """Take the rows' scores through every stage."""
    n_channels, table_rows, table_columns = table.shape
    side, n_columns = window_px + 1, table_columns - window_px
    # Vectors that straddle cache lines load at half the speed.
    block = np.empty((n_channels * side * side + 2 * LANES) * LANES, np.uint32)
    block = block[-numba.int64(block.ctypes.data) % (4 * LANES) // 4 :]
    corners, scores = np.empty(LANES, np.int64), np.empty(LANES, np.int32)
    order = _roughly_sorted(rows[:, SCORE])  # windows that start alike are rejected together
    for first in range(0, len(rows), LANES):
        group = order[first : first + LANES]
        for lane in range(LANES):
            row = group[min(lane, len(group) - 1)]
            v, u = divmod(rows[row, WINDOW], n_columns)
            corners[lane], scores[lane] = v * table_columns + u, rows[row, SCORE]
        starts = to_fixed_tuple(corners, LANES)
        for channel in range(n_channels if len(leaves) else 0):
            for y in range(side):
                offset, at = (channel * table_rows + y) * table_columns, (channel * side + y) * side
                for x in range(0, side, LANES):  # the next row overwrites what runs over
                    _transpose(table, offset + x, starts, block, (at + x) * LANES)
        total = _load(scores, 0)
        for stage in range(len(stages)):
            total = _after_stage(block, 0, tests, leaves, stages, stage, total)
            if not _living_lanes(total):
                break
        _store(scores, 0, total)
        for lane in range(len(group)):
            rows[group[lane], SCORE] = scores[lane]


@numba.njit(nogil=True, cache=True)
def _roughly_sorted(scores: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return the order of a counting sort, in steps of a quarter of a log odds."""
    least, order = SCORE_LIMIT, np.empty(len(scores), np.int64)
    for score in scores:
        least = min(least, score)
    starts = np.zeros(_SORTED_STEPS + 1, np.int64)
    for score in scores:
        starts[1 + min((score - least) // (SCORE_ONE // 4), _SORTED_STEPS - 1)] += 1
    for step in range(_SORTED_STEPS):
        starts[step + 1] += starts[step]
    for i, score in enumerate(scores):
        step = min((score - least) // (SCORE_ONE // 4), _SORTED_STEPS - 1)
        order[starts[step]] = i
        starts[step] += 1
    return order
