"""Launches features.cu and splits.cu."""

import math

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.cuda.card import WARP, Card, blocks
from gpupick.backends.protocol import (
    VALUE_LIMIT,
    BackendArray,
    Boosted,
    Boosting,
    FeatureBins,
    Splits,
)

# Block shapes and columns, as the kernels define them.
WINDOW_WARPS, FEATURE_WARPS, FEATURES_PER_BLOCK = 8, 16, 128
FILL_THREADS, CUT_THREADS, TREE_THREADS = 512, 256, 1024
INTERVAL_THREADS, TAKE_THREADS, TAKE_ROWS_PER_BLOCK = 256, 256, 4096
FEATURE, LOW, HIGH, TEST_COLUMNS = 0, 1, 2, 4

_FILLING_BLOCKS = 264  # two for each multiprocessor of an H100
_REPLICATED_SLOTS = 4096  # they take 32 KB of shared memory


class Learning(Card):
    def feature_bins(
        self, windows: BackendArray, boxes: NDArray[np.int32], n_bins: int
    ) -> FeatureBins:
        cupy, launch = self._cupy, self._kernels.launch
        n_windows, n_channels, side_px, _ = windows.shape
        n_tiles, tile = blocks(n_windows, WARP), (n_channels, side_px + 1, side_px + 1, WARP)
        strides = (4 * math.prod(tile[1:]), 4 * math.prod(tile[2:]), 4 * WARP)
        with self._on_stream():
            tables = cupy.empty((n_tiles, *tile), np.uint32)
            bins = cupy.empty((*boxes.shape[:2], n_windows), np.uint8)
            ranges = cupy.zeros((len(boxes), 2), np.int32)
            launch(
                "integrate_windows", (n_tiles, n_channels), WINDOW_WARPS * WARP,
                self._on_card(windows), n_windows, side_px, tables,
            )  # fmt: skip
            offsets = self._on_card(protocol.box_offsets(boxes, strides))
            extent = n_tiles * blocks(len(boxes), FEATURES_PER_BLOCK), FEATURE_WARPS * WARP
            features = tables, math.prod(tile), offsets, *boxes.shape[:2], ranges
            launch("feature_ranges", *extent, *features)
            launch("bin_features", *extent, *features, n_bins, n_windows, bins)
        minus_low, high = self.download(ranges)[0].T - VALUE_LIMIT
        return FeatureBins(bins, -minus_low, (high + minus_low) // n_bins + 1, n_bins)

    def boost(self, matrix: FeatureBins, boosting: Boosting) -> Boosted:
        cupy, launch, (n_trees, depth, width) = (
            self._cupy,
            self._kernels.launch,
            boosting.candidates.shape,
        )
        n_samples, n_bins, damping = len(boosting.start), matrix.n_bins, boosting.damping
        n_slices = min(max(_FILLING_BLOCKS // width, 1), blocks(n_samples, FILL_THREADS))
        with self._on_stream():
            search = _Search(self, matrix, boosting.candidates.reshape(-1, width))
            weights, log_odds, logistic = map(
                self._on_card, (boosting.weights, boosting.start, protocol.LOGISTIC)
            )
            derivatives = cupy.empty((n_samples, 2), np.int32)
            histograms = cupy.empty((width, n_slices, n_bins << depth), np.int32)
            leaf_sums = cupy.empty((width, 2, 1 << protocol.MAX_DEPTH), np.int32)
            leaves, history = (cupy.empty((n_trees, n), np.int32) for n in (1 << depth, n_samples))
            for tree, rate in enumerate(boosting.rates):
                launch(
                    "differentiate", blocks(n_samples, TAKE_THREADS), TAKE_THREADS,
                    log_odds, weights, logistic, n_samples, derivatives,
                )  # fmt: skip
                for level, test in enumerate(range(tree * depth, (tree + 1) * depth)):
                    n_slots = n_bins << level
                    n_replicas = min(1 << (_REPLICATED_SLOTS // n_slots).bit_length() - 1, WARP)
                    launch(
                        "sum_derivatives", (width, n_slices), FILL_THREADS,
                        search.bins, *search.leaf.shape, n_bins, derivatives,
                        search.candidates[test], search.leaf, level, n_replicas, histograms,
                        shared_bytes=8 * n_slots * n_replicas,
                    )  # fmt: skip
                    launch(
                        "search_cuts", width, CUT_THREADS, histograms, n_slices, n_bins, level,
                        damping, search.merits, search.bounds, leaf_sums, shared_bytes=8 * n_slots,
                    )  # fmt: skip
                    search.take_best(test, level)
                launch(
                    "add_leaves", 1, TREE_THREADS, leaf_sums, search.tests[test], 1 << depth,
                    search.leaf, *search.leaf.shape, derivatives, damping, boosting.most_log_odds,
                    rate, log_odds, leaves[tree], log_odds := history[tree],
                )  # fmt: skip
        tests, *found = self.download(search.tests, leaves, history)
        tests = tests.reshape(n_trees, depth, TEST_COLUMNS)
        return Boosted(tests[..., FEATURE].copy(), tests[..., HIGH].copy(), *found)

    def best_interval(self, matrix: FeatureBins, weights: NDArray[np.int32]) -> Splits:
        n_features = len(matrix.bins)
        with self._on_stream():
            search = _Search(self, matrix, np.arange(n_features, dtype=np.int32)[None])
            self._kernels.launch(
                "search_intervals", n_features, INTERVAL_THREADS,
                search.bins, *search.leaf.shape, matrix.n_bins, self._on_card(weights),
                search.merits, search.bounds,
            )  # fmt: skip
            search.take_best(0, 0)
        tests, leaf = self.download(search.tests, search.leaf)
        return Splits(tests[:, FEATURE], tests[:, LOW : HIGH + 1], leaf)


class _Search:
    """The device buffers for choosing a test from each row of (n_tests, width) candidates."""

    def __init__(self, card: Card, matrix: FeatureBins, candidates: NDArray[np.int32]) -> None:
        cupy, (n_tests, width) = card._cupy, candidates.shape
        self._kernels = card._kernels
        self.bins, self.candidates = card._on_card(matrix.bins), card._on_card(candidates)
        self.tests = cupy.empty((n_tests, TEST_COLUMNS), np.int32)
        self.leaf = cupy.empty(self.bins.shape[1:], np.uint8)
        self.merits = cupy.empty(width, np.float64)
        self.bounds = cupy.empty((width, 2), np.int32)

    def take_best(self, test: int, level: int) -> None:
        self._kernels.launch(
            "take_best", blocks(self.leaf.size, TAKE_ROWS_PER_BLOCK), TAKE_THREADS,
            self.merits, self.bounds, self.candidates[test], self.merits.size,
            self.bins, self.leaf.size, level, self.tests[test], self.leaf,
        )  # fmt: skip
