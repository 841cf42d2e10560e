"""Masking, flattening and quantising, on every backend."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

from gpupick.backends import preparation as spec
from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.preparation import JunkRule, Preparation
from gpupick.backends.reference.preparing import block_features
from gpupick.general import weights
from tests.support import backend_named

REFERENCE = backend_named("reference")
# At these low bars, some cells pass and others do not, whatever the image.
RULES = JunkRule(0, -800, spec.FILM), JunkRule(2, -700, spec.CONTAMINANT)
WITH_JUNK = Preparation(10, network=weights.load("junk"), rules=RULES)


def prepared(backend, images, preparation, cells=None):
    found = backend.prepare([np.float32(image) for image in images], preparation, cells)
    return backend.download(found.channels, found.blanked, found.cells)


def noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_preparing_matches_a_plain_flattening(quick_backend):
    image = 50 + 3 * noise((151, 203))
    flat = image - gaussian_filter(image, 28)
    grey = prepared(quick_backend, [image], Preparation(8))[0][0, 0]
    assert np.abs(grey - (128 + 20 * flat / flat.std()).clip(1, 255)).mean() < 0.6


@pytest.mark.parametrize(("gain", "offset"), [(7, 500), (1e-20, 0), (1e30, 0), (1, 2e4), (-3, 9)])
def test_gain_offset_and_contrast_drop_out(gain, offset):
    image, preparation = noise((101, 83)), Preparation(10, bright=gain < 0)
    changed, expected = np.float32(gain * image + offset), np.float32(image)
    grey = prepared(REFERENCE, [changed], preparation)[0]
    assert_allclose(grey, prepared(REFERENCE, [image], Preparation(10))[0].astype(int), atol=1)
    features = block_features(changed, preparation)[..., :4]
    assert_allclose(features, block_features(expected, Preparation(10))[..., :4], atol=4)


def test_a_steep_bowl_leaves_no_rim():
    y, x = np.mgrid[-1:1:240j, -1:1:310j]
    grey = prepared(REFERENCE, [noise(y.shape) + 3 * x + 4 * y * y], Preparation(10))[0][0, 0]
    assert np.abs(gaussian_filter(grey - 128.0, 8)).max() < 4


@pytest.mark.parametrize("seed", range(8))
def test_every_backend_gives_the_same_bits(backend, seed):
    rng = np.random.default_rng(seed)
    shape, cell_px = rng.integers(16, 70, 2), 2 * int(rng.integers(1, 9))
    images = noise((2, *shape), seed) * 10.0 ** rng.integers(-3, 6) + rng.normal(0, 100)
    images[0, : shape[0] // 3] = images[0, shape[0] // 3] if seed % 2 else 0
    images[1] += np.ptp(images[1]) * np.linspace(0, 5, shape[1])
    preparation = replace(WITH_JUNK, cell_px=cell_px, bright=seed > 3, finds_padding=seed % 3 > 0)
    known = np.uint8(rng.random((2, *shape // cell_px)) < 0.1) * np.uint8(spec.COVERED)
    expected = prepared(REFERENCE, images, preparation, known)
    for found, wanted in zip(prepared(backend, images, preparation, known), expected, strict=True):
        assert_array_equal(found, wanted, strict=True)


def test_a_large_image_is_sampled_alike(quick_backend):
    images = [noise((353, 401)) + gaussian_filter(noise((353, 401), 1), 9) * 30]
    found, expected = (prepared(one, images, WITH_JUNK) for one in (quick_backend, REFERENCE))
    assert len(np.unique(expected[2])) > 2
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (9, 40), (19, 21)])
@pytest.mark.parametrize("value", [0, 1e-35, -5, np.nan, np.inf])
def test_a_constant_or_broken_image_is_all_padding(backend, shape, value):
    preparation = replace(WITH_JUNK, cell_px=spec.cell_px_for(20, shape), finds_padding=False)
    image = np.full(shape, value)
    if not np.isfinite(value):
        image.flat[1:] = noise(image.size - 1)
    grey, _, cells = prepared(backend, [image], preparation)
    assert (grey == NEUTRAL_GREY).all() and (cells & spec.PADDING).all()
    assert ((cells & spec.NOT_FINITE == 0) == np.isfinite(value)).all()


def test_blank_cells_are_neutral_and_others_only_in_the_unmasked_copy(backend):
    known = np.zeros((1, 4, 5), np.uint8)
    known[0, 1, 2], known[0, 3, 4] = spec.THICK, spec.CONTAMINANT
    grey, blanked, cells = prepared(backend, [noise((43, 57))], Preparation(10), known)
    assert_array_equal(cells, known)
    assert (grey[0, 0, 10:20, 20:30] == NEUTRAL_GREY).all() and grey[0, 0, 30:, 40:].std() > 15
    grey[0, 0, 30:, 40:] = NEUTRAL_GREY
    assert_array_equal(blanked, grey)
