"""Grows trees one after another. Reference: `reference.learning.boost`."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.cpu import splits
from gpupick.backends.protocol import LOGISTIC, NEWTON_LIMIT, Boosted, Boosting, FeatureBins
from gpupick.backends.workers import Workers
from gpupick.compiling import compiled, helper


def boost(workers: Workers, matrix: FeatureBins, boosting: Boosting) -> Boosted:
    (n_trees, depth, width), n_samples = boosting.candidates.shape, len(boosting.start)
    shapes = (depth,), (depth,), (1 << depth,), (n_samples,)
    found = Boosted(*(np.empty((n_trees, *shape), np.int32) for shape in shapes))
    pairs, leaf = np.empty(n_samples, np.int64), np.empty(matrix.bins.shape[1:], np.uint8)
    log_odds, spans, damping = boosting.start, workers.spans(width), boosting.damping

    def search(tree: int, level: int, span: tuple[int, int]) -> tuple[float, int, int]:
        share = boosting.candidates[tree, level, span[0] : span[1]]
        return splits.best_cut(matrix.bins, share, pairs, leaf, 1 << level, matrix.n_bins, damping)

    for tree, rate in enumerate(boosting.rates):
        _differentiate(log_odds, boosting.weights, LOGISTIC, pairs)
        leaf[:] = 0
        for level in range(depth):
            cuts = workers.map(partial(search, tree, level), spans)
            _, feature, cut = max(cuts, key=lambda one: one[0])
            found.feature[tree, level], found.cut[tree, level] = feature, cut
            leaf += leaf + (matrix.bins[feature] <= cut)
        found.history[tree] = log_odds
        log_odds = found.history[tree]
        _add_leaves(
            leaf, pairs, damping, boosting.most_log_odds, rate, found.leaves[tree], log_odds
        )
    return found


@compiled
def _differentiate(
    log_odds: NDArray[np.int32],
    weights: NDArray[np.float32],
    logistic: NDArray[np.float32],
    pairs: NDArray[np.int64],
) -> None:
    """Write the gradients and curvatures as `splits.packed_pairs` does."""
    for i in range(len(pairs)):
        step = (log_odds[i] >> protocol.LOGISTIC_SHIFT) + len(logistic) // 2
        probability = logistic[min(max(step, 0), len(logistic) - 1)]
        expected = weights[i, 0] * probability
        gradient = np.int64(np.rint(expected - weights[i, 1]))
        pairs[i] = (gradient << 32) + np.int64(np.rint(expected * (np.float32(1) - probability)))


@compiled
def _add_leaves(
    leaf: NDArray[np.uint8],
    pairs: NDArray[np.int64],
    damping: float,
    most_log_odds: float,
    rate: float,
    leaves: NDArray[np.int32],
    log_odds: NDArray[np.int32],
) -> None:
    sums, change = np.zeros(len(leaves), np.int64), np.zeros(len(pairs), np.int32)
    for copy in range(len(leaf)):
        for i in range(len(pairs)):
            sums[leaf[copy, i]] += pairs[i]
    slope = squares = curved = 0
    for k in range(len(leaves)):
        gradient, curvature = sums[k] >> 32, np.int32(sums[k])
        newton = min(max(-gradient / (curvature + damping), -NEWTON_LIMIT), NEWTON_LIMIT)
        leaves[k] = np.rint(newton * protocol.NEWTON_ONE)
        slope, squares = slope + gradient * leaves[k], squares + leaves[k] * leaves[k]
    _add_votes(leaf, leaves, change)
    for i in range(len(pairs)):
        curved += np.int32(pairs[i]) * change[i] * change[i]
    step_size = -slope / max(curved + damping * (len(leaf) * squares), 1.0)
    for k in range(len(leaves)):
        step = min(max(leaves[k] * step_size, -most_log_odds), most_log_odds)
        leaves[k] = np.rint(step * rate * protocol.SCORE_ONE)
    _add_votes(leaf, leaves, log_odds)


@helper
def _add_votes(leaf: NDArray[np.uint8], votes: NDArray[np.int32], out: NDArray[np.int32]) -> None:
    for copy in range(len(leaf)):
        for i in range(len(out)):
            out[i] += votes[leaf[copy, i]]
