"""Trees on the host: from bins to feature values, joining them, and reading their votes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import VALUE_LIMIT, FeatureBins, Stages, Trees


def value_bounds(
    matrix: FeatureBins,
    feature: NDArray[np.int32],
    first: NDArray[np.int32],
    last: NDArray[np.int32],
) -> NDArray[np.int32]:
    """Return the (..., 2) feature values that span these bins. The end bins are open-ended."""
    low, step = matrix.low[feature], matrix.step[feature]
    least = np.where(first == 0, -VALUE_LIMIT, low + first * step)
    greatest = np.where(last == matrix.n_bins - 1, VALUE_LIMIT, low + (last + 1) * step - 1)
    return np.stack([least, greatest], axis=-1).astype(np.int32)


def joined(parts: Sequence[Trees]) -> Trees:
    """Join trees of one depth over the same features."""
    return Trees(
        np.concatenate([part.feature for part in parts]),
        np.concatenate([part.bounds for part in parts]),
        np.concatenate([part.leaves for part in parts]),
    )


def votes(trees: Trees, values: NDArray[Any]) -> NDArray[np.int32]:
    """Return each tree's (n_trees, n_samples) vote on (n_features, n_samples) values."""
    leaf = np.zeros((len(trees), values.shape[1]), np.uint8)
    for feature, bounds in zip(trees.feature.T, trees.bounds.swapaxes(0, 1), strict=True):
        tested = values[feature]
        leaf += leaf + ((bounds[:, :1] <= tested) & (tested <= bounds[:, 1:]))
    return np.take_along_axis(trees.leaves, leaf, axis=1)


def run_stages(
    trees: Trees, stages: Stages, values: NDArray[Any]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return how many stages each sample passes, and its score in the last stage."""
    all_votes, start = votes(trees, values), 0
    score, n_passed = np.zeros((2, values.shape[1]), np.int64)
    for stage, (end, floor) in enumerate(zip(stages.end, stages.floor, strict=True)):
        score = score * (1 - stages.restart[stage]) + all_votes[start:end].sum(axis=0)
        n_passed += (n_passed == stage) & (score >= floor)
        start = end
    return n_passed, score
