"""From candidates to peaks. A particle's evidence is spread over the candidates around it."""

import math
from dataclasses import replace

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.formats import Picks

_DOUBLINGS_PER_SCORE = 1.75  # boosting shrinks log odds, so this is more than 1 / ln 2


def pooled(candidates: Picks, peak_radius_px: float, pool_radius_px: float) -> Picks:
    """Return the candidates that none within the peak radius beats, in the order given.

    Each takes the summed odds and the mean place of all within the pool radius, weighted by
    Epanechnikov's kernel: one step of mean shift. Of equal candidates the earlier wins.
    """
    if not len(candidates):
        return candidates
    xy = np.ascontiguousarray(candidates.xy)
    peaks, found = _pool(xy, candidates.score, float(peak_radius_px), float(pool_radius_px))
    return replace(candidates[peaks], xy=found[:, :2], score=found[:, 2])


@numba.njit(nogil=True, cache=True, error_model="numpy")
def _pool(
    xy: NDArray[np.float64], score: NDArray[np.float64], peak_px: float, pool_px: float
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the peaks' numbers, and their (n, 3) x, y and score."""
    # Candidates are sorted into cells, so that those of three cells in a row lie together.
    column = ((xy[:, 0] - xy[:, 0].min()) / pool_px).astype(np.int64) + 1
    row = ((xy[:, 1] - xy[:, 1].min()) / pool_px).astype(np.int64) + 1
    across = column.max() + 2
    cell = row * across + column
    starts = np.cumsum(np.bincount(cell, minlength=(row.max() + 2) * across))
    order = np.empty(len(xy), np.int64)
    for i in range(len(xy) - 1, -1, -1):
        starts[cell[i]] -= 1
        order[starts[cell[i]]] = i
    starts = np.append(starts, len(xy))

    peaks, found, count = np.empty(len(xy), np.int64), np.empty((len(xy), 3)), 0
    for i in range(len(xy)):
        mass = moment_x = moment_y = 0.0
        beaten = False
        for middle in (cell[i], cell[i] - across, cell[i] + across):
            for place in range(starts[middle - 1], starts[middle + 2]):
                j = order[place]
                dx, dy, lead = xy[j, 0] - xy[i, 0], xy[j, 1] - xy[i, 1], score[j] - score[i]
                squared = dx * dx + dy * dy
                beaten = squared <= peak_px * peak_px and (lead > 0 or (lead == 0 and j < i))
                if beaten:
                    break
                if squared < pool_px * pool_px:
                    weight = (1 - squared / (pool_px * pool_px)) * _odds(lead)
                    mass += weight
                    moment_x, moment_y = moment_x + weight * dx, moment_y + weight * dy
            if beaten:
                break
        if not beaten:
            found[count, 0], found[count, 1] = (
                xy[i, 0] + moment_x / mass,
                xy[i, 1] + moment_y / mass,
            )
            peaks[count], found[count, 2] = i, score[i] + _score(mass)
            count += 1
    return peaks[:count], found[:count]


@numba.njit(inline="always")
def _odds(score: float) -> float:
    """Mitchell's (1962) power of two, which is the same on every processor, as `exp` is not."""
    doublings = min(max(score * _DOUBLINGS_PER_SCORE, -500), 500)
    whole = math.floor(doublings)
    return math.ldexp(1 + doublings - whole, whole)


@numba.njit(inline="always")
def _score(odds: float) -> float:
    fraction, exponent = math.frexp(odds)
    return (exponent + 2 * fraction - 2) / _DOUBLINGS_PER_SCORE
