"""From a map of scores to one point for each synapse. Lengths are working pixels."""

import numpy as np
from numpy.typing import NDArray

from gpupick.engine.suppression import suppress
from gpupick.formats import Picks

_LEAST_SCORE = 0.05
_JOINING_RADII = 2.7  # how many suppression radii a long synapse may span
_JOINING_SHARE = 0.3  # of the weaker peak's score, all the way to a stronger one
_LINE_SAMPLES = 24


def local_maxima(scores: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return rows of x, y, score, inside a margin of one pixel. Of equals the first one wins."""
    inner, (height, width) = scores[1:-1, 1:-1], scores.shape
    is_peak = inner >= _LEAST_SCORE
    for place, (dy, dx) in enumerate(np.ndindex(3, 3)):
        beside = scores[dy : height - 2 + dy, dx : width - 2 + dx]
        is_peak &= inner > beside if place < 4 else inner >= beside
    y, x = np.nonzero(is_peak)
    return np.c_[x, y, inner[y, x]]


def one_for_each_synapse(
    maxima: NDArray[np.float64], levels: NDArray[np.uint8], suppression_px: float
) -> Picks:
    """Drop peaks near a stronger one, or joined to it by a ridge in `levels`, the 0..255 map."""
    from scipy.spatial import cKDTree

    maxima = maxima[np.lexsort(maxima.T[:2])]  # so that ties fall alike for any tiling
    peaks = Picks(maxima[:, :2], maxima[:, 2], np.full(len(maxima), np.nan))
    peaks = suppress(peaks, suppression_px)
    pairs = cKDTree(peaks.xy).query_pairs(_JOINING_RADII * suppression_px, output_type="ndarray")
    stronger, weaker = pairs.T
    lowest = np.full(len(pairs), 255, np.uint8)
    for along in np.linspace(0, 1, _LINE_SAMPLES):
        x, y = np.rint(peaks.xy[weaker] * (1 - along) + peaks.xy[stronger] * along).astype(int).T
        lowest = np.minimum(lowest, levels[y, x])
    is_kept = np.ones(len(peaks), np.bool_)
    is_kept[weaker[lowest > 255 * _JOINING_SHARE * peaks.score[weaker]]] = False
    return peaks[is_kept]
