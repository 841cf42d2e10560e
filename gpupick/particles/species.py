"""Gives each object in a mixture to one species."""

from collections.abc import Sequence

import numpy as np

from gpupick.formats import Picks
from gpupick.particles.picker import Scanned

_SAME_OBJECT_DIAMETERS = 0.5  # in the mean of the two species' diameters


def unclaimed(own: Scanned, others: Sequence[Scanned]) -> Picks:
    """Return the peaks on which no other species has a likelier one."""
    from scipy.spatial import cKDTree

    is_kept, tree = np.ones(len(own.peaks), bool), cKDTree(own.peaks.xy)
    for other in others:
        reach_px = _SAME_OBJECT_DIAMETERS * (own.diameter_px + other.diameter_px) / 2
        pairs = tree.sparse_distance_matrix(
            cKDTree(other.peaks.xy), reach_px, output_type="ndarray"
        )
        is_kept[pairs["i"][other.peaks.score[pairs["j"]] >= own.peaks.score[pairs["i"]]]] = False
    return own.peaks[is_kept]
