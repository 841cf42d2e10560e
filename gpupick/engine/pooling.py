"""From candidates to peaks. A particle's evidence is spread over the candidates around it."""

import math

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import ONE_PIXEL
from gpupick.backends.protocol import CENTRE_X, CENTRE_Y, ORIENTATION, SCORE, SCORE_ONE
from gpupick.compiling import compiled, helper

_DOUBLINGS_PER_SCORE = 1.75  # boosting shrinks log odds, so this is more than 1 / ln 2

Floats = NDArray[np.float64]
Numbers = NDArray[np.int64]


@compiled
def pooled_peaks(
    candidates: NDArray[np.int32], peak_px: float, pool_px: float, apart_px: float, step_deg: float
) -> tuple[Floats, Floats, Floats]:
    """Return the (n, 2) centres, scores and angles of one image's peaks, by falling score.

    A peak is a candidate that none within `peak_px` beats. It takes the summed odds and the mean
    place of all within `pool_px`, weighted by Epanechnikov's kernel: one step of mean shift.
    Those that then lie nearer than `apart_px` to a better one that was kept are dropped.
    """
    number, x, y, score = _pool(candidates, peak_px, pool_px)
    cell, across, starts, order = _in_cells(x, y, max(apart_px, pool_px))
    kept, is_dropped, count = np.empty(len(x), np.int64), np.zeros(len(x), np.bool_), 0
    for i in np.argsort(-score, kind="mergesort"):
        if is_dropped[i]:
            continue
        kept[count], count = i, count + 1
        for middle in range(cell[i] - across, cell[i] + across + 1, across):
            for place in range(starts[middle - 1], starts[middle + 2]):
                dx, dy = x[order[place]] - x[i], y[order[place]] - y[i]
                is_dropped[order[place]] |= dx * dx + dy * dy < apart_px * apart_px
    xy, ranked, angle_deg = np.empty((count, 2)), np.empty(count), np.empty(count)
    for rank in range(count):
        i = kept[rank]
        xy[rank, 0], xy[rank, 1], ranked[rank] = x[i], y[i], score[i]
        angle_deg[rank] = candidates[number[i], ORIENTATION] * step_deg
    return xy, ranked, angle_deg


@helper
def _pool(
    candidates: NDArray[np.int32], peak_px: float, pool_px: float
) -> tuple[Numbers, Floats, Floats, Floats]:
    """Return the peaks' row numbers, x, y and scores. Of equal candidates the earlier wins."""
    x, y = candidates[:, CENTRE_X] / ONE_PIXEL, candidates[:, CENTRE_Y] / ONE_PIXEL
    cell, across, starts, order = _in_cells(x, y, max(peak_px, pool_px))
    odds = np.empty(len(x))
    for place, i in enumerate(order):
        x[place], y[place] = (
            candidates[i, CENTRE_X] / ONE_PIXEL,
            candidates[i, CENTRE_Y] / ONE_PIXEL,
        )
        odds[place] = _odds(candidates[i, SCORE] / SCORE_ONE)
    number, count = np.empty(len(x), np.int64), 0
    mean_x, mean_y, score = np.empty(len(x)), np.empty(len(x)), np.empty(len(x))
    per_squared_px = 1 / (pool_px * pool_px)
    for own, i in enumerate(order):
        mass = moment_x = moment_y = 0.0
        is_beaten = False
        for middle in range(cell[i] - across, cell[i] + across + 1, across):
            for other in range(np.uint64(starts[middle - 1]), np.uint64(starts[middle + 2])):
                dx, dy, lead = x[other] - x[own], y[other] - y[own], odds[other] - odds[own]
                squared = dx * dx + dy * dy
                is_better = (lead > 0) | ((lead == 0) & (order[other] < i))
                is_beaten |= is_better & (squared <= peak_px * peak_px)
                weight = max(1 - squared * per_squared_px, 0.0) * odds[other]
                mass += weight
                moment_x, moment_y = moment_x + weight * dx, moment_y + weight * dy
            if is_beaten:
                break
        if not is_beaten:
            mean_x[count], mean_y[count] = x[own] + moment_x / mass, y[own] + moment_y / mass
            number[count], score[count], count = i, _score(mass), count + 1
    return number[:count], mean_x[:count], mean_y[:count], score[:count]


@helper
def _in_cells(x: Floats, y: Floats, side_px: float) -> tuple[Numbers, int, Numbers, Numbers]:
    """Sort points into squares in reading order. Empty ones surround the image.

    Returns each point's cell, the cells in a row, where each cell's points start, and the points.
    """
    cell, order, right, bottom = np.empty(len(x), np.int64), np.empty(len(x), np.int64), 0.0, 0.0
    for i in range(len(x)):
        right, bottom = max(right, x[i]), max(bottom, y[i])
    across, down = int(right / side_px) + 3, int(bottom / side_px) + 3
    starts = np.zeros(across * down + 1, np.int64)
    for i in range(len(x)):
        cell[i] = (int(max(y[i], 0) / side_px) + 1) * across + int(max(x[i], 0) / side_px) + 1
        starts[cell[i]] += 1
    for number in range(across * down):
        starts[number + 1] += starts[number]
    for i in range(len(x) - 1, -1, -1):
        starts[cell[i]] -= 1
        order[starts[cell[i]]] = i
    return cell, across, starts, order


@helper
def _odds(score: float) -> float:
    """Mitchell's (1962) power of two, which is the same on every processor, as `exp` is not."""
    doublings = min(max(score * _DOUBLINGS_PER_SCORE, -900), 900)
    whole = math.floor(doublings)
    return math.ldexp(1 + doublings - whole, whole)


@helper
def _score(odds: float) -> float:
    fraction, exponent = math.frexp(odds)
    return (exponent + 2 * fraction - 2) / _DOUBLINGS_PER_SCORE
