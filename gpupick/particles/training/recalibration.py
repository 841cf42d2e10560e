"""Shifts a corrected model's log odds, so that it keeps the first model's count of particles.

Corrections change how peaks rank. The number of particles is already known from the corrected
picks. A new fit would estimate it again, and get a different number each time.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Backend, to_host
from gpupick.formats import Picks
from gpupick.particles.masks import is_masked
from gpupick.particles.mixture import Adjustment, Mixture
from gpupick.particles.occupancy import NO_EVIDENCE, Skew, skew_of
from gpupick.particles.particle_model import ParticleModel
from gpupick.particles.probability import Calibration
from gpupick.particles.training.corrections import Corrected
from gpupick.particles.training.dataset import Exposure, TrainingImage
from gpupick.particles.training.label_propagation import SAME_PLACE_DIAMETERS

_MOST_SHIFT_LOG_ODDS, _HALVINGS = 2.0, 8
_SLACK_SHARE = 0.01  # of the picks; in a wide gap, one pick more or less would move the cut far

Floats = NDArray[np.float64]


class _Peaks:
    """A model's unmasked peaks in one image, judged as picking does it."""

    def __init__(
        self, backend: Backend, model: ParticleModel, exposure: Exposure, mark_xy: Floats
    ) -> None:
        assert model.calibration
        detector, image = model.detector, exposure.image
        (peaks,) = detector.detect(backend, np.ascontiguousarray(image.channels[None]))
        peaks = peaks[~is_masked(exposure.masked.mask, peaks.xy)]
        self._mark_xy, self._reach_px = mark_xy, SAME_PLACE_DIAMETERS * detector.diameter_px
        self.score, self._is_counted = peaks.score, image.is_usable(peaks.xy) & self.is_free(peaks)
        self.distance = model.calibration.distances_diameters(peaks, detector.diameter_px)
        self.area = exposure.masked.n_unmasked / detector.diameter_px**2
        self.skew: Skew = NO_EVIDENCE
        if model.usual_skew:
            excess = backend.match_excess(exposure.masked.blanked()[None], detector.cascade)
            self.skew = skew_of(to_host(backend, excess)[0])

    def is_free(self, picks: Picks) -> NDArray[np.bool_]:
        """Return which have no mark."""
        from scipy.spatial import cKDTree

        return cKDTree(self._mark_xy).query(picks.xy)[0] >= self._reach_px

    def probability(self, model: ParticleModel) -> Floats:
        calibration = model.calibration
        assert calibration
        steepness, factor, _ = Adjustment()
        if model.mixture:
            columns = calibration.log_odds(self.score), calibration.clearance(self.distance)
            steepness, factor, _ = model.mixture.adjustment(
                *columns, self.area, self.skew, model.usual_skew
            )
        own = calibration.steeper(steepness)
        return own.probability(self.score, self.distance, factor)[self._is_counted]


def recalibrated(
    model: ParticleModel, exposures: list[Exposure], corrected: Corrected, threshold: float
) -> ParticleModel:
    """Return the model, calibrated so that it picks about as many as the corrections leave.

    Only picks away from the marks count, as those overrule the model anyway. There are at most as
    many as the marks' look-alikes leave. Those that they add are guesses, so none is forced.
    A model that was trained anew may have learned to drop more. `threshold` is the first model's.
    """
    backend, is_new = corrected.images[0].backend, not corrected.tuned
    pairs = list(zip(exposures, corrected.overruled_xy, strict=True))
    each = backend.workers.map(lambda pair: _Peaks(backend, model, *pair), pairs)

    def count_labels(images: list[TrainingImage]) -> int:
        picked = (Picks.at(i.label_xy[i.label_weight >= threshold]) for i in images)
        return sum(int(peaks.is_free(own).sum()) for peaks, own in zip(each, picked, strict=True))

    n_before, n_after = count_labels(corrected.before), count_labels(corrected.images)
    least, most = min(n_before, n_after), n_after
    if is_new and n_after < n_before:
        least = 0
    slack = math.ceil(_SLACK_SHARE * most)

    def excess(tried: ParticleModel) -> int:
        count = sum(int((peaks.probability(tried) >= tried.threshold).sum()) for peaks in each)
        return count - min(max(count, least - slack), most + slack)

    def shifted(log_odds: float) -> ParticleModel:
        assert model.calibration
        calibration = replace(model.calibration, intercept=model.calibration.intercept + log_odds)
        mixture = model.mixture and _mixture_of(each, calibration)
        return replace(model, calibration=calibration, mixture=mixture)

    if not (direction := -int(np.sign(excess(model)))):
        return model
    # Each image's own fit follows the shift, so the least one that will do is found by bisection.
    too_little, enough = 0.0, direction * _MOST_SHIFT_LOG_ODDS
    for _ in range(_HALVINGS):
        middle = (too_little + enough) / 2
        if direction * excess(shifted(middle)) < 0:
            too_little = middle
        else:
            enough = middle
    return shifted(enough)


def _mixture_of(each: list[_Peaks], calibration: Calibration) -> Mixture | None:
    score = np.concatenate([peaks.score for peaks in each])
    distance = np.concatenate([peaks.distance for peaks in each])
    area = float(sum(peaks.area for peaks in each))
    return Mixture.of(calibration.log_odds(score), calibration.clearance(distance), area)
