"""The search for the best split in each boosting round. Reference: `reference.learning`."""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.compiling import compiled

_AT_ONCE = 4  # features that share one pass over the samples
_LOW_HALF = (1 << 32) - 1


def packed_pairs(pairs: NDArray[np.int32]) -> NDArray[np.int64]:
    """Pack (n, 2) pairs so that one addition sums both. The second must not be negative."""
    return (pairs[:, 0].astype(np.int64) << 32) + pairs[:, 1]


@compiled
def best_cut(
    bins: NDArray[np.uint8],
    features: NDArray[np.int32],
    pairs: NDArray[np.int64],
    leaf: NDArray[np.uint8],
    n_leaves: int,
    n_bins: int,
    damping: float,
) -> tuple[float, int, int]:
    """Return the best gain among `features`, with its feature and the last bin below the cut."""
    best = (-1.0, 0, 0)
    sums, gains = np.empty((2, n_leaves * n_bins), np.int64), np.empty(n_bins)
    running, joint = np.empty(n_bins, np.int64), np.empty((n_leaves * n_bins, n_bins), np.int64)
    for first in range(0, len(features), 2):
        group = features[first : first + 2]
        _fill_joint_histogram(bins[group[0]], bins[group[-1]], pairs, leaf, joint)
        _fill_marginals(joint, sums)
        for i in range(len(group)):
            gains[:] = 0
            for node in range(n_leaves):
                total, first_slot = 0, np.uint64(node * n_bins)
                for cut in range(n_bins):
                    total += sums[i, first_slot + np.uint64(cut)]
                    running[cut] = total
                for cut in range(n_bins):
                    below, above = running[cut], total - running[cut]
                    g_below, h_below = float(np.int32(below >> 32)), float(np.int32(below))
                    g_above, h_above = float(np.int32(above >> 32)), float(np.int32(above))
                    gain = g_below * g_below / (h_below + damping)
                    gains[cut] += gain + g_above * g_above / (h_above + damping)
            for cut in range(n_bins):
                if gains[cut] > best[0]:
                    best = (gains[cut], numba.int64(group[i]), cut)
    return best


@compiled
def best_discriminant(
    bins: NDArray[np.uint8], start: int, stop: int, pairs: NDArray[np.int64], n_bins: int
) -> tuple[int, int, int, int]:
    """Return the least error among features [start, stop), with its feature and interval."""
    best = (1 << 62, 0, 0, 0)
    sums = np.empty((_AT_ONCE, n_bins), np.int64)
    features = np.arange(start, stop, dtype=np.int32)
    for first in range(0, len(features), _AT_ONCE):
        group = features[first : first + _AT_ONCE]
        _fill_histograms(bins, group, pairs, sums)
        for i in range(len(group)):
            error, low, high = _discriminant(sums[i])
            if error < best[0]:
                best = (error, numba.int64(group[i]), low, high)
    return best


@compiled
def _fill_joint_histogram(
    first: NDArray[np.uint8],
    second: NDArray[np.uint8],
    pairs: NDArray[np.int64],
    leaf: NDArray[np.uint8],
    joint: NDArray[np.int64],
) -> None:
    """Sum the pairs by [leaf and first feature's bin, second feature's bin].

    One addition then serves two features, and consecutive additions seldom stall on one entry.
    """
    entries, slots = joint.ravel(), np.empty(leaf.shape, np.uint32)
    entries[:], n_bins = 0, np.uint32(joint.shape[1])
    for copy in range(len(leaf)):  # a separate loop, so that it is vectorised
        nodes, rows, columns, own = leaf[copy], first[copy], second[copy], slots[copy]
        for sample in range(len(pairs)):
            own[sample] = (nodes[sample] * n_bins + rows[sample]) * n_bins + columns[sample]
    n_in_fours = len(leaf) - len(leaf) % 4  # each pair is loaded once for four copies
    for copy in range(0, n_in_fours, 4):
        a, b, c, d = slots[copy], slots[copy + 1], slots[copy + 2], slots[copy + 3]
        for sample in range(len(pairs)):
            pair = pairs[sample]
            entries[a[sample]] += pair
            entries[b[sample]] += pair
            entries[c[sample]] += pair
            entries[d[sample]] += pair
    for own in slots[n_in_fours:]:
        for sample in range(len(pairs)):
            entries[own[sample]] += pairs[sample]


@compiled
def _fill_marginals(joint: NDArray[np.int64], sums: NDArray[np.int64]) -> None:
    """Write the marginal histograms of the two features, leaf by leaf."""
    n_bins = joint.shape[1]
    sums[1] = 0
    for row in range(len(joint)):
        total, first_slot = 0, np.uint64(row - row % n_bins)
        for column in range(np.uint64(n_bins)):
            pair = joint[row, column]
            total += pair
            sums[1, first_slot + column] += pair
        sums[0, row] = total


@compiled
def _fill_histograms(
    bins: NDArray[np.uint8],
    group: NDArray[np.int32],
    pairs: NDArray[np.int64],
    sums: NDArray[np.int64],
) -> None:
    """Fill one histogram per feature. A discriminant has too many bins for a joint one."""
    sums[:] = 0
    sum0, sum1, sum2, sum3, last = sums[0], sums[1], sums[2], sums[3], len(group) - 1
    for copy in range(bins.shape[1]):
        bins0, bins1 = bins[group[0], copy], bins[group[min(1, last)], copy]
        bins2, bins3 = bins[group[min(2, last)], copy], bins[group[last], copy]
        for sample in range(len(pairs)):
            # Reads come first, as the compiler must assume that a write could alter them.
            pair, a, b = pairs[sample], bins0[sample], bins1[sample]
            c, d = bins2[sample], bins3[sample]
            sum0[a] += pair
            sum1[b] += pair
            sum2[c] += pair
            sum3[d] += pair


@compiled
def _discriminant(sums: NDArray[np.int64]) -> tuple[int, int, int]:
    narrow, wide = _gaussian(sums, 32), _gaussian(sums, 0)
    if wide[0] < narrow[0]:
        narrow, wide = wide, narrow
    (variance, mean, total), (wide_variance, wide_mean, wide_total) = narrow, wide
    log_ratio = _log(total * total * wide_variance / (wide_total * wide_total * variance))
    low, high = len(sums), -1
    for i in range(len(sums)):
        off, wide_off = i - mean, i - wide_mean
        if off * off / variance - wide_off * wide_off / wide_variance <= log_ratio:
            low, high = min(low, i), i
    if high < 0:
        low, high = 0, len(sums) - 1
    inside = sums[low : high + 1].sum()
    outside = sums.sum() - inside
    error = min((outside >> 32) + (inside & _LOW_HALF), (inside >> 32) + (outside & _LOW_HALF))
    return error, low, high


@compiled
def _gaussian(sums: NDArray[np.int64], shift: int) -> tuple[float, float, float]:
    count = first = second = 0
    for i in range(len(sums)):
        weight = (sums[i] >> shift) & _LOW_HALF
        count, first, second = count + weight, first + weight * i, second + weight * i * i
    total = float(max(count, 1))
    mean = first / total
    return second / total - mean * mean + 1 / 12, mean, total


@compiled
def _log(value: float) -> float:
    fraction, exponent = math.frexp(value)
    ratio = (fraction - 1) / (fraction + 1)
    series = 0.0
    for odd in range(19, 0, -2):
        series = series * ratio * ratio + 1 / odd
    return 2 * ratio * series + exponent * 0.6931471805599453
