"""Chooses the suppression radius and the number of picks from held-out peaks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.formats import Picks
from gpupick.particles.detector import Detector
from gpupick.particles.suppression import suppress
from gpupick.particles.training.images import TrainingImage
from gpupick.scoring import match

_RADII_DIAMETERS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_AP_TOLERANCE = 0.004
_RANK_BLUR = 0.12  # of a label's log rank; blurring keeps one lucky label from setting the count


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
        scores = np.sort(np.concatenate([peaks.score for peaks in self.peaks]))[::-1]
        return float(scores[min(int(rank), len(scores) - 1)])


def calibrate(
    images: list[TrainingImage], peaks: list[Picks], diameter_px: float
) -> Calibration | None:
    """Return None if no held-out label was found."""
    n_labels, trials = sum(len(image.label_xy) for image in images), []
    for radius in _RADII_DIAMETERS:
        kept = [suppress(found, radius * diameter_px) for found in peaks]
        is_labelled = [
            match(found.xy, found.score, image.label_xy, image.shape_yx, diameter_px).label_index
            >= 0
            for found, image in zip(kept, images, strict=True)
        ]
        order = np.argsort(-np.concatenate([found.score for found in kept]), kind="stable")
        ranks = np.flatnonzero(np.concatenate(is_labelled)[order]) + 1
        if not len(ranks):
            return None
        n_picks, merit = _best_count(ranks, len(order))
        recall = float((ranks <= n_picks).sum() / n_labels)
        trials.append(
            (merit, Calibration(radius * diameter_px, n_picks, recall, kept, is_labelled))
        )
    return _choose(trials, n_labels)


def _choose(trials: list[tuple[float, Calibration]], n_labels: int) -> Calibration:
    best = max(merit for merit, _ in trials)
    return next(
        trial for merit, trial in trials if merit >= best * (1 - _AP_TOLERANCE - 1.5 / n_labels)
    )


def _best_count(ranks: NDArray[np.int64], n_peaks: int) -> tuple[int, float]:
    """Maximise recall**2 / picks, which is precision times recall up to a constant.

    Unlike precision it needs no known negatives, so it serves for partial labels too.
    """
    counts = np.unique(np.geomspace(1, n_peaks, 400).astype(int))
    blur = _RANK_BLUR * np.sqrt(50 / max(len(ranks), 50))
    found = np.searchsorted(
        ranks, counts[:, None] * np.exp(blur * np.linspace(-1, 1, 9)), "right"
    ).mean(axis=1)
    merit = found**2 / counts
    return int(counts[merit.argmax()]), float(merit.max())
