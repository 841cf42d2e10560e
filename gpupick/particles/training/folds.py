"""The out-of-fold pass: each third of every image is scored by trees that never saw it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpupick.particles.training.examples import Examples
from gpupick.particles.training.images import TrainingImage
from gpupick.particles.training.trainer import Hits, Trainer

N_FOLDS = 3
_SHARE_OF_TREES = 0.25


def held_out_hits(
    trainer: Trainer,
    images: list[TrainingImage],
    examples: Examples,
    report: Callable[[float], None],
) -> Hits:
    """Folds are bands of rows, not sets of labels, so that look-alikes are held out too."""
    edges = np.array([_band_edges(image) for image in images])
    band = (examples.row[:, None] >= edges[examples.image, 1:-1]).sum(axis=1)
    fold_of = np.where(examples.image < 0, -1, (band + examples.image) % N_FOLDS)
    hits = [np.zeros(image.shape_yx, np.uint32) for image in images]
    margin_px = trainer.geometry.window_px
    for fold in range(N_FOLDS):
        report(fold / N_FOLDS)
        rest = examples[fold_of != fold]
        if not rest.samples.target.any():  # every label lies in this fold
            rest = examples
        detector = trainer.quick_detector(rest, _SHARE_OF_TREES)
        for i, image in enumerate(images):
            top, bottom = edges[i, (fold - i) % N_FOLDS :][:2]
            first = max(top - margin_px, 0)
            found = trainer.hits(detector, image.channels[:, first : bottom + margin_px])
            hits[i][top:bottom] = found[top - first : bottom - first]
    return hits


def _band_edges(image: TrainingImage) -> NDArray[np.int64]:
    """Return the rows that cut an image into bands with equal numbers of labels."""
    rows = image.label_xy[:, 1] if len(image.label_xy) >= N_FOLDS else np.arange(image.shape_yx[0])
    inner = np.quantile(rows, np.arange(1, N_FOLDS) / N_FOLDS, method="midpoint")
    return np.r_[0, np.rint(inner).clip(0, image.shape_yx[0]), image.shape_yx[0]].astype(np.int64)
