"""Picks thin out on evidence that an image is emptier than the training images, and only then."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.protocol import to_host
from gpupick.particles.occupancy import NO_EVIDENCE, ReferenceSkew, Skew, skew_of
from tests.support import micrograph, pick, train_on

FAINT = {"snr": 0.04, "count": 110}
USUAL = ReferenceSkew(median=0.03, spread=0.006)


@pytest.fixture(scope="module")
def faint_model():
    return train_on([micrograph(seed, **FAINT) for seed in range(3)])


def share_kept(model, image):
    return len(pick(model, image)) / len(pick(replace(model, usual_skew=None, mixture=None), image))


def speckled(shape_yx):
    return np.random.default_rng(0).integers(60, 200, shape_yx, np.uint8)


def plain_response(image, cascade):
    kernel = np.zeros((cascade.window_px,) * 2, np.int64)
    for _, left, top, width, height, weight in cascade.template.boxes:
        kernel[top : top + height, left : left + width] += weight
    windows = sliding_window_view(image.astype(np.int64) - NEUTRAL_GREY, kernel.shape)
    return np.einsum("yxij,ij->yx", windows[::3, ::3], kernel)


def skew_in(backend, image, cascade):
    return skew_of(to_host(backend, backend.match_excess(image[None, None], cascade))[0])


def test_skew_is_the_trimmed_mean_of_the_blocks_excess(backend, small_model):
    image, cascade = speckled((221, 329)), small_model.detector.cascade
    response = plain_response(image, cascade)
    limit = 3 * np.quantile(np.abs(response), 0.5, method="higher")
    excess = np.sign(response) * (np.abs(response) > limit)
    blocks = excess[:60, :96].reshape(5, 12, 8, 12).mean(axis=(1, 3)).ravel()
    skew = skew_in(backend, image, cascade)
    assert skew.value == pytest.approx(stats.trim_mean(blocks, 0.1))
    # SciPy's error is Tukey and McLaughlin's, which differs from Yuen's by under 1% here.
    assert skew.standard_error == pytest.approx(stats.mstats.trimmed_stde(blocks), rel=0.01)


@pytest.mark.parametrize(
    "image", [speckled((20, 300)), speckled((110, 110)), np.full((300, 300), NEUTRAL_GREY, "u1")]
)
def test_small_or_masked_image_gives_no_evidence(backend, small_model, image):
    assert skew_in(backend, image, small_model.detector.cascade) == NO_EVIDENCE


def test_occupancy_rises_smoothly_from_nothing_to_one():
    values = np.linspace(-2, 3, 501) * USUAL.median
    occupancy = np.array([USUAL.occupancy(Skew(value, 0.002)) for value in values])
    assert occupancy[values <= 0].max() < 0.1
    assert (occupancy[values >= USUAL.median] == 1).all()
    assert 0 <= np.diff(occupancy).min() <= np.diff(occupancy).max() < 0.04


def test_weak_evidence_thins_nothing():
    assert USUAL.occupancy(NO_EVIDENCE) == pytest.approx(1)
    assert USUAL.occupancy(Skew(0, 4 * USUAL.median)) > 0.99
    assert (
        ReferenceSkew.of([Skew(v, 0.01) for v in (-0.01, 0.002, 0.01)], [9] * 3).occupancy(
            Skew(0, 0)
        )
        > 0.99
    )
    assert ReferenceSkew.of([Skew(-0.01, 0.001), NO_EVIDENCE], [9, 9]) is None
    assert ReferenceSkew.of([NO_EVIDENCE], [9]) is None


def test_like_faint_micrographs_all_keep_their_picks(faint_model):
    assert faint_model.usual_skew
    for seed in range(10, 15):
        image = micrograph(seed, **FAINT).image
        assert len(pick(faint_model, image)) > 0.6 * FAINT["count"]
        assert share_kept(faint_model, image) > 0.95


@pytest.mark.parametrize("side_px", [150, 210])
def test_small_pieces_keep_their_picks(faint_model, side_px):
    image = micrograph(10, **FAINT).image
    for piece in sliding_window_view(image, (side_px, side_px))[::200, ::300]:
        assert min(share_kept(faint_model, one) for one in piece) > 0.9


def test_empty_micrograph_is_thinned(faint_model):
    assert share_kept(faint_model, micrograph(10, count=0, shape_yx=(901, 1103)).image) < 0.3


def test_empty_training_images_do_not_pass_for_usual():
    skews = [Skew(0.0, 0.002)] * 5 + [Skew(0.05, 0.002)] * 3
    assert ReferenceSkew.of(skews, [4] * 5 + [200] * 3).median == 0.05
