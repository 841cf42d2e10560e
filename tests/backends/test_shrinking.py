"""Resampling by area, on every backend and from blocks of rows."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpupick.backends.protocol import to_host
from gpupick.backends.shrinking import PIXEL_DTYPES, area_taps, shrink_array, shrink_blocks
from tests.support import backend_named

EVERY_FLOAT16 = """
import numpy as np
from gpupick.backends.shrinking import area_taps, shrink_array

image = np.arange(1 << 16).astype(np.uint16).view(np.float16).reshape(256, 256)
found = shrink_array(image, area_taps(256, 1), area_taps(256, 1))
np.testing.assert_array_equal(found, image.astype(np.float32))
"""


def taps_for(image, step_px):
    return [area_taps(side, step_px) for side in image.shape]


@pytest.mark.parametrize("dtype", PIXEL_DTYPES)
@pytest.mark.parametrize("step_px", [0.6, 2.37, 9.1])
def test_every_dtype_shrinks_to_the_same_bits(backend, dtype, step_px):
    rng = np.random.default_rng(0)
    values = rng.normal(0, 1, (29, 43)) * 10.0 ** rng.integers(-6, 3, (29, 43))
    image = (
        values.astype(dtype)
        if dtype.kind == "f"
        else rng.integers(0, 1 << 16, (29, 43)).astype(dtype)
    )
    found = to_host(backend, backend.shrink(backend.upload(image), step_px))
    assert_array_equal(found, backend_named("reference").shrink(image, step_px))


@pytest.mark.parametrize("step_px", [0.8, 3.3])
@pytest.mark.parametrize(
    ("places", "value", "is_mended"),
    [
        ([(5, 0), (40, 31)], 900, True),
        ([(8, 8)], np.inf, False),
        (list(np.ndindex(6, 1)), 900, False),
    ],
)
def test_only_a_few_finite_hot_pixels_are_left_out(backend, step_px, places, value, is_mended):
    clean = np.random.default_rng(0).normal(size=(47, 53)).astype(np.float32)
    image = clean.copy()
    image[tuple(np.transpose(places))] = value
    found = to_host(backend, backend.shrink(backend.upload(image), step_px, True))
    reference = backend_named("reference")
    assert (abs(found - reference.shrink(clean, step_px)).max() < 3) == is_mended
    if np.isfinite(value):
        assert_array_equal(found, reference.shrink(image, step_px, True))


def test_float16_is_exact_on_a_processor_that_cannot_convert_it(tmp_path):
    oldest = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", EVERY_FLOAT16], env=os.environ | oldest, check=True)


def test_whole_step_gives_the_mean_of_each_block():
    image = np.random.default_rng(1).normal(size=(21, 33)).astype(">f8")[::-1]
    expected = image.reshape(7, 3, 11, 3).mean(axis=(1, 3))
    assert_allclose(shrink_array(image, *taps_for(image, 3)), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_size_of_blocks_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    image = rng.normal(size=rng.integers(1, 70, 2)).astype(np.float32)
    step_px, rows = float(np.exp(rng.uniform(-1.2, 2.5))), rng.integers(1, 12)
    blocks = (image[top : top + rows] for top in range(0, len(image), rows))
    assert_array_equal(
        shrink_blocks(blocks, *taps_for(image, step_px)),
        backend_named("reference").shrink(image, step_px),
    )
