"""The default learner: a matched filter and boosted trees, calibrated on held-out peaks."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Backend
from gpupick.engine import haar
from gpupick.engine.gradient_boosting import TreeSettings
from gpupick.engine.soft_cascade import Classifier, learn_classifier
from gpupick.engine.template import logistic, template_scores
from gpupick.formats import Picks
from gpupick.particles.detector import Detector
from gpupick.particles.probability import SAME_PARTICLE_DIAMETERS
from gpupick.particles.training.calibration import Fit, Outcome, fit_calibration, with_adopted
from gpupick.particles.training.dataset import TrainingImage, random_stream
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.sampling import Examples, Geometry, draw_examples
from gpupick.progress import Progress

N_FOLDS = 3
_TREES = TreeSettings(
    n_trees=80,
    depth=4,
    n_bins=32,
    features_per_level=32,
    learning_rate=0.25,
    first_learning_rate=0.4,
    damping=3.0,
)
_MAX_LEARNING_RATE = 0.7
_LEAST_FOLD_TREES = 26
_QUICK_FEATURES = 500
_EASY_F1 = 0.97  # where the folds' few trees reach this, more would only slow picking down
_MANY_LABELS = 200  # with fewer, more trees would only learn their noise
_SURE_WEIGHT = 0.9  # of the average seed
_PASSING_SHARE = 0.9  # of the samples' weight may pass a cascade
_LEAST_PROBABILITY = 0.01  # a model's cascade rejects the peaks below this


class TreeLearner:
    """Keeps only its features between calls, so the same labels always give the same detector."""

    def __init__(self, backend: Backend, geometry: Geometry, options: TrainingOptions) -> None:
        self.backend, self.geometry, self.options = backend, geometry, options
        n_quick = min(options.n_features or _QUICK_FEATURES, _QUICK_FEATURES)
        self._features = self._drawn_features(options.n_features)
        self._quick_features = self._drawn_features(n_quick)
        self._fold_trees = min(max(options.trees // 3, _LEAST_FOLD_TREES), options.trees)

    def learn(self, images: list[TrainingImage], progress: Progress) -> Outcome:
        weight = np.concatenate([image.label_weight for image in images])
        is_unsure = bool(np.average(weight, weights=weight) < _SURE_WEIGHT)
        progress("Finding candidates", 0.1)
        examples, most_trees = self._examples(images, is_unsure)
        progress("Testing on held-out labels", 0.2)
        fit = self._held_out(examples, most_trees, images)
        enriched = with_adopted(images, fit, self.geometry.diameter_px)
        if n_adopted := _count(enriched) - _count(images):
            progress("Learning from its own picks too", 0.45)
            examples, most_trees = self._examples(enriched, is_unsure)
            fit = self._held_out(examples, most_trees, images)

        progress("Boosting the cascade", 0.7)
        n_trees = self._fold_trees if fit.expected_f1 > _EASY_F1 else most_trees
        classifier = self._boost(examples, n_trees, most_trees, self._features)
        detector = self._detector(classifier, fit.calibration.score_at(_LEAST_PROBABILITY))
        return Outcome(detector, fit, n_adopted=n_adopted)

    def _examples(self, images: list[TrainingImage], is_unsure: bool) -> tuple[Examples, int]:
        """Return the examples, and how many trees they can bear."""
        examples = draw_examples(self.backend, images, self.geometry, self.options.seed)
        if is_unsure:
            # Trees would learn the noise that made these seeds. They only learn what to leave.
            as_filter = logistic(template_scores(examples.template, examples.samples.windows))
            samples = replace(examples.samples, target=as_filter * ~examples.is_unwanted)
            examples = replace(examples, samples=samples)
        is_few = is_unsure or _count(images) < _MANY_LABELS
        return examples, self._fold_trees if is_few else self.options.trees

    def _held_out(self, examples: Examples, most_trees: int, images: list[TrainingImage]) -> Fit:
        """Pick each third of every image by trees that never saw it, and calibrate on the labels.

        Folds are bands of rows, not sets of labels, so that look-alikes are held out too.
        """
        edges = np.array([_band_edges(image) for image in images])
        band = (examples.row[:, None] >= edges[examples.image, 1:-1]).sum(axis=1)
        fold_of = np.where(examples.image < 0, -1, (band + examples.image) % N_FOLDS)

        def pick_fold(fold: int) -> tuple[Detector, list[Picks]]:
            rest = replace(examples, samples=examples.samples[fold_of != fold])
            rest = rest if rest.samples.target.any() else examples  # all labels lie in this fold
            detector = self._detector(
                self._boost(rest, self._fold_trees, most_trees, self._quick_features)
            )
            return detector, [
                self._candidates_in_rows(detector, image, *edges[i, (fold - i) % N_FOLDS :][:2])
                for i, image in enumerate(images)
            ]

        workers = self.backend.workers
        detectors, bands = zip(*workers.map(pick_fold, range(N_FOLDS)), strict=True)
        peaks = workers.map(detectors[0].pooled, map(Picks.joined, zip(*bands, strict=True)))
        return fit_calibration(images, peaks, self.geometry.diameter_px)

    def _candidates_in_rows(
        self, detector: Detector, image: TrainingImage, top: int, bottom: int
    ) -> Picks:
        margin_px = self.geometry.window_px
        first = max(top - margin_px, 0)
        rows = np.ascontiguousarray(image.channels[None, :, first : bottom + margin_px])
        (found,) = detector.candidates(self.backend, rows)
        y = found.xy[:, 1] + first
        return replace(found, xy=np.c_[found.xy[:, 0], y])[(top <= y) & (y < bottom)]

    def _drawn_features(self, count: int | None) -> NDArray[np.int32]:
        window_px, rng = self.geometry.window_px, random_stream(self.options.seed, "features")
        features = haar.haar_pool(window_px, tuple(haar.TYPES))
        if count is not None:
            features = haar.sample_pool(features, window_px, count, rng)
        symmetry: haar.Symmetry = "square" if self.geometry.is_round else "rectangle"
        return haar.symmetric_copies(features, window_px, symmetry)

    def _boost(
        self, examples: Examples, n_trees: int, in_place_of: int, features: NDArray[np.int32]
    ) -> Classifier:
        """Trees that stand in for more take longer steps, so that the scores are on one scale."""
        rate = _TREES.learning_rate * in_place_of / n_trees
        settings = replace(_TREES, n_trees=n_trees, learning_rate=min(rate, _MAX_LEARNING_RATE))
        if self.options.n_features is None and features is self._features:
            settings = replace(settings, features_per_level=None)
        rng, samples = random_stream(self.options.seed, "boosting"), examples.samples
        return learn_classifier(self.backend, samples, features, settings, rng, examples.template)

    def _detector(self, classifier: Classifier, least_score: float = -np.inf) -> Detector:
        cascade = classifier.cascade(max(least_score, classifier.log_odds_of_top(_PASSING_SHARE)))
        orientations, diameter_px = self.geometry.orientations, self.geometry.diameter_px
        suppression_px = SAME_PARTICLE_DIAMETERS * diameter_px
        return Detector(cascade, orientations, diameter_px, suppression_px, on_candidates=True)


def _count(images: list[TrainingImage]) -> int:
    return sum(len(image.label_xy) for image in images)


def _band_edges(image: TrainingImage) -> NDArray[np.int64]:
    """Return the rows that cut an image into bands with equal numbers of labels."""
    rows = image.label_xy[:, 1] if len(image.label_xy) >= N_FOLDS else np.arange(image.shape_yx[0])
    inner = np.quantile(rows, np.arange(1, N_FOLDS) / N_FOLDS, method="midpoint")
    return np.r_[0, np.rint(inner).clip(0, image.shape_yx[0]), image.shape_yx[0]].astype(np.int64)
