"""The rounds of default training: scout, hold out, adopt what is surely unlabelled, and learn."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.cpu import CpuBackend
from gpupick.backends.protocol import SCORE_ONE, Backend
from gpupick.engine import haar
from gpupick.engine.gradient_boosting import TreeSettings
from gpupick.engine.soft_cascade import Classifier, learn_classifier
from gpupick.engine.template import fit_template
from gpupick.errors import InputError
from gpupick.formats import Picks
from gpupick.particles.detector import Detector, inverted
from gpupick.particles.training.calibration import Calibration, Outcome, calibrate
from gpupick.particles.training.counting import excess_of, falling_scores, membership, score_around
from gpupick.particles.training.examples import Examples, Geometry, draw_examples
from gpupick.particles.training.images import TrainingImage
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.survey import Survey
from gpupick.progress import Progress

N_FOLDS = 3
_POSITIVES, _NEGATIVES = 4000, 8000  # windows in the last round
_DEPTH, _LEARNING_RATE = 4, 0.2
_DAMPING = 4.0
_MINING_SHARE = 0.3  # of the negatives' weight passes a cascade that only serves training
_COMPLETE_SHARE = 0.7  # labels that cover this much of an image's best picks are all there are
_SPARSE = 3.0  # picks for each label
_DECOY_APART_DIAMETERS = 0.4
_BARELY_ADDED = 1.2  # all labels, over those that the user gave
_FOLD_SHARE = 0.25
_WEAK_RANK = 0.9  # of the picks; the particles there are weak, but particles
_WEAK_MARGIN = 1.5 * SCORE_ONE
_EASY_TREES = 20
_FEATURES_PER_LEVEL = 64
_TAIL_PICKS = 3.5  # times the expected picks stay for those who lower the threshold
_TAIL_LOG_ODDS = (2.5, 5.0)  # but no further below the threshold, on easy and on hard data
_HARD_MISS_SHARE = 0.12
_DIRT_WEIGHT = (1.0, 0.2)  # less on hard data, where it draws trees from the particles
_SCOUT_FEATURES = 500


def train_trees(
    backend: Backend,
    survey: Survey,
    options: TrainingOptions,
    rng: np.random.Generator,
    progress: Progress,
) -> Outcome:
    return _Rounds(backend, survey.geometry, options, rng, progress).run(survey.images)


@dataclass(frozen=True)
class _Rounds:
    """One training. Every random choice comes from `rng`, in an order that no backend changes."""

    backend: Backend
    geometry: Geometry
    options: TrainingOptions
    rng: np.random.Generator
    progress: Progress

    def run(self, images: list[TrainingImage]) -> Outcome:
        self.progress("Scouting for hard examples", 0.1)
        no_hits = [np.zeros(image.shape_yx, np.uint32) for image in images]
        scout = self._lenient(
            self._learn(self._examples(images, no_hits, 0.3), 0.1, _SCOUT_FEATURES)
        )
        scout_hits = self._scan(scout, images)

        hits = self._held_out_hits(images, self._examples(images, scout_hits, 0.7))
        calibration = calibrate(images, self._peaks(scout, images, hits), self.geometry.diameter_px)
        if calibration is None:
            raise InputError("no held-out label was found again, so the labels teach nothing")
        if calibration.n_picks > _SPARSE * _label_weight(images):
            calibration = self._with_decoy_count(calibration, scout, images, scout_hits)
        enriched = _with_adopted(images, calibration)

        self.progress("Boosting the cascade", 0.5)
        # Where a few trees already find every held-out label, more would only slow picking down.
        given = np.concatenate([image.label_weight for image in images])
        doubt = (given * (1 - given)).sum() / given.sum()  # of seeds, which are easy to find again
        difficulty = min((1 - calibration.recall + doubt) / _HARD_MISS_SHARE, 1)
        share = float(np.interp(difficulty, (0, 1), (min(_EASY_TREES / self.options.trees, 1), 1)))
        final = self._learn(
            self._examples(enriched, hits, 1, difficulty), share, self.options.n_features
        )
        self.progress("Setting the threshold", 0.85)
        lenient = replace(self._lenient(final), suppression_px=calibration.suppression_px)
        peaks = self._peaks(lenient, images, self._scan(lenient, images))
        scores, n_picks = falling_scores(peaks), float(calibration.n_picks)
        is_complete = _label_weight(enriched) < _BARELY_ADDED * _label_weight(images)
        threshold = _threshold(scores, calibration, is_complete)
        reach = np.interp(difficulty, (0, 1), _TAIL_LOG_ODDS) * SCORE_ONE
        tail = max(score_around(scores, _TAIL_PICKS * n_picks), threshold - reach)
        return Outcome(
            replace(lenient, cascade=final.cascade(tail / SCORE_ONE), threshold=threshold),
            calibration.recall,
            float((scores >= threshold).sum() / sum(image.share_of_micrograph for image in images)),
            sum(len(a.label_xy) - len(b.label_xy) for a, b in zip(enriched, images, strict=True)),
        )

    def _with_decoy_count(
        self,
        calibration: Calibration,
        scout: Detector,
        images: list[TrainingImage],
        hits: list[NDArray[np.uint32]],
    ) -> Calibration:
        """Few labels can undercount the particles by chance. Decoys give a floor to the count."""
        scout = replace(scout, suppression_px=_DECOY_APART_DIAMETERS * scout.diameter_px)
        negatives = [replace(image, channels=inverted(image.channels)) for image in images]
        decoys = self._peaks(scout, negatives, self._scan(scout, negatives))
        counted = excess_of(self._peaks(scout, images, hits), decoys).n_particles
        most = calibration.n_picks / max(calibration.recall, 0.5)  # decoys cannot tell dirt apart
        return replace(calibration, n_picks=round(np.clip(counted, calibration.n_picks, most)))

    def _examples(
        self,
        images: list[TrainingImage],
        hits: list[NDArray[np.uint32]],
        share: float,
        difficulty: float = 1,
    ) -> Examples:
        counts = round(share * _POSITIVES), round(share * _NEGATIVES)
        dirt = float(np.interp(difficulty, (0, 1), _DIRT_WEIGHT))
        return draw_examples(self.backend, images, hits, self.geometry, *counts, dirt, self.rng)

    def _learn(self, examples: Examples, share: float, n_features: int | None) -> Classifier:
        """Boost this share of the trees, with steps that are longer to match."""
        samples = examples.samples
        window_px, options = self.geometry.window_px, self.options
        features = haar.haar_pool(window_px, tuple(haar.TYPES))
        if n_features is not None:
            features = haar.sample_pool(
                features, window_px, min(n_features, options.n_features or n_features), self.rng
            )
        symmetry: haar.Symmetry = "square" if self.geometry.orientations.count == 1 else "rectangle"
        settings = TreeSettings(
            n_trees=max(2, round(share * options.trees)),
            features_per_level=_FEATURES_PER_LEVEL if n_features else None,
            depth=_DEPTH,
            learning_rate=min(_LEARNING_RATE / np.sqrt(share), 0.5),
            damping=_DAMPING,
        )
        copies = haar.symmetric_copies(features, window_px, symmetry)
        real_weight = samples.weight * (examples.image >= 0)
        start = fit_template(samples.windows, samples.target, real_weight, symmetry == "square")
        return learn_classifier(self.backend, samples, copies, settings, self.rng, start)

    def _lenient(self, classifier: Classifier) -> Detector:
        cascade = classifier.cascade(classifier.log_odds_of_top(_MINING_SHARE))
        return Detector(cascade, self.geometry.orientations, self.geometry.diameter_px)

    def _scan(self, detector: Detector, images: list[TrainingImage]) -> list[NDArray[np.uint32]]:
        return [self._hits(detector, image.channels) for image in images]

    def _hits(self, detector: Detector, channels: NDArray[np.uint8]) -> NDArray[np.uint32]:
        return self.backend.to_host(detector.scan(self.backend, channels[None]))[0]

    def _peaks(
        self, detector: Detector, images: list[TrainingImage], hits: list[NDArray[np.uint32]]
    ) -> list[Picks]:
        host = CpuBackend(1)
        found = self.backend.workers.map(
            lambda image_hits: detector.peaks(host, image_hits[None])[0], hits
        )
        return [
            peaks[image.is_usable(peaks.xy)] for peaks, image in zip(found, images, strict=True)
        ]

    def _held_out_hits(
        self, images: list[TrainingImage], examples: Examples
    ) -> list[NDArray[np.uint32]]:
        """Score each third of every image with trees that never saw it."""
        edges = np.array([_band_edges(image) for image in images])
        band = (examples.row[:, None] >= edges[examples.image, 1:-1]).sum(axis=1)
        fold_of = np.where(examples.image < 0, -1, (band + examples.image) % N_FOLDS)
        hits = [np.zeros(image.shape_yx, np.uint32) for image in images]
        for fold in range(N_FOLDS):
            self.progress("Testing on held-out labels", 0.2 + 0.3 * fold / N_FOLDS)
            detector = self._lenient(
                self._learn(examples[fold_of != fold], _FOLD_SHARE, _SCOUT_FEATURES)
            )
            for i, image in enumerate(images):
                top, bottom = edges[i, (fold - i) % N_FOLDS :][:2]
                above = min(top, self.geometry.window_px)
                rows = image.channels[:, top - above : bottom + self.geometry.window_px]
                hits[i][top:bottom] = self._hits(detector, np.ascontiguousarray(rows))[
                    above : above + bottom - top
                ]
        return hits


def _threshold(scores: NDArray[np.float64], calibration: Calibration, is_complete: bool) -> float:
    """Carry the held-out number of picks over to the last classifier's falling scores."""
    weak_rank = _WEAK_RANK * calibration.n_picks
    weak = score_around(scores, weak_rank)
    # Dirt that training never saw lands in any wide gap below the particles, so stay high in it.
    threshold = max(score_around(scores, calibration.n_picks), min(weak - _WEAK_MARGIN, 0))
    if is_complete:  # few labels score higher in training than new particles will
        threshold = min(threshold, score_around(falling_scores(calibration.peaks), weak_rank))
    return float(round(threshold))


def _label_weight(images: list[TrainingImage]) -> float:
    return float(sum(image.label_weight.sum() for image in images))


def _band_edges(image: TrainingImage) -> NDArray[np.int64]:
    """Return the rows that cut an image into bands with equal numbers of labels."""
    rows = image.label_xy[:, 1] if len(image.label_xy) >= N_FOLDS else np.arange(image.shape_yx[0])
    inner = np.quantile(rows, np.arange(1, N_FOLDS) / N_FOLDS, method="midpoint")
    return np.r_[0, np.rint(inner).clip(0, image.shape_yx[0]), image.shape_yx[0]].astype(np.int64)


def _with_adopted(images: list[TrainingImage], calibration: Calibration) -> list[TrainingImage]:
    """Add confident held-out picks as labels, as far as an image's own labels are incomplete."""
    best = calibration.score_at(calibration.n_picks / 2)
    trios = list(zip(images, calibration.peaks, calibration.is_labelled, strict=True))
    overall = np.concatenate(
        [is_labelled[peaks.score >= best] for _, peaks, is_labelled in trios]
    ).mean()
    enriched = []
    sureness = membership(calibration.peaks, calibration.n_picks, calibration.recall)
    for (image, peaks, is_labelled), sure in zip(trios, sureness, strict=True):
        top = is_labelled[peaks.score >= best]
        coverage = (top.sum() + 10 * overall) / (len(top) + 10)
        weight = sure * ~is_labelled * (1 - (coverage / _COMPLETE_SHARE) ** 2)
        new = peaks[weight > 0]
        enriched.append(
            replace(
                image,
                label_xy=np.r_[image.label_xy, new.xy],
                label_angle_deg=np.r_[image.label_angle_deg, new.angle_deg],
                label_weight=np.r_[image.label_weight, weight[weight > 0]],
            )
        )
    return enriched
