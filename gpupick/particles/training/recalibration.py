"""Carries a first model's calibration over to a corrected one, by matching quantiles.

Corrections change how peaks rank. The number of particles is already known from the corrected
picks. A new fit would estimate it again, and get a different number each time.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Backend, to_host
from gpupick.particles.mixture import Adjustment, Mixture
from gpupick.particles.occupancy import NO_EVIDENCE, Skew, skew_of
from gpupick.particles.particle_model import ParticleModel
from gpupick.particles.probability import Calibration
from gpupick.particles.training.dataset import LEAST_LABEL_WEIGHT, Exposure, TrainingImage

_ROUNDS = 4  # each image's own fit follows the calibration, and in turn moves the probabilities
_LEAST_PEAKS = 8
_MARGIN_LOG_ODDS = 1e-3
# Tolerance, as a share of the picks. In a wide gap of scores, one pick more or less would move the
# cut far.
_SLACK_SHARE = 0.005

Floats = NDArray[np.float64]


class _Peaks:
    """A model's usable peaks in one image."""

    def __init__(self, backend: Backend, model: ParticleModel, exposure: Exposure) -> None:
        assert model.calibration
        detector, image = model.detector, exposure.image
        (peaks,) = detector.detect(backend, np.ascontiguousarray(image.channels[None]))
        distance = model.calibration.distances_diameters(peaks, detector.diameter_px)
        is_usable = image.is_usable(peaks.xy)
        self.score, self.distance = peaks.score[is_usable], distance[is_usable]
        self.area = image.usable.sum() / detector.diameter_px**2
        self.skew: Skew = NO_EVIDENCE
        if model.usual_skew:
            excess = backend.match_excess(exposure.masked.blanked()[None], detector.cascade)
            self.skew = skew_of(to_host(backend, excess)[0])

    def probability(self, model: ParticleModel) -> Floats:
        calibration = model.calibration
        assert calibration
        steepness, factor, _ = Adjustment()
        if model.mixture:
            columns = calibration.log_odds(self.score), calibration.clearance(self.distance)
            steepness, factor, _ = model.mixture.adjustment(
                *columns, self.area, self.skew, model.usual_skew
            )
        return calibration.steeper(steepness).probability(self.score, self.distance, factor)


def recalibrated(
    model: ParticleModel,
    exposures: list[Exposure],
    images: list[TrainingImage],
    threshold: float,
    n_before: int | None = None,
) -> ParticleModel:
    """Return the model, with its probabilities distributed like the images' label weights.

    It then has as many picks at or above `threshold` as there are labels of such weight. A
    retrained model may have learned more than the labels say. So if `n_before`, the number of picks
    before the corrections, is given, a model that moves the count further in the same direction is
    returned unchanged.
    """
    backend = images[0].backend
    each = backend.workers.map(lambda exposure: _Peaks(backend, model, exposure), exposures)
    wanted = np.concatenate([image.label_weight for image in images])
    if n_before is not None:
        n_wanted = np.count_nonzero(wanted >= threshold)
        n_found = sum(np.count_nonzero(p.probability(model) >= model.threshold) for p in each)
        if (n_found - n_wanted) * (n_wanted - n_before) > 0:
            return model
    for _ in range(_ROUNDS):
        found = np.concatenate([peaks.probability(model) for peaks in each])
        line = _line_between(found, wanted, threshold)
        if not line or (line == (1, 0) and threshold == model.threshold):
            break
        assert model.calibration
        steeper = model.calibration.steeper(line[0])
        calibration = replace(steeper, intercept=steeper.intercept + line[1])
        # A fine-tuned model's peaks are spread as the first one's were, so its mixture holds.
        is_refitted = n_before is not None and model.mixture
        mixture = _mixture_of(each, calibration) if is_refitted else model.mixture
        model = replace(model, calibration=calibration, mixture=mixture, threshold=threshold)
    return model


def _line_between(found: Floats, wanted: Floats, threshold: float) -> tuple[float, float] | None:
    """Return the slope and intercept that take log odds to those wanted at the same rank."""
    ranked, wanted = _log_odds(np.sort(found)[::-1]), np.sort(wanted)[::-1][: len(found)]
    n_picks = int(np.count_nonzero(wanted >= threshold))
    if n_picks < _LEAST_PEAKS:
        return None
    is_unsure = (wanted > LEAST_LABEL_WEIGHT) & (wanted < 1 - LEAST_LABEL_WEIGHT)
    x, y, cut = ranked[: len(wanted)], _log_odds(wanted), _log_odds(np.array(threshold))
    has_spread = is_unsure.sum() >= _LEAST_PEAKS and np.ptp(x[is_unsure]) and np.ptp(y[is_unsure])
    slope = y[is_unsure].std() / x[is_unsure].std() if has_spread else 1.0
    # Any cut that gives about this many picks will do, so move only to the nearest such cut.
    slack = math.ceil(_SLACK_SHARE * n_picks)
    lowest = ranked[n_picks + slack] if n_picks + slack < len(ranked) else -np.inf
    found_cut = np.clip(
        cut, lowest + _MARGIN_LOG_ODDS, ranked[n_picks - 1 - slack] - _MARGIN_LOG_ODDS
    )
    return float(slope), float(cut - slope * found_cut)


def _log_odds(probability: Floats) -> Floats:
    probability = probability.clip(1e-6, 1 - 1e-6)
    return np.log(probability / (1 - probability))


def _mixture_of(each: list[_Peaks], calibration: Calibration) -> Mixture | None:
    score = np.concatenate([peaks.score for peaks in each])
    distance = np.concatenate([peaks.distance for peaks in each])
    area = float(sum(peaks.area for peaks in each))
    return Mixture.of(calibration.log_odds(score), calibration.clearance(distance), area)
