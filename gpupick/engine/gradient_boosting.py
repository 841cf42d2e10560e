"""Small trees, boosted on the logistic loss. Takes any matrix of binned features.

A sample's score is the sum of its copies' scores, so a classifier trained on rotated and mirrored
features is invariant to those rotations and mirrors.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import SCORE_ONE, Backend, Boosting, FeatureBins, Trees
from gpupick.engine.trees import value_bounds

_SUM_LIMIT = 2.0**30  # weights are scaled so that the sums of derivatives stay below this


@dataclass(frozen=True)
class TreeSettings:
    n_trees: int = 100
    depth: int = 3
    n_bins: int = 64
    features_per_level: int | None = 96  # drawn afresh each time; None searches them all
    learning_rate: float = 0.2
    first_learning_rate: float = 0.8  # large early steps let a cascade reject early
    damping: float = 10.0  # in units of sample weight
    max_step: float = 4.0


def boost_trees(
    backend: Backend,
    matrix: FeatureBins,
    target: NDArray[np.float64],
    weight: NDArray[np.float64],
    settings: TreeSettings,
    rng: np.random.Generator,
    start: NDArray[np.float64] | None = None,
) -> tuple[Trees, NDArray[np.float32]]:
    """Fit log odds to targets in 0..1. Returns the trees, and the log odds after each of them.

    The trees add to `start`. Without it, the first tree includes the prior log odds.
    """
    n_features, n_copies, n_samples = matrix.bins.shape
    prior = 0
    if start is None:
        prior = round(
            np.log((weight * target).sum() / (weight * (1 - target)).sum()) * SCORE_ONE / n_copies
        )
    scale = _SUM_LIMIT / n_copies / weight.sum()
    boosting = Boosting(
        (np.c_[weight, weight * target] * scale).astype(np.float32),
        np.rint(np.zeros(n_samples) if start is None else start * SCORE_ONE).astype(np.int32)
        + prior * n_copies,
        _candidates(n_features, settings, rng),
        _rates(settings),
        damping=float(settings.damping * scale * n_copies),
        most_log_odds=settings.max_step / n_copies,
    )
    found = backend.boost(matrix, boosting)
    bounds = value_bounds(matrix, found.feature, np.zeros_like(found.cut), found.cut)
    leaves = found.leaves.copy()
    leaves[0] += prior
    return Trees(found.feature, bounds, leaves), np.divide(
        found.history, SCORE_ONE, dtype=np.float32
    )


def _rates(settings: TreeSettings) -> NDArray[np.float64]:
    decaying = settings.first_learning_rate / np.sqrt(1 + np.arange(settings.n_trees))
    return np.maximum(decaying, settings.learning_rate)


def _candidates(
    n_features: int, settings: TreeSettings, rng: np.random.Generator
) -> NDArray[np.int32]:
    """Return (n_trees, depth, width) feature numbers, ascending along the last axis."""
    width = min(settings.features_per_level or n_features, n_features)
    n_levels = settings.n_trees * settings.depth
    drawn = [rng.choice(n_features, width, replace=False, shuffle=False) for _ in range(n_levels)]
    return np.sort(np.array(drawn, np.int32)).reshape(settings.n_trees, settings.depth, width)
