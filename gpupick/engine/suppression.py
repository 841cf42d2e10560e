"""Non-maximum suppression: keeps only the best of picks that lie close together."""

import numpy as np
from numpy.typing import NDArray

from gpupick.compiling import compiled
from gpupick.formats import Picks


def suppress(picks: Picks, radius_px: float) -> Picks:
    """Take picks by falling score, dropping any nearer than the radius to one already taken."""
    picks = picks[(-picks.score).argsort(kind="stable")]
    if not len(picks) or radius_px <= 0:
        return picks
    radius_px = float(radius_px)
    return picks[_nearest_kept(np.ascontiguousarray(picks.xy), radius_px, radius_px) >= radius_px]


def clear_of(picks: Picks, others: Picks, radius_px: float) -> Picks:
    """Drop the picks that lie within the radius of any of the others."""
    from scipy.spatial import cKDTree

    return picks[cKDTree(others.xy).query(picks.xy)[0] > radius_px]


def distance_to_better_px(xy: NDArray[np.float64], reach_px: float) -> NDArray[np.float64]:
    """Return how far each of (n, 2) points lies from the nearest earlier one, up to the reach."""
    return _nearest_kept(np.ascontiguousarray(xy), reach_px, 0.0) if len(xy) else np.empty(0)


@compiled
def _nearest_kept(xy: NDArray[np.float64], reach_px: float, least_px: float) -> NDArray[np.float64]:
    """Return each point's distance to earlier kept points. One under `least_px` is not kept."""
    left, top = xy[:, 0].min(), xy[:, 1].min()
    width, height = xy[:, 0].max() - left, xy[:, 1].max() - top
    cell_px = max(reach_px, max(width, height) / np.sqrt(len(xy)))
    # Each cell holds a linked list of the points kept in it.
    latest = np.full((int(height / cell_px) + 3, int(width / cell_px) + 3), -1)
    earlier, distance_px = np.empty(len(xy), np.int64), np.empty(len(xy))
    for i in range(len(xy)):
        row, column = int((xy[i, 1] - top) / cell_px) + 1, int((xy[i, 0] - left) / cell_px) + 1
        squared = np.inf
        for cell in range(9):
            other = latest[row + cell // 3 - 1, column + cell % 3 - 1]
            while other >= 0:
                dx, dy = xy[i, 0] - xy[other, 0], xy[i, 1] - xy[other, 1]
                squared, other = min(squared, dx * dx + dy * dy), earlier[other]
        distance_px[i] = min(reach_px, np.sqrt(squared))
        if distance_px[i] >= least_px:
            earlier[i], latest[row, column] = latest[row, column], i
    return distance_px
