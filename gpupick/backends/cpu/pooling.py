"""From candidates to peaks, a vector of neighbours at a time. Reference: `reference.pooling`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.cpu import simd
from gpupick.backends.cpu.simd import LANES
from gpupick.backends.protocol import (
    CANDIDATE_COLUMNS,
    CENTRE_X,
    CENTRE_Y,
    KERNEL_SHIFT,
    ODDS_BITS,
    ORIENTATION,
    ORIENTATION_BITS,
    POOLING_MARGIN,
    POOLING_SHIFT,
    SCORE,
    SCORE_ONE,
    WINDOW,
)
from gpupick.compiling import compiled, helper

Integers = NDArray[np.int32]

_SCORE_BITS = SCORE_ONE.bit_length() - 1
_FAR = 1 << 28  # a squared distance beyond any radius
_COLUMN_SHIFT = 5  # a strip's points are sorted into columns of two pixels


@compiled
def local_maxima(table: Integers, height: int, width: int, peak: int, pool: int) -> Integers:
    """Run one pass over the candidates of one image. The radii are in 1/16 pixel."""
    radius = max(peak, pool, 1 << _COLUMN_SHIFT)
    n_strips = ((height << 16 - POOLING_SHIFT) + 2 * POOLING_MARGIN) // radius + 3
    margin = (radius >> _COLUMN_SHIFT) + 1
    across = ((width << 16 - POOLING_SHIFT) + 2 * POOLING_MARGIN >> _COLUMN_SHIFT) + 2 * margin + 2
    starts, points, order = _in_strips(table, radius, n_strips, across, margin)
    xs, ys, scores, ties = points[0], points[1], points[2], points[3]
    out, count = np.empty((len(table), CANDIDATE_COLUMNS), np.int32), 0
    zero, reach = simd.splat(0), simd.splat(peak * peak)
    rim = simd.splat(pool * pool - (1 << KERNEL_SHIFT))
    alone = _score(max(pool * pool >> KERNEL_SHIFT, 1) << (ODDS_BITS - KERNEL_SHIFT))
    for strip in range(1, n_strips - 1):
        for own in range(starts[strip * across], starts[(strip + 1) * across]):
            x, y = simd.splat(xs[own]), simd.splat(ys[own])
            left = (xs[own] - radius >> _COLUMN_SHIFT) + margin
            right = (xs[own] + radius >> _COLUMN_SHIFT) + margin + 1
            score, tie, beaten = simd.splat(scores[own]), simd.splat(ties[own]), 0
            best = score
            for line in range((strip - 1) * across, (strip + 2) * across, across):
                end = simd.word(starts, line + right)
                for at in range(simd.word(starts, line + left), end, LANES):
                    _, _, squared = _offsets(xs, ys, at, end, x, y)
                    others = simd.load(scores, at)
                    wins_tie = simd.where_at_least(simd.load(ties, at), tie, zero, simd.splat(1))
                    is_better = simd.lanes_above(simd.add(others, wins_tie), score)
                    beaten |= is_better & ~simd.lanes_above(squared, reach)
                    best = simd.where_at_least(rim, squared, simd.maximum(best, others), best)
            if beaten:
                continue
            for column in range(CANDIDATE_COLUMNS):
                out[count, column] = table[order[own], column]
            if pool:
                top, mass, along, down = simd.greatest(best), zero, zero, zero
                for line in range((strip - 1) * across, (strip + 2) * across, across):
                    end = simd.word(starts, line + right)
                    for at in range(simd.word(starts, line + left), end, LANES):
                        dx, dy, squared = _offsets(xs, ys, at, end, x, y)
                        weight = _weights(simd.load(scores, at), top, squared, pool)
                        mass = simd.add(mass, weight)
                        along = simd.add(along, simd.mul(weight, dx))
                        down = simd.add(down, simd.mul(weight, dy))
                total, step = simd.total(mass), np.float32(1 << POOLING_SHIFT)
                out[count, CENTRE_X] += np.int32(
                    np.float32(simd.total(along)) / np.float32(total) * step
                )
                out[count, CENTRE_Y] += np.int32(
                    np.float32(simd.total(down)) / np.float32(total) * step
                )
                out[count, SCORE] = top + _score(total) - alone
            count += 1
    return out[:count]


@helper
def _in_strips(
    table: Integers, radius: int, n_strips: int, across: int, margin: int
) -> tuple[Integers, Integers, Integers]:
    """Sort the rows into strips one radius high, and each strip into columns.

    Returns where each column starts, the points' x, y, scores and tie-breaks, and their rows.
    """
    starts, cell = np.zeros(n_strips * across + 1, np.int32), np.empty(len(table), np.int32)
    points, order = np.empty((4, len(table) + LANES), np.int32), np.empty(len(table), np.int32)
    for i in range(len(table)):
        x = (table[i, CENTRE_X] >> POOLING_SHIFT) + POOLING_MARGIN
        y = (table[i, CENTRE_Y] >> POOLING_SHIFT) + POOLING_MARGIN
        strip = np.int64(np.uint32(y) // np.uint32(radius)) + 1
        cell[i] = strip * across + (x >> _COLUMN_SHIFT) + margin
        starts[cell[i]] += 1
    running = 0
    for number in range(len(starts)):
        starts[number] = running = running + starts[number]
    for i in range(len(table)):
        starts[cell[i]] = place = starts[cell[i]] - 1
        points[0, place] = (table[i, CENTRE_X] >> POOLING_SHIFT) + POOLING_MARGIN
        points[1, place] = (table[i, CENTRE_Y] >> POOLING_SHIFT) + POOLING_MARGIN
        points[2, place], order[place] = table[i, SCORE], i
        points[3, place] = table[i, WINDOW] << ORIENTATION_BITS | table[i, ORIENTATION]
    return starts, points, order


@helper
def _offsets(xs: Integers, ys: Integers, at: int, end: int, x: Any, y: Any) -> tuple[Any, Any, Any]:
    """Return offsets and squared distances for a vector of points. Lanes past `end` get `_FAR`."""
    dx, dy = simd.sub(simd.load(xs, at), x), simd.sub(simd.load(ys, at), y)
    squared = simd.add(simd.mul(dx, dx), simd.mul(dy, dy))
    return (
        dx,
        dy,
        simd.where_at_least(simd.lane_numbers(), simd.splat(end - at), simd.splat(_FAR), squared),
    )


@helper
def _weights(scores: Any, top: int, squared: Any, pool: int) -> Any:
    zero, most = simd.splat(0), simd.splat(15)
    below = simd.maximum(simd.sub(simd.splat(top), scores), zero)
    doublings = simd.shift_right(simd.mul(below, simd.splat(7)), simd.splat(2))
    whole = simd.shift_right(doublings, simd.splat(_SCORE_BITS))
    mantissa = simd.sub(
        simd.splat(2 * SCORE_ONE), simd.bits_and(doublings, simd.splat(SCORE_ONE - 1))
    )
    shift = simd.add(
        simd.where_at_least(whole, most, most, whole), simd.splat(_SCORE_BITS + 1 - ODDS_BITS)
    )
    kernel = simd.maximum(simd.sub(simd.splat(pool * pool), squared), zero)
    weight = simd.mul(
        simd.shift_right(mantissa, shift), simd.shift_right(kernel, simd.splat(KERNEL_SHIFT))
    )
    return simd.shift_right(weight, simd.splat(KERNEL_SHIFT))


@helper
def _score(odds: int) -> np.int32:
    return (np.float32(odds).view(np.int32) >> 9) * 4 // 7
