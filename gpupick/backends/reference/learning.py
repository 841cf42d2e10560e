"""Features on training windows, and the searches of boosting."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.integral_image import feature_values, integrate
from gpupick.backends.protocol import Boosted, Boosting, FeatureBins, Splits


def feature_bins(windows: NDArray[np.uint8], boxes: NDArray[np.int32], n_bins: int) -> FeatureBins:
    tables = np.ascontiguousarray(np.moveaxis(integrate(windows), 0, -1))
    bins = np.empty((*boxes.shape[:2], len(windows)), np.uint8)
    low, step = np.empty((2, len(boxes)), np.int32)
    for i, copies in enumerate(boxes):
        values = np.array([feature_values(tables, copy, 0, 0) for copy in copies])
        low[i], step[i] = values.min(), np.ptp(values) // n_bins + 1
        bins[i] = (values - low[i]) // step[i]
    return FeatureBins(bins, low, step, n_bins)


def boost(matrix: FeatureBins, boosting: Boosting) -> Boosted:
    log_odds, trees = boosting.start, []
    weight, positive = boosting.weights.T
    for candidates, rate in zip(boosting.candidates, boosting.rates, strict=True):
        step = (log_odds >> protocol.LOGISTIC_SHIFT) + protocol.LOGISTIC_STEPS // 2
        probability = protocol.LOGISTIC.take(step, mode="clip")
        expected = weight * probability
        derivatives = np.rint([expected - positive, expected * (1 - probability)]).T.astype(
            np.int32
        )
        features, cuts, leaf = _best_splits(matrix, derivatives, candidates, boosting.damping)
        steps = _newton_steps(leaf, 1 << len(cuts), derivatives, boosting.damping)
        steps = steps.clip(-boosting.most_log_odds, boosting.most_log_odds)
        leaves = np.rint(steps * rate * protocol.SCORE_ONE).astype(np.int32)
        log_odds = log_odds + leaves[leaf].sum(axis=0, dtype=np.int32)
        trees.append((features, cuts, leaves, log_odds))
    return Boosted(*(np.array(column, np.int32) for column in zip(*trees, strict=True)))


def _best_splits(
    matrix: FeatureBins,
    derivatives: NDArray[np.int32],
    candidates: NDArray[np.int32],
    damping: float,
) -> tuple[list[int], list[int], NDArray[np.int64]]:
    """Return one tree's features and cuts, and the leaf of each copy of each sample."""
    n_bins, leaf = matrix.n_bins, np.zeros(matrix.bins.shape[1:], np.int64)
    features, cuts = [], []
    for level, level_features in enumerate(candidates):
        gains = np.zeros((len(level_features), n_bins))
        for gain, feature in zip(gains, level_features, strict=True):
            sums = _histograms(leaf * n_bins + matrix.bins[feature], derivatives, n_bins << level)
            for g, h in np.moveaxis(sums.reshape(2, -1, n_bins).cumsum(axis=2), 1, 0):
                gain += g * g / (h + damping) + (g[-1] - g) ** 2 / (h[-1] - h + damping)
        best, cut = divmod(int(gains.argmax()), n_bins)
        features.append(level_features[best])
        cuts.append(cut)
        leaf = 2 * leaf + (matrix.bins[features[-1]] <= cut)
    return features, cuts, leaf


def _newton_steps(
    leaf: NDArray[np.int64], n_leaves: int, derivatives: NDArray[np.int32], damping: float
) -> NDArray[np.float64]:
    """Return each leaf's Newton step, scaled by a line search on the sum over all copies."""
    gradient, curvature = _histograms(leaf, derivatives, n_leaves)
    newton = (-gradient / (curvature + damping)).clip(-protocol.NEWTON_LIMIT, protocol.NEWTON_LIMIT)
    steps = np.rint(newton * protocol.NEWTON_ONE).astype(np.int64)
    change = steps[leaf].sum(axis=0)
    bend = derivatives[:, 1] @ (change * change) + damping * (len(leaf) * (steps @ steps))
    return steps * (-(gradient @ steps) / max(bend, 1))


def best_interval(matrix: FeatureBins, weights: NDArray[np.int32]) -> Splits:
    fits = [_discriminant(*_histograms(bins, weights, matrix.n_bins)) for bins in matrix.bins]
    best = int(np.argmin([error for error, _, _ in fits]))
    _, low, high = fits[best]
    leaf = (matrix.bins[best] >= low) & (matrix.bins[best] <= high)
    bounds = np.array([[low, high]], np.int32)
    return Splits(np.array([best], np.int32), bounds, leaf.astype(np.uint8))


def _histograms(slots: NDArray[Any], pairs: NDArray[np.int32], size: int) -> NDArray[np.float64]:
    """Return (2, size) sums of (n, 2) pairs over (n_copies, n) slots. They are exact."""
    return np.array([np.bincount(slots.ravel(), np.tile(w, len(slots)), size) for w in pairs.T])


def _discriminant(
    positive: NDArray[np.float64], negative: NDArray[np.float64]
) -> tuple[float, int, int]:
    """Fit a Gaussian to each histogram; return the error and the narrower one's interval."""
    bins, fits = np.arange(len(positive), dtype=np.float64), []
    for weights in (positive, negative):
        total = max(weights.sum(), 1.0)
        mean = (weights * bins).sum() / total
        variance = (weights * bins * bins).sum() / total - mean * mean + 1 / 12  # within a bin
        fits.append((variance, mean, total))
    if fits[1][0] < fits[0][0]:
        positive, negative, fits = negative, positive, fits[::-1]
    (variance, mean, total), (wide_variance, wide_mean, wide_total) = fits
    log_ratio = _log(total * total * wide_variance / (wide_total * wide_total * variance))
    wins = np.flatnonzero(
        (bins - mean) ** 2 / variance - (bins - wide_mean) ** 2 / wide_variance <= log_ratio
    )
    low, high = (int(wins[0]), int(wins[-1])) if len(wins) else (0, len(bins) - 1)
    wrong = positive.sum() - positive[low : high + 1].sum() + negative[low : high + 1].sum()
    return min(wrong, positive.sum() + negative.sum() - wrong), low, high


def _log(value: float) -> float:
    """A logarithm from + - * / alone, since library logarithms differ between processors."""
    fraction, exponent = math.frexp(value)
    ratio = (fraction - 1) / (fraction + 1)
    series = 0.0
    for odd in range(19, 0, -2):
        series = series * ratio * ratio + 1 / odd
    return 2 * ratio * series + exponent * 0.6931471805599453
