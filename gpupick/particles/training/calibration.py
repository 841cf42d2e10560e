"""Fits the probability that a peak is a particle, from labels that mark only some particles.

If the labels are a random sample of the particles, then (Elkan and Noto 2008)

    P(labelled | peak) = label frequency * P(particle | peak).

The frequency and a `Calibration` are fitted together, on peaks whose labels the classifier never
saw. The number of particles and the threshold follow from them.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.engine.suppression import distance_to_better_px
from gpupick.errors import InputError
from gpupick.formats import Picks
from gpupick.particles.detector import Detector
from gpupick.particles.probability import Calibration
from gpupick.particles.training.dataset import TrainingImage
from gpupick.scoring import match

# Log-normal priors, as a median and the standard deviation of the logarithm. They matter only where
# labels are few. Boosting then shrinks the log odds to about 0.6 of what they should be.
_SLOPE_PRIOR = (1.7, 0.25)
_SPACING_PRIOR_DIAMETERS = (0.7, 0.15)
_SPACING_RANGE_DIAMETERS = (0.35, 1.2)
# Two more priors have weights that are shares of the number of labels, up to this many labels.
_PRIOR_LABELS = 80
# Share of labels that may lie on any peak, so that one bad label cannot distort the fit.
_STRAY_SHARE = 0.02
# If no peak scores just below the particles, the data cannot say what such a peak would be. In
# later images it is often a contaminant, so the prior assumes some over this range of scores.
_CONTAMINANT_SHARE, _CONTAMINANT_LOG_ODDS = 0.05, 4.0
_CELL_SCORE, _CELL_DIAMETERS = 0.1, 0.025


@dataclass(frozen=True, eq=False)
class Fit:
    """A calibration, and what it says of the training images.

    The arrays have an entry for each usable peak, and `n_peaks` of them lie in each image.
    `label_weight` is that of the label which a peak found, or 0.
    """

    calibration: Calibration
    label_frequency: float
    score: NDArray[np.float64]
    distance_diameters: NDArray[np.float64]
    label_weight: NDArray[np.float64]
    n_peaks: list[int]
    total_label_weight: float
    is_count_a_guess: bool = False

    @functools.cached_property
    def probability(self) -> NDArray[np.float64]:
        return self.calibration.probability(self.score, self.distance_diameters)

    @property
    def n_particles(self) -> float:
        """How many particles the images hold, including those that gave no peak."""
        return self.total_label_weight / self.label_frequency

    @functools.cached_property
    def expected_f1(self) -> float:
        probability = np.sort(self.probability)[::-1]
        n_picks = np.arange(1, len(probability) + 1)
        return float(min((2 * probability.cumsum() / (n_picks + self.n_particles)).max(), 1))

    @property
    def threshold(self) -> float:
        """The probability that gives the best F1 is half of that F1 (Lipton et al. 2014)."""
        return round(self.expected_f1 / 2, 3)

    @property
    def n_picks(self) -> list[int]:
        by_image = np.split(self.probability >= self.threshold, np.cumsum(self.n_peaks)[:-1])
        return [int(is_picked.sum()) for is_picked in by_image]

    @property
    def recall(self) -> float:
        """The share of the labels that the threshold finds."""
        found = self.label_weight[self.probability >= self.threshold]
        return float(found.sum() / self.total_label_weight)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a learner returns."""

    detector: Detector
    fit: Fit
    is_held_out: bool = True


def fit_calibration(images: list[TrainingImage], peaks: list[Picks], diameter_px: float) -> Fit:
    """Fit to each image's peaks, which come by falling score."""
    reach_px = _SPACING_RANGE_DIAMETERS[1] * diameter_px
    usable = [image.is_usable(found.xy) for image, found in zip(images, peaks, strict=True)]
    # A peak in the border is never selected, but it does suppress its neighbours.
    distance = [
        distance_to_better_px(found.xy, reach_px)[kept] / diameter_px
        for found, kept in zip(peaks, usable, strict=True)
    ]
    peaks = [found[kept] for found, kept in zip(peaks, usable, strict=True)]
    label_weight = [_label_weights(*pair, diameter_px) for pair in zip(peaks, images, strict=True)]
    if not any(weight.any() for weight in label_weight):
        raise InputError("no label was found again, so the labels teach nothing")
    score, apart, weight = map(np.concatenate, ([p.score for p in peaks], distance, label_weight))
    calibration, frequency = maximum_a_posteriori(score, apart, weight)
    total = float(sum(image.label_weight.sum() for image in images))
    return Fit(calibration, frequency, score, apart, weight, list(map(len, peaks)), total)


def maximum_a_posteriori(
    score: NDArray[np.float64],
    distance_diameters: NDArray[np.float64],
    is_labelled: NDArray[np.float64],
) -> tuple[Calibration, float]:
    """Return the calibration and the label frequency that best explain which peaks are labelled."""
    from scipy.optimize import minimize

    priors = np.array([_SLOPE_PRIOR, _SPACING_PRIOR_DIAMETERS])

    weakest, weak = np.quantile(score, (0.02, 0.2), weights=is_labelled, method="inverted_cdf")
    contaminant_score = np.linspace(weakest - _CONTAMINANT_LOG_ODDS, weakest, 16)

    n_prior = min(is_labelled.sum(), _PRIOR_LABELS)
    stray_share = _STRAY_SHARE * n_prior / is_labelled.sum()

    mean_labelled = is_labelled.mean()
    cell_score, cell_distance, n_labelled, n_peaks = _in_cells(
        score, distance_diameters, is_labelled
    )

    def unpacked(values: NDArray[np.float64]) -> tuple[Calibration, float]:
        slope, spacing_diameters, frequency = np.exp(values[:3]).tolist()
        return Calibration(slope, float(-slope * values[3]), spacing_diameters), frequency

    def cost(values: NDArray[np.float64]) -> float:
        calibration, frequency = unpacked(values)
        chance = frequency * calibration.probability(cell_score, cell_distance)
        chance = (1 - stray_share) * chance + stray_share * mean_labelled
        likelihood = n_labelled * np.log(chance) + (n_peaks - n_labelled) * np.log1p(-chance)
        surprise = (values[:2] - np.log(priors[:, 0])) / priors[:, 1]
        as_contaminant = -np.logaddexp(
            0, calibration.slope * contaminant_score + calibration.intercept
        ).mean()
        log_prior = _CONTAMINANT_SHARE * n_prior * as_contaminant - (surprise**2).sum() / 2
        return float(-likelihood.sum() - log_prior)

    # The last value is the score of even odds. It starts below most of the labelled peaks.
    start = [*np.log(priors[:, 0]), np.log(is_labelled[score >= weak].mean()), weak]
    bounds = [(None, None), np.log(_SPACING_RANGE_DIAMETERS), (None, 0), (None, None)]
    return unpacked(minimize(cost, start, method="L-BFGS-B", bounds=bounds).x)


def _in_cells(
    score: NDArray[np.float64], distance: NDArray[np.float64], is_labelled: NDArray[np.float64]
) -> list[NDArray[np.float64]]:
    """Bin similar peaks. Return each cell's mean score, mean distance, labels and peak count."""
    row, column = np.rint(score / _CELL_SCORE), np.rint(distance / _CELL_DIAMETERS)
    cell = np.unique(row * (column.max() + 1) + column, return_inverse=True)[1]
    count = np.bincount(cell).astype(np.float64)
    sums = np.array([np.bincount(cell, each) for each in (score, distance, is_labelled)], float)
    return [sums[0] / count, sums[1] / count, sums[2], count]


def _label_weights(peaks: Picks, image: TrainingImage, diameter_px: float) -> NDArray[np.float64]:
    """Return the weight of the label that each peak finds, or 0."""
    matching = match(peaks.xy, peaks.score, image.label_xy, image.shape_yx, diameter_px)
    return np.r_[image.label_weight, 0][matching.label_index]
