"""How full of particles an image is, compared with the training images.

Noise of any spectrum looks the same with its contrast inverted, and particles do not. The evidence
is therefore the skew of the matched filter's response: how far its strong matches outnumber the
equally strong matches of opposite contrast. If the training images show little skew themselves, an
image cannot be shown to be emptier than they are, and it keeps its picks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.median import SD_PER_MEDIAN_DEVIATION
from gpupick.backends.protocol import MATCH_BLOCK, MOSTLY_MASKED
from gpupick.compiling import compiled
from gpupick.particles.probability import portable_exp

_TRIMMED_SHARE = 0.1  # of the blocks at each end, to ignore contaminants
_LEAST_BLOCKS = 8
# Smallest spread, as a share of the median skew. A few training images underestimate it.
_LEAST_SPREAD_SHARE = 0.2

# The prior: an image is probably as full as the training images. The remaining probability is split
# equally between empty and anything in between.
_OCCUPANCIES = np.arange(21) / 20
_PRIOR = np.r_[0.02, np.full(19, 0.02 / 19), 0.96]


class Skew(NamedTuple):
    """The share of windows that match strongly, less that of opposite contrast, and its error."""

    value: float
    standard_error: float


NO_EVIDENCE = Skew(0.0, math.inf)


@dataclass(frozen=True)
class ReferenceSkew:
    """The median skew of the training images, and its spread from one image to the next."""

    median: float
    spread: float

    @classmethod
    def of(cls, skews: Sequence[Skew], n_particles: Sequence[float]) -> Self | None:
        """Return None unless the images show a skew that an empty one would lack.

        Each image is weighted by its number of particles, so that empty ones do not set the norm.
        """
        value, error = np.array(skews).T
        weights = np.array(n_particles) * np.isfinite(error)

        def median_of(values: NDArray[np.float64]) -> float:
            return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))

        if not weights.any() or (median := median_of(value)) <= 0:
            return None
        between_images = SD_PER_MEDIAN_DEVIATION * median_of(np.abs(value - median))
        of_median = median_of(error) / math.sqrt(np.count_nonzero(weights))
        return cls(median, math.hypot(max(between_images, _LEAST_SPREAD_SHARE * median), of_median))

    def occupancy(self, skew: Skew) -> float:
        """Return an image's expected share, up to 1, of the training images' particle density."""
        variance = skew.standard_error * skew.standard_error + self.spread * self.spread
        return _expected_occupancy(float(skew.value), float(self.median), float(variance))


def skew_of(excess: NDArray[np.int16]) -> Skew:
    """Take Yuen's trimmed mean of one image's `Backend.match_excess`."""
    ordered = np.sort(excess[excess != MOSTLY_MASKED]).astype(np.int64)
    if (count := len(ordered)) < _LEAST_BLOCKS:
        return NO_EVIDENCE
    n_trimmed = int(_TRIMMED_SHARE * count)
    kept = ordered[n_trimmed : count - n_trimmed]
    winsorised = np.minimum(np.maximum(ordered, kept[0]), kept[-1])
    squares = int(winsorised @ winsorised) - int(winsorised.sum()) ** 2 / count
    error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    return Skew(int(kept.sum()) / len(kept) / MATCH_BLOCK**2, error / MATCH_BLOCK**2)


@compiled
def _expected_occupancy(skew: float, usual_skew: float, variance: float) -> float:
    misfit = np.empty(len(_OCCUPANCIES))
    for i, occupancy in enumerate(_OCCUPANCIES):
        misfit[i] = (skew - occupancy * usual_skew) ** 2 / variance
    least, evidence, expected, expected_before = misfit.min(), 0.0, 0.0, 0.0
    for i, occupancy in enumerate(_OCCUPANCIES):
        posterior = _PRIOR[i] * portable_exp((least - misfit[i]) / 2)
        evidence += posterior
        expected += posterior * occupancy
        expected_before += _PRIOR[i] * occupancy
    return min(expected / evidence / expected_before, 1.0)
