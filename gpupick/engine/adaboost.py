"""Discrete AdaBoost, for any features, and a cascade whose stages each score from zero."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import SCORE_LIMIT, SCORE_ONE, Backend, FeatureBins, Stages, Trees
from gpupick.engine.trees import joined, value_bounds

_WEIGHT_TOTAL = 2**30  # weights become integers that sum to about this
_LEAST_ERROR = 1e-4  # keeps a flawless classifier's vote finite


class WeakTest(NamedTuple):
    """An interval test on one feature, and which samples fall inside it."""

    feature: int
    bounds: NDArray[np.int32]
    inside: NDArray[np.bool_]


# Takes each sample's integer weight as a positive and as a negative, (n, 2). Returns the best test.
WeakLearner = Callable[[NDArray[np.int32]], WeakTest]


@dataclass(frozen=True)
class StageSamples:
    """What a stage learns from: the samples that passed the stages before it."""

    learner: WeakLearner
    is_positive: NDArray[np.bool_]


def qda_learner(backend: Backend, matrix: FeatureBins) -> WeakLearner:
    """Return the paper's learner: a quadratic discriminant on the best single feature."""

    def learn(weights: NDArray[np.int32]) -> WeakTest:
        split = backend.best_interval(matrix, weights)
        bounds = value_bounds(matrix, split.feature, *split.bin_bounds.T)
        return WeakTest(int(split.feature[0]), bounds[0], split.leaf[0] == 1)

    return learn


def adaboost(samples: StageSamples, n_rounds: int) -> tuple[Trees, NDArray[np.int64]]:
    """Return one-test trees that vote plus or minus their weight, and the samples' scores."""
    is_positive = samples.is_positive
    classes = np.stack([is_positive, ~is_positive], axis=1)
    weight, score = np.ones(len(is_positive)), np.zeros(len(is_positive), np.int64)
    tests, leaves = [], []
    for _ in range(n_rounds):
        weight /= weight.sum()
        test = samples.learner(
            (np.rint(weight * _WEIGHT_TOTAL)[:, None] * classes).astype(np.int32)
        )
        # A test that is mostly wrong gets a negative vote, which inverts it.
        right = test.inside == is_positive
        error = np.clip(weight[~right].sum(), _LEAST_ERROR, 1 - _LEAST_ERROR)
        beta = error / (1 - error)
        weight[right] *= beta
        vote = round(-np.log(beta) * SCORE_ONE)
        score += np.where(test.inside, vote, -vote)
        tests.append(test)
        leaves.append((-vote, vote))
    feature = np.array([[test.feature] for test in tests], np.int32)
    bounds = np.array([[test.bounds] for test in tests], np.int32)
    return Trees(feature, bounds, np.array(leaves, np.int32)), score


def floor_for_recall(share: float, score: NDArray[np.int64], is_positive: NDArray[np.bool_]) -> int:
    """Return a floor that passes at least this share of positives, midway to the next score."""
    positives = np.sort(score[is_positive])
    lowest_kept = positives[int((1 - share) * len(positives) + 1e-9)]
    lower = score[score < lowest_kept]
    return int(-(-(lowest_kept + lower.max()) // 2) if len(lower) else lowest_kept)


def train_restarting_stages(
    draw: Callable[[tuple[Trees, Stages] | None], StageSamples | None],
    stage_sizes: Sequence[int],
    keep_share: float,
    highest_floor: int = SCORE_LIMIT,
) -> tuple[Trees, Stages]:
    """Train stages one by one, each to pass `keep_share` of its positives.

    `draw` is given the stages so far and mines samples that pass them. It returns None when they
    have run out, which ends the cascade early; it must supply the first stage. A
    `highest_floor` of 0 keeps every stage at least as lenient as its majority vote.
    """
    parts: list[Trees] = []
    floors: list[int] = []
    cascade = None
    for n_rounds in stage_sizes:
        samples = draw(cascade)
        if samples is None:
            break
        trees, score = adaboost(samples, n_rounds)
        parts.append(trees)
        floors.append(min(floor_for_recall(keep_share, score, samples.is_positive), highest_floor))
        ends = np.cumsum([len(part) for part in parts], dtype=np.int32)
        cascade = joined(parts), Stages(ends, np.array(floors, np.int32), np.ones_like(ends))
    assert cascade is not None
    return cascade
