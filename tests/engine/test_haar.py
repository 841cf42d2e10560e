import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpupick.engine import haar


def picture(boxes, window_px):
    weights = np.zeros((window_px, window_px), int)
    for _, x, y, width, height, weight in boxes:
        assert min(x, y) >= 0
        assert max(x + width, y + height) <= window_px
        weights[y : y + height, x : x + width] += weight
    return weights


@pytest.mark.parametrize("name", haar.DERIVATIVE_TYPES)
def test_derivative_features_fit_the_window_differ_and_sum_to_zero(name):
    pictures = np.array([picture(boxes, 19) for boxes in haar.haar_pool(19, (name,))])
    assert len(np.unique(pictures, axis=0)) == len(pictures) > 100
    assert not pictures.sum(axis=(1, 2)).any()


@pytest.mark.parametrize("window_px", [12, 15])
def test_copies_are_the_turned_and_mirrored_pictures(window_px):
    pool = haar.haar_pool(window_px, tuple(haar.TYPES))
    features = haar.sample_pool(pool, window_px, 40, np.random.default_rng(0))
    for boxes, copies in zip(
        features, haar.symmetric_copies(features, window_px, "square"), strict=True
    ):
        plain = picture(boxes, window_px)
        expected = [
            np.rot90(form, -turns) for form in (plain, plain[:, ::-1]) for turns in (0, 2, 1, 3)
        ]
        assert_array_equal([picture(copy, window_px) for copy in copies], expected)
