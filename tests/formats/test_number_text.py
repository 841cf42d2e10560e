"""Compiled printing gives the text of the % operator."""

import numpy as np
import pytest

from gpupick.formats.coordinates.number_text import table_text
from gpupick.formats.coordinates.rows import formatted

ROW = "größe 100%% %d\t%d%.9f %.2f\n"


def by_operator(values):
    return ROW * len(values) % tuple(values.ravel().tolist())


@pytest.mark.parametrize("seed", range(10))
def test_ordinary_values_are_printed_in_compiled_code(seed):
    rng = np.random.default_rng(seed)
    values = rng.uniform(-1, 1, (50, 4)) * 10.0 ** rng.integers(-4, (10, 5, 1, 7), (50, 4))
    values[:3] = [[0, -0.0, -0.0, -999], [-0.9, 10, 1, 99.996], [2**32 - 1, -1, 1 - 1e-12, -1e-9]]
    assert table_text(ROW, values) == by_operator(values)


@pytest.mark.parametrize("odd", [np.nan, -np.inf, 1e300, 2.675, 0.125, 1.005, 5e7])
def test_odd_values_are_left_to_the_operator(odd):
    values = np.array([[1, 2, 0.5, 3], [4, 5, 0.25, odd]])
    assert formatted(ROW, values) == by_operator(values)


def test_no_rows_give_no_text():
    assert formatted(ROW, np.empty((0, 4))) == ""
