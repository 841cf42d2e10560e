"""Counts faint particles by a mixture of two Gaussians, fitted to the peaks' scores.

The general model judges each image alone. If particles barely rise above the noise, it labels only
the clearest, and the pooled scores of all the images give a better count. If particles are clear, a
mixture would count debris as particles too, so it is only allowed to lower the count.

Two Gaussians also fit the skewed scores of noise alone, and call about a quarter of them particles.
So the count is raised only if they fit better than one skew-normal (Azzalini 1985), or as a guess
if most labels are probably wrong.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.engine.template import logistic
from gpupick.particles.training.calibration import Fit

# Particles are faint below the first value and clear above the second. The measure is how many
# standard deviations their mean score lies above the noise's, times the square root of the labels'
# mean weight.
_FAINT_AND_CLEAR = 1.7, 2.2
_FEW_AND_MANY_LABELS = 30, 100  # a few particles cannot be told from the tail of the noise
# The mixture matters less if the images vary widely. The clear ones are then fully labelled, and
# picking calibrates each faint one separately.
_ALIKE_AND_VARIED, _TRUST_IF_VARIED = (0.25, 0.45), 0.15
# What two Gaussians gain over one skew-normal, in log likelihood per peak.
_ONE_AND_TWO_POPULATIONS = 0.005, 0.015
# Labels of a lower mean weight are more often wrong than right, so their count is no guide either.
# Few faint particles then look the same as many fainter ones. A false pick can be dropped later,
# and a missed one is lost, so the larger count is taken.
_LEAST_MEAN_WEIGHT = 0.5
_BINS, _ROUNDS = 64, 100
_MOST_SHARE = 0.95  # the largest share of the peaks that may be particles
_CERTAIN_LOG_ODDS = 50.0


def with_mixture_count(fit: Fit) -> Fit:
    """Return the fit with its odds moved, so that it expects the mixture's number of particles."""
    from scipy.optimize import brentq

    def shifted(log_odds: float) -> Fit:
        intercept = fit.calibration.intercept + log_odds
        return replace(fit, calibration=replace(fit.calibration, intercept=intercept))

    # A peak that overlaps a better one counts only in part.
    weight = shifted(_CERTAIN_LOG_ODDS).probability
    is_particle = fit.probability / weight.clip(1e-12)
    if not 0 < is_particle @ weight < _MOST_SHARE * weight.sum():
        return fit
    score = _winsorised(fit)
    _, (noise, particle), (noise_sd, _) = _components(score, weight, is_particle)
    n_labelled = float(fit.probability.sum())
    in_mixture = mixture_probability(score, weight, is_particle)
    n_mixture = min(float(in_mixture @ weight), _MOST_SHARE * weight.sum())
    mean_weight = np.average(fit.label_weight, weights=fit.label_weight)
    faintness = np.interp(
        (particle - noise) / noise_sd * np.sqrt(mean_weight), _FAINT_AND_CLEAR, (1, 0)
    )
    faintness *= np.interp(_spread_of_labels(fit), _ALIKE_AND_VARIED, (1, _TRUST_IF_VARIED))
    trust = np.interp(fit.total_label_weight, _FEW_AND_MANY_LABELS, (0, 1))
    is_guess = False
    if n_mixture > n_labelled and (trust := trust * faintness):
        gain = _gain_over_skew_normal(score, weight, in_mixture)
        evidence = float(np.interp(gain, _ONE_AND_TWO_POPULATIONS, (0, 1)))
        is_guess = bool(evidence < 1 and mean_weight < _LEAST_MEAN_WEIGHT)
        trust *= 1 if is_guess else evidence
    if not trust:
        return fit
    count = n_labelled + trust * (max(n_mixture, 1) - n_labelled)
    reach = -_CERTAIN_LOG_ODDS, _CERTAIN_LOG_ODDS
    moved = shifted(brentq(lambda log_odds: shifted(log_odds).probability.sum() - count, *reach))
    frequency = fit.label_frequency * n_labelled / count
    return replace(moved, label_frequency=frequency, is_count_a_guess=is_guess)


def _winsorised(fit: Fit) -> NDArray[np.float64]:
    """Clip at the particles' upper Tukey fence, or a few clear objects would take a component."""
    low, high = np.quantile(fit.score, (0.25, 0.75), weights=fit.probability, method="inverted_cdf")
    return fit.score.clip(max=high + 1.5 * (high - low))


def _spread_of_labels(fit: Fit) -> float:
    """Return the standard deviation of the logarithm of each image's share of particles."""
    each = np.split(fit.probability, np.cumsum(fit.n_peaks)[:-1])
    return float(np.std([np.log(own.mean()) for own in each if own.any()]))


def mixture_probability(
    score: NDArray[np.float64], weight: NDArray[np.float64], is_particle: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return each peak's share in the upper component, by expectation-maximisation from these."""
    for _ in range(_ROUNDS):
        count, mean, sd = _components(score, weight, is_particle)
        # Extrapolate the log odds linearly beyond the means, or the wider component wins both
        # tails.
        between = score.clip(*mean)
        log_density = (
            np.log(count / sd)[:, None] - ((between - mean[:, None]) / sd[:, None]) ** 2 / 2
        )
        beyond = (score - between) * (mean[1] - mean[0]) / sd[0] ** 2
        is_particle = logistic(log_density[1] - log_density[0] + beyond)
    return is_particle


def _gain_over_skew_normal(
    score: NDArray[np.float64], weight: NDArray[np.float64], is_particle: NDArray[np.float64]
) -> float:
    """Return the two Gaussians' mean log likelihood, less that of the best skew-normal."""
    from scipy.optimize import minimize
    from scipy.special import log_ndtr

    share, edges = np.histogram(score, _BINS, weights=weight / weight.sum())
    middle = (edges[1:] + edges[:-1]) / 2

    def log_normal(mean: float, sd: float) -> NDArray[np.float64]:
        return -(((middle - mean) / sd) ** 2) / 2 - np.log(sd)

    def cost_of_one(values: NDArray[np.float64]) -> float:
        shape, mean, sd = values[0], values[1], np.exp(values[2])
        return -share @ (np.log(2) + log_normal(mean, sd) + log_ndtr(shape * (middle - mean) / sd))

    count, mean, sd = _components(score, weight, is_particle)
    two = np.logaddexp(
        *(np.log(count[i] / count.sum()) + log_normal(mean[i], sd[i]) for i in (0, 1))
    )
    start = [3, mean[0] - sd[0], np.log(2 * score.std())]
    return float(share @ two + minimize(cost_of_one, start).fun)


def _components(
    score: NDArray[np.float64], weight: NDArray[np.float64], is_particle: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the counts, the means and the standard deviations of noise and of particles."""
    shares = weight * np.array([1 - is_particle, is_particle]) + 1e-12
    count = shares.sum(axis=1)
    mean = (shares * score).sum(axis=1) / count
    variance = (shares * (score - mean[:, None]) ** 2).sum(axis=1) / count
    return np.array([count, mean, np.sqrt(variance + 1e-6)])
