"""Weak learners over an (n_features, n_samples) table of 16-bit values, on the host.

Neither draws a random number, so equal data give equal tests.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import VALUE_LIMIT
from gpupick.compiling import compiled
from gpupick.engine.adaboost import WeakLearner, WeakTest

_EPOCHS = 4
_COEFFICIENT_TOTAL = 1 << 14  # a projection of 16-bit values then stays within VALUE_LIMIT


def stump_learner(values: NDArray[np.int16]) -> WeakLearner:
    """Return a learner of the one cut, on any feature, that misclassifies the least weight."""
    order = np.argsort(values, axis=1, kind="stable").astype(np.int32)
    ordered = np.take_along_axis(values, order, axis=1)

    def learn(weights: NDArray[np.int32]) -> WeakTest:
        feature, cut = _best_cut(ordered, order, weights[:, 0] - weights[:, 1])
        return _at_most(feature, cut, values[feature])

    return learn


def perceptron_learner(
    values: NDArray[np.int16], add_feature: Callable[[NDArray[np.int32]], int]
) -> WeakLearner:
    """Return a learner of perceptrons, each a cut on a new feature: a weighted sum of the others.

    `add_feature` is given the sum's coefficients and returns the new feature's number. The cut is
    the best along the sum, so a perceptron is never right less than half of the time.
    """
    spread = np.maximum(values.std(axis=1), 1)
    standard = np.ascontiguousarray((values.T - values.mean(axis=1)) / spread, np.float32)

    def learn(weights: NDArray[np.int32]) -> WeakTest:
        signed = weights[:, 0] - weights[:, 1]
        direction = _averaged_perceptron(standard, signed / np.abs(signed).mean()) / spread
        total = max(np.abs(direction).sum(), 1e-30)
        coefficients = np.trunc(direction * (_COEFFICIENT_TOTAL / total)).astype(np.int32)
        sums = projected(coefficients[None], values)
        order = np.argsort(sums, axis=1, kind="stable").astype(np.int32)
        _, cut = _best_cut(np.take_along_axis(sums, order, axis=1), order, signed)
        return _at_most(add_feature(coefficients), cut, sums[0])

    return learn


def projected(coefficients: NDArray[np.int32], values: NDArray[np.int16]) -> NDArray[np.int32]:
    """Return (n_sums, n_samples). Doubles hold these integers exactly, in any order of adding."""
    return (coefficients.astype(np.float64) @ values.astype(np.float64)).astype(np.int32)


def _at_most(feature: int, cut: int, values: NDArray[Any]) -> WeakTest:
    return WeakTest(feature, np.array([-VALUE_LIMIT, cut], np.int32), values <= np.int32(cut))


@compiled
def _best_cut(
    ordered: NDArray[Any], order: NDArray[np.int32], signed: NDArray[np.int32]
) -> tuple[int, int]:
    """Return the feature and a cut midway between two values. Ties go to the first and lowest."""
    total = signed.sum()
    best_lead, best = abs(total), (0, VALUE_LIMIT)  # the test that every sample passes
    for feature in range(len(ordered)):
        values, samples, lead = ordered[feature], order[feature], -total
        for i in range(len(values) - 1):
            lead += 2 * signed[np.uint32(samples[i])]
            if abs(lead) > best_lead and values[i] < values[i + 1]:
                best_lead, best = abs(lead), (feature, (values[i] + values[i + 1]) // 2)
    return best


@compiled
def _averaged_perceptron(
    samples: NDArray[np.float32], signed: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Start from zero and return the mean of the directions that Rosenblatt's rule goes through."""
    n_samples, n_features = samples.shape
    direction, mean, bias = np.zeros(n_features), np.zeros(n_features), 0.0
    n_steps = _EPOCHS * n_samples
    for step in range(n_steps):
        sample, push = samples[step % n_samples], signed[step % n_samples]
        output = bias
        for i in range(n_features):
            output += direction[i] * sample[i]
        if output * push <= 0:
            lasting = push * (1 - step / n_steps)
            bias += push * np.sqrt(n_features)
            for i in range(n_features):
                direction[i] += push * sample[i]
                mean[i] += lasting * sample[i]
    return mean
