"""Calibrates each micrograph by itself, so that scores mean the same at any defocus and density.

An image's peaks are a mixture of false peaks and particles. Each component is modelled as that of
the training images, scaled and exponentially tilted (Efron and Tibshirani 1996). Fainter particles
tilt their component towards low scores. The log odds then remain linear in the score.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpupick.compiling import compiled, helper
from gpupick.particles.occupancy import ReferenceSkew, Skew
from gpupick.particles.probability import portable_exp

# Peaks are counted in bins of log odds. A cascade rejects many of those below the first.
N_BINS, _LEAST_LOG_ODDS, _BIN_LOG_ODDS = 36, -4.0, 0.5
_LOG_ODDS = _LEAST_LOG_ODDS + _BIN_LOG_ODDS * (np.arange(N_BINS) + 0.5)
# Standard deviations of the normal priors: the log scales of false peaks and of particles, then
# their tilts. The false peaks, being noise, vary least.
_PRIOR_SD = np.array([0.25, 2.0, 0.07, 0.45])
# Limits of the particles' tilt. At -1 they would be distributed like the false peaks. Particles
# that are clearer than in training need no higher threshold.
_LEAST_TILT, _MOST_TILT = -0.8, 0.15
# Dispersion of a bin's negative binomial count, since no image follows the model exactly.
_DISPERSION = 10.0
# Huber limit on a bin's influence, so that a cluster of junk is not fitted as faint particles.
_HUBER_SD = 1.5
_STRAY_PEAKS = 0.05  # in any bin
_SKEW_PER_LOG_ODDS = 0.25  # a clearer particle adds more to the skew
# Many false peaks are particles' fringes or debris, and become rarer when particles do. So an odds
# factor below 1 is raised by this much, up to 1.
_LOW_DENSITY_ALLOWANCE = 2
_ROUNDS, _MOST_STEP = 10, 0.7


class Adjustment(NamedTuple):
    """An image's odds are `factor * exp(steepness * log odds)`.

    `density` is its particle density, relative to the training images'.
    """

    steepness: float = 1.0
    factor: float = 1.0
    density: float = 1.0


@dataclass(frozen=True)
class Mixture:
    """The training images' number of peaks in each bin, per squared diameter of area."""

    false_peaks: tuple[float, ...]
    particles: tuple[float, ...]

    @classmethod
    def of(
        cls, log_odds: NDArray[np.float64], weight: NDArray[np.float64], area: float
    ) -> Self | None:
        """A peak that overlaps a better one has a `weight` under 1."""
        from scipy.ndimage import gaussian_filter1d

        odds = portable_exp(log_odds)
        parts = (_histogram(log_odds, weight * share / (1 + odds)) for share in (1, odds))
        false_peaks, particles = (gaussian_filter1d(part, 1) / area + 1e-9 for part in parts)
        is_seen = (log_odds > 0).any()
        return cls(tuple(false_peaks.tolist()), tuple(particles.tolist())) if is_seen else None

    def adjustment(
        self,
        log_odds: NDArray[np.float64],
        weight: NDArray[np.float64],
        area: float,
        skew: Skew,
        usual: ReferenceSkew | None,
    ) -> Adjustment:
        """Fit one image. Its skew is further evidence of how many particles it holds."""
        expected = area * np.array([self.false_peaks, self.particles]) + 1e-12
        median, spread = (usual.median, usual.spread) if usual else (0.0, 1.0)
        skew_evidence = map(float, (*skew, median, spread))
        steepness, factor, density = _fitted(_histogram(log_odds, weight), expected, *skew_evidence)
        return Adjustment(steepness, max(factor, min(_LOW_DENSITY_ALLOWANCE * factor, 1)), density)


def _histogram(log_odds: NDArray[np.float64], weight: NDArray[np.float64]) -> NDArray[np.float64]:
    place = ((log_odds - _LEAST_LOG_ODDS) / _BIN_LOG_ODDS + 1).clip(0, N_BINS).astype(np.intp)
    return np.bincount(place, weight, N_BINS + 1)[1:].astype(np.float64)


@compiled
def _fitted(
    count: NDArray[np.float64],
    usual: NDArray[np.float64],
    skew: float,
    skew_error: float,
    usual_skew: float,
    skew_spread: float,
) -> tuple[float, float, float]:
    """Maximise the posterior by Fisher scoring. Every sum has a fixed order."""
    values, gradient, information = np.zeros(4), np.empty(4), np.empty((4, 4))
    slopes, share_of_skew, at_even_odds = np.empty((4, N_BINS)), np.empty(N_BINS), np.empty(2)
    mean, total = _mean_log_odds(usual[1]), 0.0
    for k in range(N_BINS):
        share_of_skew[k] = 1 / (1 + portable_exp(_SKEW_PER_LOG_ODDS * (mean - _LOG_ODDS[k])))
        total += share_of_skew[k] * usual[1, k]
    for done in range(_ROUNDS + 1):
        for part in range(2):
            at_even_odds[part] = _tilted(
                usual[part], values[part], values[2 + part], slopes[part], slopes[2 + part]
            )
        if done == _ROUNDS:
            break
        information[:] = 0
        for i in range(4):
            information[i, i] = 1 / (_PRIOR_SD[i] * _PRIOR_SD[i])
            gradient[i] = -values[i] * information[i, i]
        of_skew = np.zeros(4)
        for k in range(N_BINS):
            expected = slopes[0, k] + slopes[1, k] + _STRAY_PEAKS
            variance = expected * (1 + expected / _DISPERSION)
            variance *= max(abs(count[k] - expected) / math.sqrt(variance) / _HUBER_SD, 1.0)
            _observe(slopes[:, k], count[k] - expected, variance, gradient, information)
            for i in (1, 3):
                of_skew[i] += slopes[i, k] * share_of_skew[k] / total
        spread = skew_spread * max(of_skew[1], 1.0)
        for i in (1, 3):
            of_skew[i] *= usual_skew
        variance = skew_error * skew_error + spread * spread
        _observe(of_skew, skew - of_skew[1], variance, gradient, information)
        longest = _solve(information, gradient)
        for i in range(4):
            values[i] += gradient[i] / max(longest / _MOST_STEP, 1.0)
        values[3] = min(max(values[3], _LEAST_TILT), _MOST_TILT)
    steepness = max(1 + values[3] - values[2], (1 + _LEAST_TILT) / 2)
    return steepness, at_even_odds[1] / at_even_odds[0], portable_exp(values[1])


@helper
def _mean_log_odds(count: NDArray[np.float64]) -> float:
    total = moment = 0.0
    for k in range(N_BINS):
        total, moment = total + count[k], moment + count[k] * _LOG_ODDS[k]
    return moment / total


@helper
def _tilted(
    usual: NDArray[np.float64],
    log_scale: float,
    tilt: float,
    count: NDArray[np.float64],
    by_tilt: NDArray[np.float64],
) -> float:
    """Fill in a part's counts and their derivatives. Return its factor at log odds of 0."""
    before = after = 0.0
    for k in range(N_BINS):
        count[k] = usual[k] * portable_exp(tilt * _LOG_ODDS[k])
        before, after = before + usual[k], after + count[k]
    factor, mean = portable_exp(log_scale) * before / after, _mean_log_odds(count)
    for k in range(N_BINS):
        count[k] *= factor
        by_tilt[k] = count[k] * (_LOG_ODDS[k] - mean)
    return factor


@helper
def _observe(
    slopes: NDArray[np.float64],
    residual: float,
    variance: float,
    gradient: NDArray[np.float64],
    information: NDArray[np.float64],
) -> None:
    for i in range(4):
        gradient[i] += slopes[i] * residual / variance
        for j in range(4):
            information[i, j] += slopes[i] * slopes[j] / variance


@helper
def _solve(matrix: NDArray[np.float64], vector: NDArray[np.float64]) -> float:
    """Solve in place by Gauss-Jordan elimination, and return the largest absolute value.

    LAPACK is avoided because its rounding depends on the processor.
    """
    for pivot in range(4):
        for row in range(4):
            if row != pivot:
                ratio = matrix[row, pivot] / matrix[pivot, pivot]
                vector[row] -= ratio * vector[pivot]
                for column in range(4):
                    matrix[row, column] -= ratio * matrix[pivot, column]
    largest = 0.0
    for row in range(4):
        vector[row] /= matrix[row, row]
        largest = max(largest, abs(vector[row]))
    return largest
