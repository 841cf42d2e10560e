"""Chooses the suppression radius and the number of picks from held-out peaks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.engine.suppression import suppress
from gpupick.formats import Picks
from gpupick.particles.detector import Detector
from gpupick.particles.training.images import TrainingImage
from gpupick.scoring import match

_RADII_DIAMETERS = (0.3, 0.35, 0.4, 0.5, 0.6, 0.7)
_CLEAR_WIN = 6.0  # in labels' worth of average precision
_SOFTNESS = 1.0
_LEAST_RECALL = 0.3  # below it, a label or two among the very best peaks would win
_LEAST_SURE = 0.05
_SHARPNESS = 3.0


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
        n_picks = _best_count(ranks, len(order))
        recall = float((ranks <= n_picks).sum() / n_labels)
        # Average precision, up to the share of particles that are labelled.
        merit = (np.arange(1, len(ranks) + 1) / (ranks + 0.1 * n_picks)).sum()
        trials.append(
            (merit, Calibration(radius * diameter_px, n_picks, recall, kept, is_labelled))
        )
    # A wide radius costs close pairs, which few labels cannot show; it must win clearly.
    enough = max(merit for merit, _ in trials) * (1 - _CLEAR_WIN / n_labels)
    return next(trial for merit, trial in trials if merit >= enough)


def score_around(falling_scores: NDArray[np.float64], rank: float) -> float:
    """Return the mean score near a rank. Where scores have a gap there, that is its middle."""
    first = min(int(0.9 * rank), len(falling_scores) - 1)
    return float(falling_scores[first : int(1.1 * rank) + 2].mean())


def membership(peaks: list[Picks], count: float, clarity: float) -> list[NDArray[np.float64]]:
    """Return how surely, 0..1, each peak is among the `count` true particles.

    `clarity`, 0..1, says how well particles stand apart from the noise. Where they do not, a hard
    cut would teach a classifier nothing about the order on either side of it.
    """
    scores = np.sort(np.concatenate([found.score for found in peaks]))[::-1]
    middle = score_around(scores, count)
    width = max(
        (score_around(scores, count / 2) - middle) * max(_SOFTNESS * (1 - clarity), 0.15), 1e-9
    )
    sure = [0.5 + np.tanh((found.score - middle) / width / 2) / 2 for found in peaks]
    return [np.maximum(share - _LEAST_SURE, 0) / (1 - _LEAST_SURE) for share in sure]


def _best_count(ranks: NDArray[np.int64], n_peaks: int) -> int:
    """Maximise recall**2 / picks, which is precision times recall up to a constant.

    Unlike precision it needs no known negatives, so it serves for partial labels too. With few
    labels the maximum is flat and ragged, so the middle of its top is taken.
    """
    counts = np.unique(np.geomspace(1, n_peaks, 1000).astype(int))
    found = np.searchsorted(ranks, counts, "right")
    merit = found**2.0 / counts * (found >= _LEAST_RECALL * len(ranks))
    odds = (merit / merit.max()) ** (_SHARPNESS * np.sqrt(len(ranks))) * np.gradient(
        np.log(np.r_[counts, counts[-1] + 1])
    )[:-1]
    return round(float(np.exp((odds * np.log(counts)).sum() / odds.sum())))
