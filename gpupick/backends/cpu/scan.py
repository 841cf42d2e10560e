"""Runs the cascade on every window, eight per vector. Reference: `reference.scanning`."""

import functools
from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from gpupick.backends.cpu import simd
from gpupick.backends.cpu.simd import LANES
from gpupick.backends.frames import FRACTION_BITS, ONE_PIXEL, Frames
from gpupick.backends.protocol import (
    ORIENTATION_BITS,
    SCORE_LIMIT,
    Cascade,
    packed_stages,
    packed_template,
    packed_tests,
)
from gpupick.compiling import compiled, helper

REJECTED = -2 * SCORE_LIMIT
TEST_WORDS = 16


@functools.lru_cache(maxsize=8)
def program_for(cascade: Cascade, frames: Frames) -> tuple[Any, ...]:
    """Return the arguments of `scan_rows` that depend on neither the image nor the band."""
    rows, columns = frames.table_shape
    tests = packed_tests(cascade, frames.orientations.quarters, (rows * columns, columns, 1))
    template = packed_template(cascade, frames.orientations.quarters, (rows * columns, columns, 1))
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


@helper
def surviving_lanes(scores: Any) -> int:
    return simd.lanes_above(scores, simd.splat(REJECTED))


@helper
def _weighted_box(tables: NDArray[np.uint32], at: int, tests: NDArray[np.int32], box: int) -> Any:
    top = at + simd.word(tests, box)
    width, bottom = simd.word(tests, box + 1), top + simd.word(tests, box + 2)
    lower = simd.sub(simd.load(tables, bottom + width), simd.load(tables, bottom))
    upper = simd.sub(simd.load(tables, top + width), simd.load(tables, top))
    return simd.mul(simd.sub(lower, upper), simd.splat(simd.word(tests, box + 3)))


@compiled
def start_row(
    tables: NDArray[np.uint32],
    row_start: int,
    template: NDArray[np.int32],
    ceiling: int,
    scores: NDArray[np.int32],
    start: int,
    stop: int,
) -> None:
    """Set a row's scores to the template's. Each box is loaded once for two vectors of windows."""
    for u in range(start, stop, 2 * LANES):
        left = right = simd.splat(template[0, 0])
        for box in range(4, template.size, 4):
            left = simd.add(left, _weighted_box(tables, row_start + u, template, box))
            right = simd.add(right, _weighted_box(tables, row_start + u + LANES, template, box))
        most = simd.splat(ceiling)
        simd.store(scores, u, simd.where_at_least(left, most, most, left))
        simd.store(scores, u + LANES, simd.where_at_least(right, most, most, right))
    simd.store(scores, stop, simd.splat(REJECTED))
    simd.store(scores, stop + LANES, simd.splat(REJECTED))


@helper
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
    depth = tests.shape[1]
    total, test = simd.splat(0) if stages[stage, 2] else before, begin * depth * TEST_WORDS
    for tree in range(begin, end):
        leaf = simd.splat(0)
        for _ in range(depth):
            value = _weighted_box(tables, at, tests, test + 4)
            if simd.word(tests, test + 11):
                value = simd.add(value, _weighted_box(tables, at, tests, test + 8))
            if simd.word(tests, test + 15):
                value = simd.add(value, _weighted_box(tables, at, tests, test + 12))
            value = simd.sub(value, simd.splat(simd.word(tests, test)))
            passes = simd.within(value, simd.splat(simd.word(tests, test + 1)))
            leaf = simd.sub(simd.add(leaf, leaf), passes)
            test += TEST_WORDS
        total = simd.add(total, votes(leaves, tree, leaf))
    return floored(total, stages[stage, 1], before)


@helper
def votes(leaves: NDArray[np.int32], tree: int, leaf: Any) -> Any:
    """Look up a vector of one tree's leaves."""
    n_leaves = leaves.shape[1]
    vote = simd.permute(simd.load(leaves, tree * n_leaves), leaf)
    for first in range(LANES, n_leaves, LANES):
        # Recompute the index each time, because LLVM splits a hoisted one into scalars.
        leaf = simd.add(leaf, simd.splat(-min(n_leaves, LANES)))
        higher = simd.permute(simd.load(leaves, tree * n_leaves + first), leaf)
        vote = simd.where_at_least(leaf, simd.splat(0), higher, vote)
    return vote


@helper
def floored(scores: Any, floor: int, before: Any) -> Any:
    """Reject the scores that are below the floor, or were rejected before."""
    scores = simd.where_at_least(scores, simd.splat(floor), scores, simd.splat(REJECTED))
    return simd.where_at_least(simd.splat(REJECTED), before, before, scores)


@compiled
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
    """Add one stage's trees to the scores of a row's surviving windows.

    `vectors` holds the start of each vector that has survivors. Returns how many such remain.
    """
    done, n_left = 0, 0
    for i in range(n_vectors):
        u = max(vectors[i], done)
        alive = surviving_lanes(simd.load(scores, u)) & ((1 << (vectors[i] + LANES - u)) - 1)
        if not alive:
            continue
        u += trailing_zeros(alive)  # start the vector on a survivor, to fill more of its lanes
        total = _after_stage(
            tables, row_start + u, tests, leaves, stages, stage, simd.load(scores, u)
        )
        simd.store(scores, u, total)
        vectors[n_left], done = u, u + LANES
        n_left += surviving_lanes(total) != 0
    return n_left


@helper
def steps_within(origin: int, step: int, low: int, high: int, start: int, stop: int) -> Any:
    """Narrow [start, stop) to the u for which origin + u * step lies in pixels [low, high)."""
    low, high = (low << FRACTION_BITS) - origin, (high << FRACTION_BITS) - origin
    if step == 0:
        return (start, stop) if low <= 0 < high else (0, 0)
    return max(start, -(-low // step)), min(stop, -(-high // step))


@helper
def first_centre(placement: NDArray[np.int32], window_px: int) -> tuple[int, int, int, int]:
    """Return the first window's x, y, cos, sin. The centre has 0.5 px added, so shifts round."""
    cos, sin = numba.int64(placement[2]), numba.int64(placement[3])
    x = placement[0] + ((window_px - 1) * (cos - sin) + ONE_PIXEL) // 2
    return x, placement[1] + ((window_px - 1) * (cos + sin) + ONE_PIXEL) // 2, cos, sin


@compiled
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
    scores = np.full(n_columns + 2 * LANES, REJECTED, np.int32)
    vectors = np.empty(n_columns // LANES + 1, np.int64)
    for frame in range(n_frames):
        table = tables[frame]
        first_x, first_y, cos, sin = first_centre(placements[frame], window_px)
        for v in range(0, table_rows - window_px, stride):
            x, y = first_x - v * sin, first_y + v * cos
            start, stop = steps_within(x, cos, 0, hits.shape[1], 0, n_columns)
            start, stop = steps_within(y, sin, top, bottom, start, stop)
            for turns in range(len(tests) if start < stop else 0):
                row_start, ceiling = v * table_columns, template[turns, 0, 1]
                start_row(table, row_start, template[turns], ceiling, scores, start, stop)
                for skipped in range(1, stride):
                    scores[start + (skipped - start) % stride : stop : stride] = REJECTED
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
                        if scores[u] != REJECTED:
                            hit = ((scores[u] + SCORE_LIMIT + 1) << ORIENTATION_BITS) - 1
                            pixel = (y + u * sin) >> FRACTION_BITS, (x + u * cos) >> FRACTION_BITS
                            hits[pixel] = max(hits[pixel], hit - (turns * n_frames + frame))
