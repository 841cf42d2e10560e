"""Feature matrices and boosting's searches, on every backend."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpupick.backends.parity import random_boxes
from gpupick.backends.protocol import LOGISTIC, SCORE_ONE, Boosting, to_host
from tests.support import backend_named

REFERENCE = backend_named("reference")


def problem(seed, n_windows=131, n_features=11, n_copies=2):
    rng = np.random.default_rng(seed)
    windows = rng.integers(0, 256, (n_windows, 2, 7, 7), np.uint8)
    return rng, windows, random_boxes(rng, (n_features, n_copies), 7, 2)


def assert_same_splits(found, expected):
    for field in ("feature", "bin_bounds", "leaf"):
        assert_array_equal(getattr(found, field), getattr(expected, field))


@pytest.mark.parametrize(("n_windows", "n_bins"), [(1, 4), (65, 37), (531, 256)])
def test_bins_equal_brute_force(backend, n_windows, n_bins):
    _, windows, boxes = problem(n_bins, n_windows)
    values = np.zeros((*boxes.shape[:2], n_windows), np.int64)
    for index in np.ndindex(boxes.shape[:3]):
        channel, x, y, width, height, weight = boxes[index].tolist()
        values[index[:2]] += weight * windows[:, channel, y : y + height, x : x + width].sum(
            (1, 2), int
        )
    matrix = backend.feature_bins(windows, boxes, n_bins)
    assert_array_equal(matrix.low, values.min(axis=(1, 2)))
    expected = (values - matrix.low[:, None, None]) // matrix.step[:, None, None]
    assert expected.max() < n_bins
    assert_array_equal(to_host(backend, matrix.bins), expected)


def boosting_of(rng, n_windows, candidates, weight=10**5, damping=1e5):
    """Every sample starts at even odds."""
    weights = np.sort(rng.integers(0, weight, (n_windows, 2)))[:, ::-1].astype(np.float32)
    start, rates = np.zeros(n_windows, np.int32), np.full(len(candidates), 0.5)
    return Boosting(weights, start, np.int32(candidates), rates, damping, most_log_odds=2.0)


def assert_same_trees(backend, windows, boxes, n_bins, boosting):
    found, expected = (
        one.boost(one.feature_bins(windows, boxes, n_bins), boosting)
        for one in (backend, REFERENCE)
    )
    np.testing.assert_equal(vars(found), vars(expected))
    return found


@pytest.mark.parametrize(
    ("seed", "depth", "n_bins", "n_copies"),
    [(0, 1, 256, 2), (1, 3, 13, 1), (2, 5, 33, 2), (3, 2, 9, 8), (4, 5, 256, 3)],
)
def test_each_level_takes_the_cut_that_brute_force_finds(backend, seed, depth, n_bins, n_copies):
    rng, windows, boxes = problem(seed, n_copies=n_copies)
    candidates = np.sort([rng.permutation(len(boxes))[:3] for _ in range(2 * depth)])
    boosting = boosting_of(rng, len(windows), candidates.reshape(2, depth, 3))
    found = assert_same_trees(backend, windows, boxes, n_bins, boosting)
    bins, (weight, positive) = (
        REFERENCE.feature_bins(windows, boxes, n_bins).bins,
        boosting.weights.T,
    )
    probability = LOGISTIC[len(LOGISTIC) // 2]
    g = np.tile(np.rint(weight * probability - positive), n_copies)
    h = np.tile(np.rint(weight * probability * (1 - probability)), n_copies)

    def gain(leaf):
        return (np.bincount(leaf.ravel(), g) ** 2 / (np.bincount(leaf.ravel(), h) + 1e5)).sum()

    leaf = np.zeros(bins.shape[1:], int)
    for features, feature, cut in zip(candidates, found.feature[0], found.cut[0], strict=False):
        best = max(gain(2 * leaf + (bins[f] <= c)) for f in features for c in range(n_bins))
        leaf = 2 * leaf + (bins[feature] <= cut)
        assert gain(leaf) == pytest.approx(best, rel=1e-12)
    assert_array_equal(found.history[0], found.leaves[0][leaf].sum(axis=0))


def test_a_single_copy_takes_newtons_step_at_the_rate():
    rng, windows, boxes = problem(5, n_copies=1)
    boosting, matrix = (
        boosting_of(rng, len(windows), [[[4]]]),
        REFERENCE.feature_bins(windows, boxes, 8),
    )
    found = REFERENCE.boost(matrix, boosting)
    for passes, vote in enumerate(found.leaves[0]):
        weight, positive = boosting.weights[(matrix.bins[4, 0] <= found.cut[0, 0]) == passes].sum(0)
        newton = (positive - weight / 2) / (weight / 4 + 1e5)
        assert vote / SCORE_ONE == pytest.approx(0.5 * newton, abs=0.01)


def test_ties_go_to_the_earlier_feature(backend):
    rng, windows, boxes = problem(3, n_copies=1)
    matrix = backend.feature_bins(windows, boxes[:1].repeat(41, axis=0), 16)
    assert backend.boost(matrix, boosting_of(rng, len(windows), [[range(3, 41)]])).feature == [[3]]
    pairs = rng.integers(0, 1000, (len(windows), 2), np.int32)
    assert backend.best_interval(matrix, pairs).feature == [0]


@pytest.mark.parametrize("seed", range(4))
def test_interval_is_the_papers_quadratic_discriminant(backend, seed):
    rng, windows, boxes = problem(seed, n_windows=301, n_copies=1)
    positive = rng.random(len(windows)) < 0.4
    windows[positive] = windows[positive] // 2 + 20 * seed
    weight = rng.integers(1, 10**6, len(windows))
    weights = np.stack([weight * positive, weight * ~positive], axis=1).astype(np.int32)
    found = backend.best_interval(backend.feature_bins(windows, boxes, 256), weights)
    matrix = REFERENCE.feature_bins(windows, boxes, 256)
    assert_same_splits(found, REFERENCE.best_interval(matrix, weights))

    def error(values):
        sides = []
        for w in weights.T:
            mean = np.average(values, weights=w)
            variance = np.average((values - mean) ** 2, weights=w) + 1 / 12
            sides.append(
                -np.log(variance) / 2 - (values - mean) ** 2 / (2 * variance) + np.log(w.sum())
            )
        return weight[(sides[0] >= sides[1]) != positive].sum()

    wrong = weight[(found.leaf[0] == 1) != positive].sum()
    assert min(wrong, weight.sum() - wrong) == min(error(bins[0]) for bins in matrix.bins)


def test_sums_at_the_limit_match_the_reference(quick_backend):
    rng, windows, boxes = problem(7, n_windows=2501, n_features=9, n_copies=8)
    boosting = boosting_of(rng, 2501, np.tile(np.arange(9), (3, 4, 1)), damping=5.0)
    boosting.weights[:], boosting.start[:] = 2**27 // 2501, -30 * SCORE_ONE
    assert_same_trees(quick_backend, windows, boxes, 64, boosting)
