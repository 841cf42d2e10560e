"""Tells a filter's peaks on particles from those on noise, by a mixture of two Gaussians.

Scores are in units of the spread of the filter's response.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

SURE_SD = 5.0  # no noise matches better. The best of such matches must not drag the mixture up
_ROUNDS = 200
_BINS_PER_SD = 64
_NOISE_MEDIAN_SD = 0.674  # of the upper half of a Gaussian
_WIDEST_RATIO = 3.0


class TwoGroups(NamedTuple):
    """A peak's log odds of being in the upper group are `slope * (score - even_sd)`."""

    slope: float
    even_sd: float

    @classmethod
    def fit(cls, score_sd: NDArray[np.float64]) -> Self:
        """Fit two Gaussians of one width, by expectation-maximisation."""
        sure = score_sd[score_sd > SURE_SD]
        capped = np.minimum(score_sd, np.quantile(sure, 0.05) if len(sure) else SURE_SD)
        bins, count = np.unique(np.rint(capped * _BINS_PER_SD), return_counts=True)
        score, share = bins / _BINS_PER_SD, count / count.sum()
        if len(score) < 2:
            return cls(1.0, SURE_SD)
        upper = share * (score > (score[0] + score[-1]) / 2)
        for _ in range(_ROUNDS):
            lower = share - upper
            low, high = (score * lower).sum() / lower.sum(), (score * upper).sum() / upper.sum()
            variance = (upper * (score - high) ** 2 + lower * (score - low) ** 2).sum() + 1e-6
            slope = (high - low) / variance
            even = (low + high) / 2 - np.log(upper.sum() / lower.sum()) / slope
            upper = share * cls(slope, even).probability(score)
        # Particles scatter by the noise's whole spread of 1, which the shared width understates.
        return cls(float(slope * np.sqrt(variance)), float(even))

    def probability(self, score_sd: NDArray[np.float64]) -> NDArray[np.float64]:
        return 0.5 + np.tanh(self.slope * (score_sd - self.even_sd) / 2) / 2

    def has_long_tail(self, scores_sd: list[NDArray[np.float64]]) -> bool:
        """Return whether the upper group spreads too far to be copies of one particle.

        Ice crystals come in every size. Their tail is longer than an exponential one and than
        noise could make it, or their scores differ by more than views and defocus do. There is an
        array for each image, and only the spread within one counts, as crowding lowers its scores.
        """
        upper = [own[own > self.even_sd] for own in scores_sd if (own > self.even_sd).any()]
        if not upper:
            return False
        usual = np.median(np.concatenate(upper))
        lead = np.concatenate([own * usual / np.median(own) for own in upper]) - self.even_sd
        weak, median, strong = np.quantile(lead, (0.1, 0.5, 0.9))
        is_wide = self.even_sd + strong > _WIDEST_RATIO * (self.even_sd + weak)
        return bool(is_wide or strong > np.log2(10) * max(median, _NOISE_MEDIAN_SD))
