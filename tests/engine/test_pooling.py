"""From candidates to peaks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

from gpupick.backends import protocol
from gpupick.backends.frames import ONE_PIXEL
from gpupick.engine.pooling import _DOUBLINGS_PER_SCORE, pooled_peaks


def table_of(xy, score, orientation=0):
    table = np.zeros((len(score), protocol.CANDIDATE_COLUMNS), np.int32)
    table[:, protocol.CENTRE_X :] = np.reshape(xy, (-1, 2)) * ONE_PIXEL
    table[:, protocol.SCORE] = np.multiply(score, protocol.SCORE_ONE)
    table[:, protocol.ORIENTATION] = orientation
    return table


def test_lone_candidates_keep_their_place_score_and_angle():
    table = table_of([[-0.25, 3], [40.5, 17.25]], [-7.3, 2.5], [3, 1])
    xy, score, angle_deg = pooled_peaks(table, 3.0, 7.0, 5.0, 15.0)
    assert_array_equal(xy, [[40.5, 17.25], [-0.25, 3]])
    assert_allclose(score, [2.5, -7.3], atol=1e-4)
    assert_array_equal(angle_deg, [15, 45])


def test_equal_neighbours_give_one_peak_with_twice_the_odds():
    table = table_of([[9, 9], [9, 9]], [0, 0], [2, 5])
    _, score, angle_deg = pooled_peaks(table, 3.0, 7.0, 0.0, 1.0)
    assert score.tolist() == [1 / _DOUBLINGS_PER_SCORE]
    assert angle_deg.tolist() == [2]


@pytest.mark.parametrize("seed", range(3))
def test_peaks_follow_the_plain_formula(seed):
    rng = np.random.default_rng(seed)
    places, scores = rng.integers(0, (330, 190), (200, 2)) / 4, rng.normal(0, 2, 200)
    distance = cdist(places, places)
    is_peak = ~((distance <= 3) & (scores > scores[:, None])).any(axis=1)
    weight = (1 - (distance[is_peak] / 7) ** 2).clip(0) * 2 ** (_DOUBLINGS_PER_SCORE * scores)
    table = table_of(places, scores, np.arange(200))
    xy, score, number = pooled_peaks(table, 3.0, 7.0, 0.0, 1.0)
    assert_array_equal(np.sort(number), np.flatnonzero(is_peak))
    by_number = np.argsort(number)
    assert_allclose(xy[by_number], weight @ places / weight.sum(axis=1)[:, None], atol=0.2)
    assert_allclose(score[by_number], np.log2(weight.sum(1)) / _DOUBLINGS_PER_SCORE, atol=0.06)

    apart_xy, apart_score, _ = pooled_peaks(table, 3.0, 7.0, 5.0, 1.0)
    assert pdist(apart_xy).min() >= 5 > pdist(xy).min()
    assert ((cdist(xy, apart_xy) < 5) & (apart_score >= score[:, None])).any(axis=1).all()


def test_no_candidates_give_no_peaks():
    assert pooled_peaks(table_of([], []), 3.0, 7.0, 5.0, 1.0)[0].shape == (0, 2)
