"""The default learner: a matched filter and boosted trees, calibrated on held-out peaks."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Backend
from gpupick.engine import haar
from gpupick.engine.gradient_boosting import TreeSettings
from gpupick.engine.soft_cascade import Classifier, learn_classifier
from gpupick.engine.template import fit_template
from gpupick.particles.detector import Detector
from gpupick.particles.probability import SAME_PARTICLE_DIAMETERS
from gpupick.particles.training.calibration import Fit, Outcome, fit_calibration, with_adopted
from gpupick.particles.training.dataset import TrainingImage, random_stream
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.sampling import (
    Background,
    Examples,
    Geometry,
    draw_backgrounds,
    draw_examples,
)
from gpupick.progress import Progress

Hits = list[NDArray[np.uint32]]  # one (h, w) map for each image

N_FOLDS = 3
_TREES = TreeSettings(
    n_trees=80,
    depth=4,
    features_per_level=64,
    learning_rate=0.25,
    first_learning_rate=0.4,
    damping=3.0,
)
_MAX_LEARNING_RATE = 0.7
_SCOUT_TREES, _LEAST_FOLD_TREES = 8, 26
_QUICK_FEATURES = 500
_EASY_F1 = 0.97  # where the folds' few trees reach this, more would only slow picking down
_MANY_LABELS = 200  # with fewer, more trees would only learn their noise
_SURE_WEIGHT = 0.9  # of the average seed
_PASSING_SHARE = 0.3  # of the samples' weight may pass a cascade
_LEAST_PROBABILITY = 0.01  # a model's cascade rejects the peaks below this


class TreeLearner:
    """Learns again and again, keeping its features, background windows and last detector."""

    def __init__(self, backend: Backend, geometry: Geometry, options: TrainingOptions) -> None:
        self.backend, self.geometry, self.options = backend, geometry, options
        n_quick = min(options.n_features or _QUICK_FEATURES, _QUICK_FEATURES)
        self._features = self._drawn_features(options.n_features)
        self._quick_features = self._drawn_features(n_quick)
        self._fold_trees = min(max(options.trees // 3, _LEAST_FOLD_TREES), options.trees)
        self._backgrounds: dict[tuple[int, tuple[int, int]], Background] = {}
        self._last_detector: Detector | None = None
        self._is_unsure = False

    def learn(self, images: list[TrainingImage], progress: Progress) -> Outcome:
        weight = np.concatenate([image.label_weight for image in images])
        self._is_unsure = np.average(weight, weights=weight) < _SURE_WEIGHT
        progress("Scouting for hard examples", 0.1)
        self._scout(images)
        progress("Testing on held-out labels", 0.2)
        fit = self._held_out(images, images)
        enriched = with_adopted(images, fit, self.geometry.diameter_px)
        if n_adopted := _count(enriched) - _count(images):
            progress("Learning from its own picks too", 0.45)
            fit = self._held_out(enriched, images)

        progress("Boosting the cascade", 0.7)
        n_trees = self._fold_trees if fit.expected_f1 > _EASY_F1 else self._most_trees(enriched)
        classifier = self._boost(
            self._examples(enriched), n_trees, self._most_trees(enriched), self._features
        )
        detector = self._detector(classifier, fit.calibration.score_at(_LEAST_PROBABILITY))
        self._last_detector = detector
        return Outcome(detector, fit, n_adopted=n_adopted)

    def _scout(self, images: list[TrainingImage]) -> None:
        """Give the images that have no background windows yet ones that look like particles."""
        new = [_key(image) not in self._backgrounds for image in images]
        if not any(new):
            return
        detector = self._last_detector
        if detector is None:
            self._mine(images, [np.zeros(image.shape_yx, np.uint32) for image in images])
            n_trees = min(_SCOUT_TREES, self.options.trees)
            scout = self._boost(
                self._examples(images), n_trees, self.options.trees, self._quick_features
            )
            detector = self._detector(scout)
        self._mine(images, [self._hits(detector, image.channels) for image in images])

    def _held_out(self, taught: list[TrainingImage], labelled: list[TrainingImage]) -> Fit:
        """Score each third of every image by trees that never saw it, and calibrate on `labelled`.

        Folds are bands of rows, not sets of labels, so that look-alikes are held out too.
        """
        examples, margin_px = self._examples(taught), self.geometry.window_px
        edges = np.array([_band_edges(image) for image in labelled])
        band = (examples.row[:, None] >= edges[examples.image, 1:-1]).sum(axis=1)
        fold_of = np.where(examples.image < 0, -1, (band + examples.image) % N_FOLDS)
        hits = [np.zeros(image.shape_yx, np.uint32) for image in taught]
        for fold in range(N_FOLDS):
            rest = examples[fold_of != fold]
            if not rest.samples.target.any():  # every label lies in this fold
                rest = examples
            quick = self._boost(
                rest, self._fold_trees, self._most_trees(taught), self._quick_features
            )
            detector = self._detector(quick)
            for i, image in enumerate(taught):
                top, bottom = edges[i, (fold - i) % N_FOLDS :][:2]
                first = max(top - margin_px, 0)
                found = self._hits(detector, image.channels[:, first : bottom + margin_px])
                hits[i][top:bottom] = found[top - first : bottom - first]
        self._mine(taught, hits)
        peaks = self.backend.workers.map(lambda h: detector.peaks(self.backend, h[None])[0], hits)
        return fit_calibration(labelled, peaks, self.geometry.diameter_px)

    def _mine(self, images: list[TrainingImage], hits: Hits) -> None:
        drawn = draw_backgrounds(
            self.backend.workers, images, hits, self.geometry, self.options.seed
        )
        self._backgrounds = dict(zip(map(_key, images), drawn, strict=True))

    def _examples(self, images: list[TrainingImage]) -> Examples:
        backgrounds = [self._backgrounds[_key(image)] for image in images]
        workers, seed = self.backend.workers, self.options.seed
        return draw_examples(workers, images, backgrounds, self.geometry, seed)

    def _drawn_features(self, count: int | None) -> NDArray[np.int32]:
        window_px, rng = self.geometry.window_px, random_stream(self.options.seed, "features")
        features = haar.haar_pool(window_px, tuple(haar.TYPES))
        if count is not None:
            features = haar.sample_pool(features, window_px, count, rng)
        symmetry: haar.Symmetry = "square" if self.geometry.is_round else "rectangle"
        return haar.symmetric_copies(features, window_px, symmetry)

    def _most_trees(self, images: list[TrainingImage]) -> int:
        is_few = self._is_unsure or _count(images) < _MANY_LABELS
        return self._fold_trees if is_few else self.options.trees

    def _boost(
        self, examples: Examples, n_trees: int, in_place_of: int, features: NDArray[np.int32]
    ) -> Classifier:
        """Trees that stand in for more take longer steps, so that the scores are on one scale."""
        rate = _TREES.learning_rate * in_place_of / n_trees
        settings = replace(_TREES, n_trees=n_trees, learning_rate=min(rate, _MAX_LEARNING_RATE))
        if self.options.n_features is None and features is self._features:
            settings = replace(settings, features_per_level=None)
        samples, rng = examples.samples, random_stream(self.options.seed, "boosting")
        real_weight = samples.weight * (examples.image >= 0)
        start = fit_template(samples.windows, samples.target, real_weight, self.geometry.is_round)
        if self._is_unsure:
            # Trees would learn the noise that made these seeds. They only learn what to leave.
            as_filter = 0.5 + np.tanh(start.log_odds / 2) / 2
            samples = replace(samples, target=as_filter * ~examples.is_unwanted)
        return learn_classifier(self.backend, samples, features, settings, rng, start)

    def _detector(self, classifier: Classifier, least_score: float = -np.inf) -> Detector:
        cascade = classifier.cascade(max(least_score, classifier.log_odds_of_top(_PASSING_SHARE)))
        diameter_px = self.geometry.diameter_px
        suppression_px = SAME_PARTICLE_DIAMETERS * diameter_px
        return Detector(cascade, self.geometry.orientations, diameter_px, suppression_px)

    def _hits(self, detector: Detector, channels: NDArray[np.uint8]) -> NDArray[np.uint32]:
        images = np.ascontiguousarray(channels[None])
        return self.backend.to_host(detector.scan(self.backend, images))[0]


def _key(image: TrainingImage) -> tuple[int, tuple[int, int]]:
    """More labels may cut an image to a narrower band, whose windows lie elsewhere."""
    return image.number, image.shape_yx


def _count(images: list[TrainingImage]) -> int:
    return sum(len(image.label_xy) for image in images)


def _band_edges(image: TrainingImage) -> NDArray[np.int64]:
    """Return the rows that cut an image into bands with equal numbers of labels."""
    rows = image.label_xy[:, 1] if len(image.label_xy) >= N_FOLDS else np.arange(image.shape_yx[0])
    inner = np.quantile(rows, np.arange(1, N_FOLDS) / N_FOLDS, method="midpoint")
    return np.r_[0, np.rint(inner).clip(0, image.shape_yx[0]), image.shape_yx[0]].astype(np.int64)
