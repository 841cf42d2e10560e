"""Chooses the suppression radius and the number of picks from held-out peaks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.engine.suppression import suppress
from gpupick.formats import Picks
from gpupick.particles.detector import Detector
from gpupick.particles.training.counting import best_count, falling_scores
from gpupick.particles.training.images import TrainingImage
from gpupick.scoring import match

_RADII_DIAMETERS = (0.3, 0.35, 0.4, 0.5, 0.6, 0.7)
_CLEAR_WIN = 6.0  # in labels' worth of average precision


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a learner returns. `n_adopted` counts the picks that it took as labels."""

    detector: Detector
    held_out_recall: float | None
    picks_per_micrograph: float
    n_adopted: int = 0


@dataclass(frozen=True, eq=False)
class Calibration:
    """`peaks` are each image's held-out peaks; `is_labelled` says which of them found a label."""

    suppression_px: float
    n_picks: int
    recall: float
    peaks: list[Picks]
    is_labelled: list[NDArray[np.bool_]]

    def score_at(self, rank: float) -> float:
        scores = falling_scores(self.peaks)
        return float(scores[min(int(rank), len(scores) - 1)])


def calibrate(
    images: list[TrainingImage], peaks: list[Picks], diameter_px: float
) -> Calibration | None:
    """Return None if no held-out label was found."""
    labels = [image.label_xy[image.label_weight >= 0.5] for image in images]
    n_labels, trials = sum(map(len, labels)), []
    for radius in _RADII_DIAMETERS:
        kept = [suppress(found, radius * diameter_px) for found in peaks]
        is_labelled = [
            match(found.xy, found.score, xy, image.shape_yx, diameter_px).label_index >= 0
            for found, xy, image in zip(kept, labels, images, strict=True)
        ]
        order = np.argsort(-np.concatenate([found.score for found in kept]), kind="stable")
        ranks = np.flatnonzero(np.concatenate(is_labelled)[order]) + 1
        if not len(ranks):
            return None
        n_picks = best_count(ranks, len(order))
        recall = float((ranks <= n_picks).sum() / n_labels)
        # Average precision, up to the share of particles that are labelled.
        merit = (np.arange(1, len(ranks) + 1) / (ranks + 0.1 * n_picks)).sum()
        trials.append(
            (merit, Calibration(radius * diameter_px, n_picks, recall, kept, is_labelled))
        )
    # A wide radius costs close pairs, which few labels cannot show; it must win clearly.
    enough = max(merit for merit, _ in trials) * (1 - _CLEAR_WIN / n_labels)
    return next(trial for merit, trial in trials if merit >= enough)
