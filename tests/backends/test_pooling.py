"""From candidates to peaks, on every backend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

from gpupick.backends import protocol
from gpupick.backends.frames import ONE_PIXEL
from gpupick.backends.protocol import Pooling, to_host
from tests.support import backend_named

DOUBLINGS_PER_SCORE = 1.75


def table_of(xy, score, orientation=0):
    table = np.zeros((len(score), protocol.CANDIDATE_COLUMNS), np.int32)
    table[:, protocol.CENTRE_X :] = np.reshape(xy, (-1, 2)) * ONE_PIXEL
    table[:, protocol.SCORE] = np.multiply(score, protocol.SCORE_ONE)
    table[:, protocol.ORIENTATION], table[:, protocol.WINDOW] = orientation, np.arange(len(table))
    return table


def pooled(backend, table, apart_px):
    """Return the peaks' places, scores and windows."""
    peaks = to_host(backend, backend.pooled(table, (1, 48, 83), Pooling(3, 7, apart_px)))
    xy, score = peaks[:, protocol.CENTRE_X :] / ONE_PIXEL, peaks[:, protocol.SCORE]
    return xy, score / protocol.SCORE_ONE, peaks[:, protocol.WINDOW]


def test_lone_candidates_keep_their_place_and_score(backend):
    xy, score, window = pooled(backend, table_of([[-0.75, 3], [82.75, 47.5]], [-7.3, 2.5]), 5)
    assert_array_equal(xy, [[82.75, 47.5], [-0.75, 3]])
    assert_allclose(score, [2.5, -7.3], atol=1e-4)
    assert_array_equal(window, [1, 0])


def test_equal_neighbours_give_one_peak_with_twice_the_odds(backend):
    _, score, window = pooled(backend, table_of([[9, 9], [9, 9]], [0, 0]), 0)
    assert_allclose(score, [1 / DOUBLINGS_PER_SCORE], atol=1e-4)
    assert window.tolist() == [0]


@pytest.mark.parametrize("seed", range(3))
def test_peaks_follow_the_plain_formula(backend, seed):
    rng = np.random.default_rng(seed)
    places, scores = rng.integers(0, (330, 190), (200, 2)) / 4, rng.normal(0, 2, 200)
    distance = cdist(places, places)
    is_peak = ~((distance <= 3) & (scores > scores[:, None])).any(axis=1)
    weight = (1 - (distance[is_peak] / 7) ** 2).clip(0) * 2 ** (DOUBLINGS_PER_SCORE * scores)
    xy, score, window = pooled(backend, table_of(places, scores), 0)
    assert (np.diff(score) <= 0).all()
    number = np.searchsorted(np.flatnonzero(is_peak), window)
    assert is_peak[window].all() and len(window) >= is_peak.sum() - 5  # some meet at one place
    # Rounding shows only where a far stronger neighbour lies at the kernel's rim.
    error_px = abs(xy - (weight @ places / weight.sum(axis=1)[:, None])[number])
    error = abs(score - np.log2(weight.sum(1))[number] / DOUBLINGS_PER_SCORE)
    assert (np.quantile(error_px, [0.95, 1]) < [0.15, 1]).all()
    assert (np.quantile(error, [0.95, 1]) < [0.08, 0.3]).all()

    apart_xy, _, apart_window = pooled(backend, table_of(places, scores), 5)
    assert pdist(apart_xy).min() > 4.9 > pdist(xy).min()
    to_better_px = np.where(score > score[:, None], cdist(xy, xy), np.inf).min(axis=1)
    assert set(window[to_better_px > 5.1]) <= set(apart_window) <= set(window[to_better_px > 4.9])


@pytest.mark.parametrize("seed", range(6))
def test_every_backend_gives_the_same_bits_in_any_order(backend, seed):
    rng, count = np.random.default_rng(seed), 3 * 5 ** (seed % 3 + 1)
    scores = rng.integers(-3, 3, count) if seed % 2 else rng.normal(0, 10.0**seed / 1000, count)
    table = table_of(rng.uniform(-1, (41, 23), (count, 2)), scores, rng.integers(0, 24, count))
    pooling = Pooling(*rng.uniform((0, 2, 0), (4, 14, 6)))
    table[:, protocol.IMAGE] = np.arange(count) * 3 // count
    expected = backend_named("reference").pooled(table, (3, 23, 41), pooling)
    shuffled = rng.permuted(np.arange(count).reshape(3, -1), axis=1).ravel()
    found = to_host(backend, backend.pooled(table[shuffled], (3, 23, 41), pooling))
    assert_array_equal(found, expected, strict=True)


def test_no_candidates_give_no_peaks(backend):
    assert pooled(backend, table_of([], []), 5)[0].shape == (0, 2)
