"""The compiled median equals NumPy's."""

import numpy as np
import pytest

from gpupick.backends.median import median_of_positive


@pytest.mark.parametrize("seed", range(30))
def test_median_of_few_or_many_distinct_values(seed):
    rng = np.random.default_rng(seed)
    values = np.rint(rng.normal(0, 10.0 ** (seed % 9 - 1), rng.integers(1, 900))).astype(np.int32)
    positive = values[values > 0]
    expected = np.quantile(positive, 0.5, method="higher") if len(positive) else 0
    assert median_of_positive(values) == expected
