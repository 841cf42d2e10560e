"""Agreement with drawn regions: pixel by pixel, or one point for each region."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .curve import OperatingPoint
from .matching import Matching

REACH_PX = 15.0
MIN_AREA_PX = 20


def pixel_agreement(pairs: Iterable[tuple[NDArray[np.bool_], NDArray[np.bool_]]]) -> OperatingPoint:
    """Pool pairs of found and true masks."""
    counts = np.zeros(3, np.int64)
    for found, truth in pairs:
        counts += [np.count_nonzero(mask) for mask in (found & truth, found, truth)]
    n_true, n_found, n_labels = counts.tolist()
    return OperatingPoint(np.nan, n_true, n_found - n_true, n_labels)


def match_regions(
    pick_xy: NDArray[np.float64],
    score: NDArray[np.float64],
    truth: NDArray[Any],
    reach_px: float = REACH_PX,
) -> Matching:
    """Let picks, by falling score, claim the nearest region in reach. A second pick is false.

    `truth` is a boolean mask, whose parts below MIN_AREA_PX are ignored, or (m, 2) points.
    """
    from scipy.ndimage import label
    from scipy.spatial import cKDTree

    if truth.dtype == np.bool_:
        places, region = np.argwhere(truth)[:, ::-1], label(truth)[0][truth] - 1
        counts = np.bincount(region) >= MIN_AREA_PX
    else:
        places, region, counts = truth, np.arange(len(truth)), np.ones(len(truth), np.bool_)
    # A pick with nothing in reach gets the index past the last place.
    _, nearest = cKDTree(places).query(np.rint(pick_xy), distance_upper_bound=reach_px + 1e-9)
    claimed = np.r_[region, -1][nearest]
    order = np.argsort(-score, kind="stable")
    is_first = np.zeros(len(score), np.bool_)
    is_first[order[np.unique(claimed[order], return_index=True)[1]]] = True
    is_judged = np.r_[counts, True][claimed]
    is_true = is_first & is_judged & (claimed >= 0)
    offset_xy = pick_xy - np.r_[places, [[np.nan, np.nan]]][np.where(is_true, nearest, -1)]
    label_index = np.where(is_first, claimed, -1)
    return Matching(score, label_index, offset_xy, is_true, is_judged & ~is_true, counts)
