"""Adds a stage of trees to a detector, to follow a few changes to its picks and keep the rest.

Retraining on a model's own picks gives a worse model, so a user's first click would do harm. Here
each candidate's target is its current score, unless a correction changes it.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import ONE_PIXEL
from gpupick.backends.protocol import CENTRE_X, ORIENTATION, SCORE, SCORE_ONE
from gpupick.engine.soft_cascade import Samples
from gpupick.engine.suppression import clear_of
from gpupick.engine.template import logistic
from gpupick.formats import Picks
from gpupick.particles.detector import Detector
from gpupick.particles.probability import Calibration
from gpupick.particles.training.boosting import TreeLearner
from gpupick.particles.training.dataset import TrainingImage, random_stream
from gpupick.particles.training.labels import MIN_LABELS
from gpupick.particles.training.sampling import CLEAR_DIAMETERS, systematic_sample

_PROBABILITY_RANGE = (0.01, 0.95)  # of a place with no pick, and of a sure one
# If more than this share of the picks changes, a new matched filter gains more than retraining
# loses. It gains most when marks propagate to a whole kind of object, so changes at the marked
# places themselves count for less.
_MOST_CHANGED_SHARE, _MARKED_PLACE_WEIGHT = 0.05, 0.5
_WINDOWS, _MAX_COPIES = 3000, 4
_LEAST_IMPORTANCE = 0.01
_CHANGE_WEIGHT = 3  # with less, the trees' damping outweighs a handful of marks


class Change:
    """What marks do to one image, whose labels `before` are a detector's picks.

    `table` holds the detector's candidates.
    """

    def __init__(
        self,
        before: TrainingImage,
        after: TrainingImage,
        mark_xy: NDArray[np.float64],
        table: NDArray[np.int32],
        diameter_px: float,
    ) -> None:
        self.image, self._reach_px = after, CLEAR_DIAMETERS * diameter_px
        self.table = table[after.is_usable(table[:, CENTRE_X:] / ONE_PIXEL)]
        self.xy = self.table[:, CENTRE_X:] / ONE_PIXEL
        self._places = np.r_[after.label_xy, after.mistake_xy]
        self._probability_after = np.r_[after.label_weight, np.zeros(len(after.mistake_xy))]
        self._probability_before = self._values_at(
            before.label_xy, before.label_weight, self._places
        )
        self.n_picks = float(before.label_weight.sum())
        is_marked = self._values_at(mark_xy, np.ones(len(mark_xy)), self._places) > 0
        weight = np.where(is_marked, _MARKED_PLACE_WEIGHT, 1)
        # Squared, so that many small nudges count for less than picks that are overturned.
        change = np.square(self._probability_after - self._probability_before)
        self.n_changed = float((weight * change).sum())
        missed_xy = self._places[is_marked & (self._probability_after > 0)]
        self.n_unseen = (
            len(clear_of(Picks.at(missed_xy), Picks.at(self.xy), self._reach_px))
            if len(missed_xy)
            else 0
        )

    def score_shifts(self, calibration: Calibration) -> NDArray[np.float64]:
        """Return how much higher each candidate should score."""
        after, before = (
            np.log(p / (1 - p))
            for p in np.clip(
                [self._probability_after, self._probability_before], *_PROBABILITY_RANGE
            )
        )
        shift = np.where(self._probability_after > 0, (after - before) / calibration.slope, -np.inf)
        return self._values_at(self._places, shift, self.xy)

    def _values_at(
        self, xy: NDArray[np.float64], values: NDArray[np.float64], at: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Return the value of the nearest point within reach of each place, or 0."""
        from scipy.spatial import cKDTree

        return np.r_[values, 0.0][cKDTree(xy).query(at, distance_upper_bound=self._reach_px)[1]]


def are_slight(changes: list[Change], disagreeing_share: float) -> bool:
    """Return whether trees can make these changes. They cannot raise what the cascade rejects.

    Marks that agree with the detector are a reason to keep it. So the changes are scaled by the
    share of the marks that disagree.
    """
    n_changed, n_picks, n_unseen = np.sum(
        [(c.n_changed, c.n_picks, c.n_unseen) for c in changes], 0
    )
    n_changed *= disagreeing_share
    return bool(n_changed < _MOST_CHANGED_SHARE * n_picks and n_unseen < MIN_LABELS)


def fine_tuned(
    learner: TreeLearner, detector: Detector, calibration: Calibration, changes: list[Change]
) -> Detector:
    """Return the detector with one more stage, whose scores are on the calibration's scale."""
    geometry, even_score = learner.geometry, calibration.score_at(0.5)
    # Centre the log odds on even odds, so that the trees focus on the picks near the threshold.
    log_odds = [change.table[:, SCORE] / SCORE_ONE - even_score for change in changes]
    shifts = learner.backend.workers.map(lambda change: change.score_shifts(calibration), changes)
    targets = [logistic(own + shift) for own, shift in zip(log_odds, shifts, strict=True)]
    importance = [
        np.maximum(now, target) + 2 * np.abs(target - now) + _LEAST_IMPORTANCE
        for now, target in zip(map(logistic, log_odds), targets, strict=True)
    ]
    per_importance = _WINDOWS / sum(own.sum() for own in importance)

    def cut(i: int) -> tuple[Samples, NDArray[np.float64]]:
        change, copies = changes[i], np.minimum(per_importance * importance[i], _MAX_COPIES)
        rng = random_stream(learner.options.seed, "fine-tuning", change.image.number)
        drawn = systematic_sample(copies, rng)
        xy = change.xy[drawn] + rng.uniform(-0.5, 0.5, (len(drawn), 2))
        angle_deg = geometry.angles_near(change.table[drawn, ORIENTATION] * detector.step_deg, rng)
        windows = change.image.windows(xy, angle_deg, geometry.window_px)
        target, start = targets[i][drawn], log_odds[i][drawn]
        weight = (1 + _CHANGE_WEIGHT * abs(target - logistic(start))) / copies[drawn]
        return Samples(windows, target, weight), start

    parts, starts = zip(*learner.backend.workers.map(cut, range(len(changes))), strict=True)
    cascade = learner.extended(
        detector.cascade, Samples.joined(list(parts)), np.concatenate(starts)
    )
    return replace(detector, cascade=cascade)
