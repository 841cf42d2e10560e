"""The default learner: a matched filter and boosted trees, calibrated on held-out peaks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import ONE_PIXEL
from gpupick.backends.protocol import CENTRE_Y, Backend, Cascade
from gpupick.engine import haar
from gpupick.engine.cascade import with_stage
from gpupick.engine.gradient_boosting import TreeSettings, boost_trees
from gpupick.engine.soft_cascade import Classifier, Samples, learn_classifier
from gpupick.particles.detector import Detector
from gpupick.particles.probability import SAME_PARTICLE_DIAMETERS
from gpupick.particles.training.calibration import Outcome, fit_calibration
from gpupick.particles.training.dataset import TrainingImage, random_stream
from gpupick.particles.training.options import DEFAULT_FEATURES, TrainingOptions
from gpupick.particles.training.sampling import Examples, Geometry, draw_examples
from gpupick.progress import Progress

N_FOLDS = 3
_TREES = TreeSettings(
    depth=4,
    n_bins=32,
    features_per_level=40,
    learning_rate=0.4,
    first_learning_rate=0.4,
    damping=5.0,
)
_MOST_SUMMED_RATE = 20  # more trees than the default take shorter steps
# With few or uncertain labels, more trees, features or windows would only fit their noise.
MANY_LABELS, _BRIEF_TREES = 200, 20
_SURE_WEIGHT = 0.9  # labels of a lower mean weight count as uncertain
_PASSING_SHARE = 0.7  # the largest share of the samples' weight that passes a cascade
# The final cascade rejects a candidate only if it is too unlikely to be listed as a peak, and also
# too far below a peak of even odds to add to that peak's pooled score.
_LEAST_PROBABILITY, _POOLED_LOG_ODDS = 0.004, 3.5


class TreeLearner:
    """Keeps only its features between calls, so the same labels always give the same detector."""

    def __init__(self, backend: Backend, geometry: Geometry, options: TrainingOptions) -> None:
        self.backend, self.geometry, self.options = backend, geometry, options
        window_px, rng = geometry.window_px, random_stream(options.seed, "features")
        features = haar.haar_pool(window_px, tuple(haar.TYPES))
        drawn = haar.sample_pool(features, window_px, options.n_features or DEFAULT_FEATURES, rng)
        symmetry: haar.Symmetry = "square" if geometry.is_round else "rectangle"
        self._drawn = haar.symmetric_copies(drawn, window_px, symmetry)
        self._pool = (
            None if options.n_features else haar.symmetric_copies(features, window_px, symmetry)
        )

    def extended(
        self, cascade: Cascade, samples: Samples, log_odds: NDArray[np.float64]
    ) -> Cascade:
        """Boost one more stage onto a cascade that gives the samples these log odds."""
        features, rng = self._drawn[::2], random_stream(self.options.seed, "boosting")
        settings = replace(_TREES, n_trees=_BRIEF_TREES, depth=cascade.trees.feature.shape[1])
        matrix = self.backend.feature_bins(samples.windows, features, settings.n_bins)
        trees, _ = boost_trees(
            self.backend, matrix, samples.target, samples.weight, settings, rng, log_odds
        )
        return with_stage(cascade, features, trees)

    def learn(self, images: list[TrainingImage], progress: Progress) -> Outcome:
        progress("Finding candidates", 0.1)
        examples = self._examples(images)
        progress("Boosting the cascade", 0.2)
        folds = self._start_folds(examples, images)
        classifier = self._boost(examples, is_final=True)  # on the threads that the folds leave
        progress("Testing on held-out labels", 0.8)
        detectors, bands = zip(*folds, strict=True)
        candidates = map(np.concatenate, zip(*bands, strict=True))
        peaks = self.backend.workers.map(
            lambda pair: detectors[0].pooled(self.backend, pair[0], pair[1].shape_yx),
            zip(candidates, images, strict=True),
        )
        fit = fit_calibration(images, peaks, self.geometry.diameter_px)
        score_at = fit.calibration.score_at
        least_score = min(score_at(_LEAST_PROBABILITY), score_at(0.5) - _POOLED_LOG_ODDS)
        return Outcome(self._detector(classifier, least_score), fit)

    def _examples(self, images: list[TrainingImage]) -> Examples:
        weight = np.concatenate([image.label_weight for image in images])
        is_unsure = bool(np.average(weight, weights=weight) < _SURE_WEIGHT)
        # Train briefly if the labels are few or uncertain, but not if they are both. Then they
        # weigh so little that each tree takes a short step, and all the trees are needed.
        is_brief = is_unsure != (len(weight) < MANY_LABELS)
        return draw_examples(self.backend, images, self.geometry, self.options.seed, is_brief)

    def _start_folds(
        self, examples: Examples, images: list[TrainingImage]
    ) -> Iterator[tuple[Detector, list[NDArray[np.int32]]]]:
        """Start cross-validation: scan each third of every image with trees that never saw it.

        Folds are bands of rows, not sets of labels, so that hard negatives are held out too.
        """
        edges = np.array([_band_edges(image) for image in images])
        band = (examples.row[:, None] >= edges[examples.image, 1:-1]).sum(axis=1)
        fold_of = np.where(examples.image < 0, -1, (band + examples.image) % N_FOLDS)

        def pick_fold(fold: int) -> tuple[Detector, list[NDArray[np.int32]]]:
            rest = replace(examples, samples=examples.samples[fold_of != fold])
            rest = rest if rest.samples.target.any() else examples  # all labels lie in this fold
            detector = self._detector(self._boost(rest, is_final=False))
            return detector, [
                self._candidates_in_rows(detector, image, *edges[i, (fold - i) % N_FOLDS :][:2])
                for i, image in enumerate(images)
            ]

        return self.backend.workers.start(pick_fold, range(N_FOLDS))

    def _candidates_in_rows(
        self, detector: Detector, image: TrainingImage, top: int, bottom: int
    ) -> NDArray[np.int32]:
        margin_px = self.geometry.window_px // 2
        first = max(top - margin_px, 0)
        rows = np.ascontiguousarray(image.channels[:, first : bottom + margin_px])
        table = detector.candidates(self.backend, rows)
        y = table[:, CENTRE_Y] / ONE_PIXEL + first
        inside = table.compress((top <= y) & (y < bottom), axis=0)
        inside[:, CENTRE_Y] += first * ONE_PIXEL
        return inside

    def _boost(self, examples: Examples, is_final: bool) -> Classifier:
        n_trees = min(self.options.trees, _BRIEF_TREES) if examples.is_brief else self.options.trees
        rate = min(_TREES.learning_rate, _MOST_SUMMED_RATE / n_trees)
        settings = replace(_TREES, n_trees=n_trees, learning_rate=rate)
        features = self._drawn if is_final and not examples.is_brief else self._drawn[::2]
        if is_final and self._pool is not None:
            features, settings = self._pool, replace(settings, features_per_level=None)
        rng, samples = random_stream(self.options.seed, "boosting"), examples.samples
        return learn_classifier(self.backend, samples, features, settings, rng, examples.template)

    def _detector(self, classifier: Classifier, least_score: float = -np.inf) -> Detector:
        cascade = classifier.cascade(max(least_score, classifier.log_odds_of_top(_PASSING_SHARE)))
        orientations, diameter_px = self.geometry.orientations, self.geometry.diameter_px
        suppression_px = SAME_PARTICLE_DIAMETERS * diameter_px
        return Detector(cascade, orientations, diameter_px, suppression_px, on_candidates=True)


def _band_edges(image: TrainingImage) -> NDArray[np.int64]:
    """Return the rows that cut an image into bands with equal numbers of labels."""
    rows = image.label_xy[:, 1] if len(image.label_xy) >= N_FOLDS else np.arange(image.shape_yx[0])
    inner = np.quantile(rows, np.arange(1, N_FOLDS) / N_FOLDS, method="midpoint")
    return np.r_[0, np.rint(inner).clip(0, image.shape_yx[0]), image.shape_yx[0]].astype(np.int64)
