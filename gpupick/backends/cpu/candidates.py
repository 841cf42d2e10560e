"""Runs the cascade on candidates only. Reference: `reference.scanning`.

Candidates are scattered, so their integral images are first interleaved, sixteen per vector.
"""

import functools
from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.cpu import simd
from gpupick.backends.cpu.scan import (
    REJECTED,
    TEST_WORDS,
    first_centre,
    floored,
    start_row,
    steps_within,
    surviving_lanes,
    votes,
)
from gpupick.backends.cpu.simd import LANES
from gpupick.backends.frames import ONE_PIXEL
from gpupick.backends.protocol import (
    CANDIDATE_COLUMNS,
    CENTRE_X,
    CENTRE_Y,
    SCORE,
    SCORE_LIMIT,
    SCORE_ONE,
    SUBPIXEL_BITS,
    WINDOW,
    Cascade,
)
from gpupick.compiling import compiled, helper

_GROUP = 2 * LANES
_HALF = ONE_PIXEL // 2
_SORTED_STEPS = 32
_STRIP_ROWS = 64  # a strip's part of the table then stays in the second-level cache


@functools.lru_cache(maxsize=8)
def gathered_tests(cascade: Cascade, quarters: int) -> NDArray[np.int32]:
    """Pack the tests for interleaved tables. Each weight and bound fills both 16-bit halves."""
    table_shift = protocol.table_shift_for(cascade)
    side, trees = cascade.window_px + 1, cascade.trees
    tests = protocol.packed_tests(cascade, quarters, (side * side * LANES, side * LANES, LANES))
    least, most = (end[trees.feature] for end in protocol.shifted_range(cascade.boxes, table_shift))
    low = np.maximum(-(-trees.bounds[..., 0] >> table_shift), least)
    span = np.minimum(trees.bounds[..., 1] >> table_shift, most) - low
    tests[..., 0, 0], tests[..., 0, 1] = np.where(span < 0, most + 1, low), span.clip(0)
    for values in (tests[..., 0, :2], tests[..., 1:, 3]):
        values[:] = values << 16 | values & 0xFFFF
    return tests


@compiled
def candidate_rows(
    table: NDArray[np.uint32],
    placement: NDArray[np.int32],
    window_px: int,
    stride: int,
    table_shift: int,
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
    height = max(bottom - top, 0)  # no two maxima touch, which bounds the number of candidates
    most = (height // 2 + 1) * (n_columns // 2) + (height // stride + 1) * (n_columns // stride)
    rows, n_found = np.empty((most, CANDIDATE_COLUMNS), np.int32), 0
    least = stages[0, 1] if stages[0, 0] == stages[0, 2] == 0 else -SCORE_LIMIT
    for first in range(top, bottom, _STRIP_ROWS):
        strip = rows[n_found:]
        count = _list_candidates(
            table, placement, window_px, stride, template, least, image_shape,
            first, min(first + _STRIP_ROWS, bottom), strip,
        )  # fmt: skip
        _score_gathered(table, window_px, table_shift, tests, leaves, stages, strip[:count])
        for i in range(count):
            if strip[i, SCORE] != REJECTED:
                rows[n_found, 0], rows[n_found, 1] = image_and_orientation
                for column in range(WINDOW, CANDIDATE_COLUMNS):
                    rows[n_found, column] = strip[i, column]
                n_found += 1
    return rows[:n_found]


@compiled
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
    """Write the candidates that reach `least` into `rows`, and return their count."""
    n_columns, count = table.shape[2] - window_px, 0
    first_x, first_y, cos, sin = first_centre(placement, window_px)
    lines = np.zeros((3, n_columns + 2 * LANES), np.int32)
    on_lattice = np.zeros(n_columns + LANES, np.int32)
    on_lattice[::stride] = 1
    above, own, below = lines[0], lines[1], lines[2]
    for v in range(top - 2, bottom):
        above, own, below = own, below, above
        # A window's neighbours may be centred up to two pixels outside the image.
        x, y = first_x - (v + 1) * sin, first_y + (v + 1) * cos
        start, stop = steps_within(x, cos, -2, image_shape[1] + 2, 0, n_columns)
        start, stop = steps_within(y, sin, -2, image_shape[0] + 2, start, stop)
        if start < stop:
            start_row(table, (v + 1) * table.shape[2], template, SCORE_LIMIT, below, start, stop)
        x, y = x + sin, y - cos
        start, stop = steps_within(x, cos, 0, image_shape[1], 1, n_columns - 1)
        start, stop = steps_within(y, sin, 0, image_shape[0], start, stop)
        is_lattice_row = v % stride == 0
        for first in range(start, stop if v >= top else start, LANES):
            earlier = simd.maximum(_max_of_three(above, first), simd.load(own, first - 1))
            later = simd.maximum(_max_of_three(below, first), simd.load(own, first + 1))
            middle, zero = simd.load(own, first), simd.splat(0)
            maxima = simd.lanes_above(middle, earlier) & ~simd.lanes_above(later, middle)
            lanes = maxima | (
                simd.lanes_above(simd.load(on_lattice, first), zero) if is_lattice_row else 0
            )
            lanes &= ~simd.lanes_above(simd.splat(least), middle) & (
                (1 << min(stop - first, LANES)) - 1
            )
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


@helper
def _max_of_three(line: NDArray[np.int32], u: int) -> Any:
    return simd.maximum(
        simd.maximum(simd.load(line, u - 1), simd.load(line, u)), simd.load(line, u + 1)
    )


@helper
def _vertex(before: int, own: int, after: int) -> int:
    rise, bend = own - before, 2 * own - before - after
    return ((rise << SUBPIXEL_BITS) + bend // 2) // bend - (1 << SUBPIXEL_BITS - 1)


@compiled
def _score_gathered(
    table: NDArray[np.uint32],
    window_px: int,
    table_shift: int,
    tests: NDArray[np.int32],
    leaves: NDArray[np.int32],
    stages: NDArray[np.int32],
    rows: NDArray[np.int32],
) -> None:
    """Run every stage on the candidates in `rows`, and update their scores in place."""
    n_channels, table_rows, table_columns = table.shape
    side, n_columns = window_px + 1, table_columns - window_px
    # Vectors that straddle cache lines load at half the speed.
    block = np.empty((n_channels * side * side + 2 * LANES) * LANES, np.uint32)
    block = block[-numba.int64(block.ctypes.data) % (4 * LANES) // 4 :]
    corners, scores = np.empty(_GROUP, np.int64), np.empty(_GROUP, np.int32)
    order = _roughly_sorted(rows)  # windows with similar scores tend to be rejected together
    for first in range(0, len(rows), _GROUP):
        group = order[first : first + _GROUP]
        for lane in range(_GROUP):
            row = group[min(lane, len(group) - 1)]
            v = np.uint32(rows[row, WINDOW]) // np.uint32(n_columns)
            corners[lane], scores[lane] = rows[row, WINDOW] + v * window_px, rows[row, SCORE]
        starts = to_fixed_tuple(corners, _GROUP)
        for channel in range(n_channels if len(leaves) else 0):
            for y in range(side):
                offset, at = (channel * table_rows + y) * table_columns, (channel * side + y) * side
                for x in range(0, side, LANES):  # the next row overwrites any overrun
                    simd.transpose_halves(
                        table, offset + x, starts, table_shift, block, (at + x) * LANES
                    )
        lower, upper, begin = simd.load(scores, 0), simd.load(scores, LANES), 0
        for stage in range(len(stages)):
            end, floor, restarts = stages[stage, 0], stages[stage, 1], stages[stage, 2]
            lower_sum, upper_sum = (simd.splat(0), simd.splat(0)) if restarts else (lower, upper)
            for tree in range(begin, end):
                both = _leaves_reached(block, tests, tree)
                lower_sum = simd.add(
                    lower_sum, votes(leaves, tree, simd.bits_and(both, simd.splat(0xFFFF)))
                )
                upper_sum = simd.add(
                    upper_sum, votes(leaves, tree, simd.shift_right(both, simd.splat(16)))
                )
            lower, upper, begin = (
                floored(lower_sum, floor, lower),
                floored(upper_sum, floor, upper),
                end,
            )
            if not surviving_lanes(simd.maximum(lower, upper)):
                break
        simd.store(scores, 0, lower)
        simd.store(scores, LANES, upper)
        for lane in range(len(group)):
            rows[group[lane], SCORE] = scores[lane]


@helper
def _leaves_reached(block: NDArray[np.uint32], tests: NDArray[np.int32], tree: int) -> Any:
    leaf, depth = simd.splat(0), tests.shape[1]
    for test in range(tree * depth * TEST_WORDS, (tree + 1) * depth * TEST_WORDS, TEST_WORDS):
        value = _weighted_box(block, tests, test + 4)
        if simd.word(tests, test + 11):
            value = simd.add_halves(value, _weighted_box(block, tests, test + 8))
        if simd.word(tests, test + 15):
            value = simd.add_halves(value, _weighted_box(block, tests, test + 12))
        value = simd.sub_halves(value, simd.splat(simd.word(tests, test)))
        passes = simd.within_halves(value, simd.splat(simd.word(tests, test + 1)))
        leaf = simd.sub_halves(simd.add_halves(leaf, leaf), passes)
    return leaf


@helper
def _weighted_box(block: NDArray[np.uint32], tests: NDArray[np.int32], box: int) -> Any:
    top, width = simd.word(tests, box), simd.word(tests, box + 1)
    bottom = top + simd.word(tests, box + 2)
    lower = simd.sub_halves(simd.load(block, bottom + width), simd.load(block, bottom))
    upper = simd.sub_halves(simd.load(block, top + width), simd.load(block, top))
    return simd.mul_halves(simd.sub_halves(lower, upper), simd.splat(simd.word(tests, box + 3)))


@compiled
def _roughly_sorted(rows: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return an approximate order by score: a counting sort with bins of 0.25 in log odds."""
    scores = rows[:, SCORE]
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
