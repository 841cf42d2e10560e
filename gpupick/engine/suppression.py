"""Keeping only the best of picks that lie close together."""

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.formats import Picks


def suppress(picks: Picks, radius_px: float) -> Picks:
    """Take picks by falling score, dropping any nearer than the radius to one already taken."""
    picks = picks[np.argsort(-picks.score, kind="stable")]
    if not len(picks) or radius_px <= 0:
        return picks
    return picks[_taken(np.ascontiguousarray(picks.xy), radius_px)]


def clear_of(picks: Picks, others: Picks, radius_px: float) -> Picks:
    """Drop the picks that lie within the radius of any of the others."""
    from scipy.spatial import cKDTree

    return picks[cKDTree(others.xy).query(picks.xy)[0] > radius_px]


@numba.njit(nogil=True, cache=True)
def _taken(xy: NDArray[np.float64], radius_px: float) -> NDArray[np.bool_]:
    left, top = xy[:, 0].min(), xy[:, 1].min()
    width, height = xy[:, 0].max() - left, xy[:, 1].max() - top
    cell_px = max(radius_px, max(width, height) / np.sqrt(len(xy)))
    # Each cell holds a chain of the picks taken in it.
    latest = np.full((int(height / cell_px) + 3, int(width / cell_px) + 3), -1)
    earlier, taken = np.full(len(xy), -1), np.ones(len(xy), np.bool_)
    for i in range(len(xy)):
        row, column = int((xy[i, 1] - top) / cell_px) + 1, int((xy[i, 0] - left) / cell_px) + 1
        for cell in range(9):
            other = latest[row + cell // 3 - 1, column + cell % 3 - 1]
            while other >= 0:
                dx, dy = xy[i, 0] - xy[other, 0], xy[i, 1] - xy[other, 1]
                taken[i] &= dx * dx + dy * dy >= radius_px * radius_px
                other = earlier[other]
        if taken[i]:
            earlier[i], latest[row, column] = latest[row, column], i
    return taken
