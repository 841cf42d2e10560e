"""The steps that every round of default training repeats: draw examples, boost, scan."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Backend
from gpupick.engine import haar
from gpupick.engine.gradient_boosting import TreeSettings
from gpupick.engine.soft_cascade import Classifier, learn_classifier
from gpupick.engine.template import fit_template
from gpupick.formats import Picks
from gpupick.particles.detector import Detector
from gpupick.particles.training.examples import Examples, Geometry, draw_examples
from gpupick.particles.training.images import TrainingImage
from gpupick.particles.training.options import TrainingOptions

Hits = list[NDArray[np.uint32]]  # one (h, w) map for each image

_POSITIVES, _NEGATIVES = 4000, 8000  # windows in the last round
_DEPTH, _LEARNING_RATE, _MAX_LEARNING_RATE, _DAMPING = 4, 0.2, 0.5, 4.0
_FEATURES_PER_LEVEL = 64
_QUICK_FEATURES = 500
_LENIENT_SHARE = 0.3  # of the samples' weight passes a cascade that only serves training
_DIRT_WEIGHT = (1.0, 0.2)  # less on hard data, where it draws trees away from the particles


@dataclass(frozen=True)
class Trainer:
    """Every random choice comes from `rng`, in an order that no backend changes."""

    backend: Backend
    geometry: Geometry
    options: TrainingOptions
    rng: np.random.Generator

    def examples(
        self, images: list[TrainingImage], hits: Hits, share: float, difficulty: float = 1
    ) -> Examples:
        """Draw this share of a last round's windows."""
        counts = round(share * _POSITIVES), round(share * _NEGATIVES)
        dirt = float(np.interp(difficulty, (0, 1), _DIRT_WEIGHT))
        return draw_examples(self.backend, images, hits, self.geometry, *counts, dirt, self.rng)

    def learn(self, examples: Examples, share: float, n_features: int | None) -> Classifier:
        """Boost this share of the trees, with steps that are longer to match."""
        samples, window_px = examples.samples, self.geometry.window_px
        features = haar.haar_pool(window_px, tuple(haar.TYPES))
        if n_features is not None:
            features = haar.sample_pool(features, window_px, n_features, self.rng)
        is_round = self.geometry.orientations.count == 1
        copies = haar.symmetric_copies(features, window_px, "square" if is_round else "rectangle")
        settings = TreeSettings(
            n_trees=max(2, round(share * self.options.trees)),
            features_per_level=_FEATURES_PER_LEVEL if n_features else None,
            depth=_DEPTH,
            learning_rate=min(_LEARNING_RATE / np.sqrt(share), _MAX_LEARNING_RATE),
            damping=_DAMPING,
        )
        real_weight = samples.weight * (examples.image >= 0)
        start = fit_template(samples.windows, samples.target, real_weight, is_round)
        return learn_classifier(self.backend, samples, copies, settings, self.rng, start)

    def quick_detector(self, examples: Examples, share: float) -> Detector:
        n_features = min(self.options.n_features or _QUICK_FEATURES, _QUICK_FEATURES)
        return self.lenient(self.learn(examples, share, n_features))

    def lenient(self, classifier: Classifier) -> Detector:
        """Return a detector that rejects only the plainest background."""
        cascade = classifier.cascade(classifier.log_odds_of_top(_LENIENT_SHARE))
        return Detector(cascade, self.geometry.orientations, self.geometry.diameter_px)

    def hits(self, detector: Detector, channels: NDArray[np.uint8]) -> NDArray[np.uint32]:
        images = np.ascontiguousarray(channels[None])
        return self.backend.to_host(detector.scan(self.backend, images))[0]

    def scan(self, detector: Detector, images: list[TrainingImage]) -> Hits:
        return [self.hits(detector, image.channels) for image in images]

    def peaks(self, detector: Detector, images: list[TrainingImage], hits: Hits) -> list[Picks]:
        found = self.backend.workers.map(
            lambda one: detector.peaks(self.backend, one[None])[0], hits
        )
        return [
            peaks[image.is_usable(peaks.xy)] for peaks, image in zip(found, images, strict=True)
        ]
