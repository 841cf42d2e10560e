"""Joins the picks of several pickers."""

from collections.abc import Sequence

import numpy as np

from gpupick.formats.picks import Picks


def merged(each: Sequence[Picks], distance_px: float, n_needed: int) -> Picks:
    """Return the places on which `n_needed` pickers agree, at the mean of their picks.

    Picks are paired one to one, the nearest first. Pickers' scores cannot be compared, so a
    place's score is the share of the pickers that have it.
    """
    from scipy.spatial import cKDTree

    total_xy, votes = np.empty((0, 2)), np.empty(0)
    for picks in each:
        places, is_new = cKDTree(total_xy / votes[:, None]), np.ones(len(picks), bool)
        pairs = places.sparse_distance_matrix(cKDTree(picks.xy), distance_px, output_type="ndarray")
        is_free = np.ones(len(votes), bool)
        for place, pick, _ in np.sort(pairs, order=["v", "i", "j"]).tolist():
            if is_free[place] and is_new[pick]:
                is_free[place] = is_new[pick] = False
                total_xy[place] += picks.xy[pick]
                votes[place] += 1
        total_xy, votes = np.r_[total_xy, picks.xy[is_new]], np.r_[votes, np.ones(is_new.sum())]
    joined = Picks(total_xy / votes[:, None], votes / len(each), np.full(len(votes), np.nan))
    return joined[np.argsort(-votes, kind="stable")[: np.count_nonzero(votes >= n_needed)]]
