"""The compiled medians equal NumPy's and SciPy's."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.ndimage import median_filter

from gpupick.imaging.median import local_median, middle, middle_size


@numba.njit(cache=True)
def medians(cells):
    return middle(cells.ravel()), middle_size(cells), local_median(cells)


def upper_median(values):
    return np.sort(values, axis=None)[values.size // 2] if values.size else 0


@pytest.mark.parametrize("seed", range(30))
def test_medians_of_few_or_many_distinct_values(seed):
    rng = np.random.default_rng(seed)
    cells = np.rint(rng.normal(0, 10.0 ** (seed % 5 - 1), rng.integers(1, 40, 2))).astype("f4")
    before, (of_all, of_sizes, local) = cells.copy(), medians(cells)
    assert of_all == upper_median(cells)
    assert of_sizes == upper_median(np.abs(cells[cells != 0]))
    down = median_filter(cells, (5, 1), mode="nearest")
    assert_array_equal(local, median_filter(down, (1, 5), mode="nearest"))
    assert_array_equal(cells, before)


def test_values_that_have_no_order_still_end_the_search():
    assert np.isnan(medians(np.full((3, 5), np.nan, np.float32))[0])
