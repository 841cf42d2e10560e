from io import BytesIO

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter

from gpupick.drawing import Circles, grey_picture, overlay_bytes, save_overlay

NOISE = np.random.default_rng(0).normal(size=(301, 467))


def draw(*args, **kwargs):
    return np.asarray(Image.open(BytesIO(overlay_bytes(*args, **kwargs)))).astype(int)


def redness(picture):
    return (picture[..., 0] - picture[..., 2]).clip(0)


def centre_xy(weight):
    return [np.average(axis, weights=weight) for axis in np.indices(weight.shape)[::-1]]


@pytest.mark.parametrize("binning", [1, 3])
def test_each_group_is_drawn_in_its_colour_at_x_then_y(binning):
    image = np.zeros((303, 471))
    groups = [Circles("false", [[352, 88]], "red"), Circles("found", [[61, 200]], "blue")]
    picture = draw(image, groups, 60, max_side_px=471 // binning)[: 303 // binning]
    for channels, xy in ((picture, [352, 88]), (picture[..., ::-1], [61, 200])):
        assert_allclose(centre_xy(redness(channels)), np.add(xy, 0.5) / binning - 0.5, atol=0.2)


def test_a_tick_turns_from_columns_towards_rows():
    plain, ticked = (
        redness(draw(NOISE, [Circles("picks", [[200, 100]], "red", [angle])], 80))
        for angle in (np.nan, 60)
    )
    x, y = centre_xy((ticked - plain).clip(0))
    assert_allclose(np.degrees(np.arctan2(y - 100, x - 200)), 60, atol=2)


def test_gain_offset_and_a_hot_pixel_leave_the_contrast_alone():
    damaged = NOISE * 50 + 3000
    damaged[7, 11] = 1e6
    assert_allclose(draw(damaged, [], 30)[30:], draw(NOISE, [], 30)[30:], atol=8)


@pytest.mark.parametrize("dtype", ["u1", "i2", ">f4", "f2"])
def test_the_pixel_type_does_not_change_the_picture(dtype):
    counts = np.rint(NOISE * 10 + 100)
    assert_array_equal(draw(counts.astype(dtype), [], 30), draw(counts, [], 30))


def test_the_legend_wraps_below_the_picture_and_takes_any_text():
    groups = [Circles(name, [], "red") for name in ("found", r"$\frac{$ <b>", "two\nlines")]
    wide, narrow = (draw(NOISE, groups, 30, title="a$_$.mrc", max_side_px=n) for n in (467, 150))
    assert not redness(wide[:301]).any() and redness(wide[301:]).any()
    assert len(narrow) - 97 > len(wide) - 301


def test_the_saved_png_equals_the_bytes_and_jpeg_is_offered(tmp_path):
    groups = [Circles("picks", [[20, 30]])]
    save_overlay(tmp_path / "overlay.png", NOISE, groups, 30)
    assert (tmp_path / "overlay.png").read_bytes() == overlay_bytes(NOISE, groups, 30)
    jpeg = overlay_bytes(NOISE, groups, 30, file_format="jpeg")
    assert Image.open(BytesIO(jpeg)).format == "JPEG"


def test_a_large_dark_blob_does_not_wash_out_the_rest():
    with_blob = NOISE.copy()
    with_blob[:60, :100] -= 50
    assert draw(with_blob, [], 30)[80:].std() > 0.85 * draw(NOISE, [], 30)[80:].std()


def test_letters_beyond_ascii_have_glyphs_of_their_own():
    assert len({overlay_bytes(NOISE, [], 30, title=letter) for letter in "Åµé"}) == 3


@pytest.mark.parametrize("diameter_px", [1, 17, 3000])
def test_picture_is_smoothed_by_a_gaussian(diameter_px):
    smooth = gaussian_filter(NOISE, 0.04 * diameter_px)
    lower, median, upper = np.percentile(smooth, [25, 50, 75])
    expected = (127.5 + 42.5 * (smooth - median) / (upper - lower)).clip(0, 255)
    assert_allclose(np.asarray(grey_picture(NOISE, diameter_px, 467)), expected, atol=1.01)


def test_contrast_is_that_of_the_unmasked_ice():
    image = np.random.default_rng(0).normal(size=(101, 203)).astype(np.float32)
    image[:, 80:] = 0.1 * image[:, 80:] - 50
    mask = np.broadcast_to(np.arange(29) >= 11, (15, 29))
    ice = np.asarray(grey_picture(image, 10, 500, mask))[:, :70]
    assert 100 < ice.mean() < 155 and ice.std() > 25
