"""The rounds of default training: scout, hold out, adopt what is surely unlabelled, and learn."""

import logging
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import SCORE_ONE, Backend
from gpupick.errors import InputError
from gpupick.particles.detector import Detector, inverted
from gpupick.particles.training.adoption import with_adopted
from gpupick.particles.training.calibration import Calibration, Outcome, calibrate
from gpupick.particles.training.counting import (
    LEAST_EXCESS_SD,
    excess_of,
    falling_scores,
    score_around,
)
from gpupick.particles.training.folds import held_out_hits
from gpupick.particles.training.images import TrainingImage
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.survey import Survey
from gpupick.particles.training.trainer import Hits, Trainer
from gpupick.progress import Progress

_SPARSE = 3.0  # picks for each label
_DECOY_APART_DIAMETERS = 0.4
_MOST_OVER_DECOYS = 1.8
_FEW_LABELS = 30
_BARELY_ADDED = 1.2  # all labels, over those that the user gave

_HARD_MISS_SHARE = 0.12  # of held-out labels; data are easy where none are missed
_EASY_TREES = 20  # more would only slow picking down

_WEAK_RANK = 0.9  # of the picks; the particles there are weak, but particles
_UNSEEN_WEAK = 300  # over the picks, more ranks: few labels have not shown the weakest particle
_WEAK_MARGIN = 1.5 * SCORE_ONE
_TAIL_PICKS = 3.5  # times the expected picks stay for those who lower the threshold,
_TAIL_LOG_ODDS = (2.5, 8.0)  # but no further below it than this, on easy and on hard data

_log = logging.getLogger(__name__)


def train_trees(
    backend: Backend,
    survey: Survey,
    options: TrainingOptions,
    rng: np.random.Generator,
    progress: Progress,
) -> Outcome:
    trainer, images = Trainer(backend, survey.geometry, options, rng), survey.images
    hits, calibration = _held_out(trainer, images, progress)
    enriched = with_adopted(images, calibration, survey.geometry.diameter_px)
    difficulty = _difficulty(images, calibration)

    progress("Boosting the cascade", 0.5)
    share = float(np.interp(difficulty, (0, 1), (min(_EASY_TREES / options.trees, 1), 1)))
    examples = trainer.examples(enriched, hits, 1, difficulty)
    classifier = trainer.learn(examples, share, options.n_features)

    progress("Setting the threshold", 0.85)
    lenient = replace(trainer.lenient(classifier), suppression_px=calibration.suppression_px)
    scores = falling_scores(trainer.peaks(lenient, images, trainer.scan(lenient, images)))
    is_complete = _label_weight(enriched) < _BARELY_ADDED * _label_weight(images)
    threshold = _threshold(scores, calibration, is_complete)
    reach = np.interp(difficulty, (0, 1), _TAIL_LOG_ODDS) * SCORE_ONE
    tail = max(score_around(scores, _TAIL_PICKS * calibration.n_picks), threshold - reach)
    return Outcome(
        replace(lenient, cascade=classifier.cascade(tail / SCORE_ONE), threshold=threshold),
        calibration.recall,
        float((scores >= threshold).sum() / sum(image.share_of_micrograph for image in images)),
        sum(len(a.label_xy) - len(b.label_xy) for a, b in zip(enriched, images, strict=True)),
    )


def _held_out(
    trainer: Trainer, images: list[TrainingImage], progress: Progress
) -> tuple[Hits, Calibration]:
    progress("Scouting for hard examples", 0.1)
    no_hits = [np.zeros(image.shape_yx, np.uint32) for image in images]
    scout = trainer.quick_detector(trainer.examples(images, no_hits, 0.3), share=0.1)
    scout_hits = trainer.scan(scout, images)
    hits = held_out_hits(
        trainer,
        images,
        trainer.examples(images, scout_hits, 0.7),
        lambda done: progress("Testing on held-out labels", 0.2 + 0.3 * done),
    )
    calibration = calibrate(images, trainer.peaks(scout, images, hits), scout.diameter_px)
    if calibration is None:
        raise InputError("no held-out label was found again, so the labels teach nothing")
    if calibration.n_picks > _SPARSE * _label_weight(images):
        counted = _count_against_decoys(trainer, scout, images, scout_hits)
        calibration = replace(calibration, n_picks=_steadied(calibration, counted))
        if _label_weight(images) < _FEW_LABELS:
            _log.warning(
                "With under %d labels the threshold is rough; check a few overlays", _FEW_LABELS
            )
    return hits, calibration


def _steadied(calibration: Calibration, counted: float) -> int:
    """Few labels miscount the particles by chance. Decoys do not, but they count dirt too."""
    if counted < calibration.n_picks:
        return round(min(calibration.n_picks, _MOST_OVER_DECOYS * counted or np.inf))
    return round(min(counted, calibration.n_picks / max(calibration.recall, 0.5)))


def _count_against_decoys(
    trainer: Trainer, detector: Detector, images: list[TrainingImage], hits: Hits
) -> float:
    detector = replace(detector, suppression_px=_DECOY_APART_DIAMETERS * detector.diameter_px)
    negatives = [replace(image, channels=inverted(image.channels)) for image in images]
    decoys = trainer.peaks(detector, negatives, trainer.scan(detector, negatives))
    excess = excess_of(trainer.peaks(detector, images, hits), decoys)
    return excess.n_particles if excess.sd > LEAST_EXCESS_SD else 0


def _difficulty(images: list[TrainingImage], calibration: Calibration) -> float:
    """Return 0 where a few trees find every held-out label, and up to 1 where many are missed."""
    weight = np.concatenate([image.label_weight for image in images])
    doubt = (weight * (1 - weight)).sum() / weight.sum()  # of seeds, which are easy to find again
    return min((1 - calibration.recall + doubt) / _HARD_MISS_SHARE, 1)


def _threshold(scores: NDArray[np.float64], calibration: Calibration, is_complete: bool) -> float:
    """Carry the held-out number of picks over to the last classifier's falling scores."""
    weak_rank = _WEAK_RANK * calibration.n_picks
    weak = score_around(scores, weak_rank)
    # Dirt that training never saw lands in any wide gap below the particles, so stay high in it.
    threshold = max(score_around(scores, calibration.n_picks), min(weak - _WEAK_MARGIN, 0))
    if is_complete:  # few labels score higher in training than new particles will
        rank = min(weak_rank + _UNSEEN_WEAK / calibration.n_picks, calibration.n_picks)
        threshold = min(threshold, score_around(falling_scores(calibration.peaks), rank))
    return float(round(threshold))


def _label_weight(images: list[TrainingImage]) -> float:
    return float(sum(image.label_weight.sum() for image in images))
