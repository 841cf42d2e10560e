"""The cascade over rows of windows, eight neighbours to a vector. Reference: `reference.scan`.

Survivors lie in short runs, too short for an auto-vectorised loop, so the vectors are spelled out
in portable LLVM. They stay in this file because Numba's cache misses changes in another.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from gpupick.backends.frames import FRACTION_BITS, ONE_PIXEL, Frames
from gpupick.backends.protocol import (
    ORIENTATION_BITS,
    SCORE_LIMIT,
    Cascade,
    packed_stages,
    packed_template,
    packed_tests,
)

LANES = 8
_REJECTED = -2 * SCORE_LIMIT
_TEST_WORDS = 16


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
def _living_lanes(_typing: Any, scores: Any) -> Any:
    """A bit for each lane that is not rejected."""

    def build(builder: Any, scores: Any) -> Any:
        alive = builder.icmp_signed("!=", scores, _LLVM_VECTOR([_REJECTED] * LANES))
        return builder.zext(builder.bitcast(alive, ir.IntType(LANES)), ir.IntType(64))

    return numba.int64(scores), _emits(build)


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
        ceiling = _splat(template[0, 1])
        _store(scores, u, _where_at_least(left, ceiling, ceiling, left))
        _store(scores, u + LANES, _where_at_least(right, ceiling, ceiling, right))
    _store(scores, stop, _splat(_REJECTED))
    _store(scores, stop + LANES, _splat(_REJECTED))


@numba.njit(nogil=True, cache=True)
def _run_stage(
    tables: NDArray[np.uint32],
    row_start: int,
    tests: NDArray[np.int32],
    leaves: NDArray[np.int32],
    floor: int,
    restart: int,
    scores: NDArray[np.int32],
    vectors: NDArray[np.int64],
    n_vectors: int,
) -> int:
    """Add one stage's trees to a row's living scores.

    `vectors` lists where the vectors that hold survivors start. Returns how many are left in it.
    """
    n_trees, depth, n_leaves = tests.shape[0], tests.shape[1], leaves.shape[1]
    done, n_left, next_leaves = 0, 0, _splat(-min(n_leaves, LANES))
    for i in range(n_vectors):
        u = max(vectors[i], done)
        alive = _living_lanes(_load(scores, u)) & ((1 << (vectors[i] + LANES - u)) - 1)
        if not alive:
            continue
        u += trailing_zeros(alive)  # start the vector on a survivor, to fill more of its lanes
        before = _load(scores, u)
        total, test = _splat(0) if restart else before, 0
        for tree in range(n_trees):
            leaf = _splat(0)
            for _ in range(depth):
                value = _weighted_box(tables, row_start + u, tests, test + 4)
                if _word(tests, test + 11):
                    value = _add(value, _weighted_box(tables, row_start + u, tests, test + 8))
                if _word(tests, test + 15):
                    value = _add(value, _weighted_box(tables, row_start + u, tests, test + 12))
                value = _sub(value, _splat(_word(tests, test)))
                leaf = _append_bit(leaf, value, _splat(_word(tests, test + 1)))
                test += _TEST_WORDS
            vote = _permute(_load(leaves, tree * n_leaves), leaf)
            for first in range(LANES, n_leaves, LANES):
                # A fresh index each time: LLVM takes a hoisted one apart into scalars.
                leaf = _add(leaf, next_leaves)
                higher = _permute(_load(leaves, tree * n_leaves + first), leaf)
                vote = _where_at_least(leaf, _splat(0), higher, vote)
            total = _add(total, vote)
        total = _where_at_least(total, _splat(floor), total, _splat(_REJECTED))
        total = _where_at_least(_splat(_REJECTED), before, before, total)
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
        cos, sin = numba.int64(placements[frame, 2]), numba.int64(placements[frame, 3])
        first_x = placements[frame, 0] + ((window_px - 1) * (cos - sin) + ONE_PIXEL) // 2
        first_y = placements[frame, 1] + ((window_px - 1) * (cos + sin) + ONE_PIXEL) // 2
        for v in range(0, table_rows - window_px, stride):
            x, y = first_x - v * sin, first_y + v * cos
            start, stop = _steps_within(x, cos, 0, hits.shape[1], 0, n_columns)
            start, stop = _steps_within(y, sin, top, bottom, start, stop)
            for turns in range(len(tests) if start < stop else 0):
                _start_row(table, v * table_columns, template[turns], scores, start, stop)
                for skipped in range(1, stride):
                    scores[start + (skipped - start) % stride : stop : stride] = _REJECTED
                begin, n_vectors = 0, -(-(stop - start) // LANES)
                for i in range(n_vectors):
                    vectors[i] = start + i * LANES
                for stage in range(len(stages)):
                    end, floor, restart = stages[stage, 0], stages[stage, 1], stages[stage, 2]
                    n_vectors = _run_stage(
                        table, v * table_columns, tests[turns, begin:end], leaves[begin:end],
                        floor, restart, scores, vectors, n_vectors,
                    )  # fmt: skip
                    begin = end
                    if not n_vectors:
                        break
                for i in range(n_vectors):
                    for u in range(vectors[i], vectors[i] + LANES):
                        if scores[u] != _REJECTED:
                            hit = ((scores[u] + SCORE_LIMIT + 1) << ORIENTATION_BITS) - 1
                            pixel = (y + u * sin) >> FRACTION_BITS, (x + u * cos) >> FRACTION_BITS
                            hits[pixel] = max(hits[pixel], hit - (turns * n_frames + frame))
