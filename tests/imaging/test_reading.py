"""From a file or an array to the working scale, with hot pixels left out."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpupick
from gpupick.backends.shrinking import area_taps, shrink_array
from gpupick.formats import open_image
from gpupick.formats.images.mrc import MrcFile, write_mrc
from gpupick.imaging.image import open_micrograph
from gpupick.imaging.scale import shrunk
from tests.support import SPECIMEN, backend_named, micrograph, pick

CPU = backend_named("cpu")


def with_hot_pixels(image, signs=(1,)):
    """Set one pixel in 9,000 to 10,000 standard deviations."""
    hot, rng = image.astype(np.float32), np.random.default_rng(0)
    places = rng.choice(hot.size, hot.size // 9000, replace=False)
    hot.flat[places] = hot.mean() + 1e4 * hot.std() * rng.choice(signs, len(places))
    return hot


def n_unshared(found, expected, diameter_px):
    is_same = np.linalg.norm(found.xy[:, None] - expected.xy, axis=2) < diameter_px / 10
    return (~is_same.any(axis=0)).sum() + (~is_same.any(axis=1)).sum()


@pytest.mark.parametrize("repeats", [1, 4])
@pytest.mark.parametrize("signs", [(1,), (1, -1)])
def test_hot_pixels_leave_the_picks_alone(small_model, tmp_path, repeats, signs):
    image = micrograph(2).image.repeat(repeats, 0).repeat(repeats, 1)
    write_mrc(tmp_path / "hot.mrc", with_hot_pixels(image, signs), 5 / repeats)
    picker = gpupick.Picker(small_model, CPU)
    found, expected = picker.pick(tmp_path / "hot.mrc"), picker.pick(image, 5 / repeats)
    assert len(expected) > 40
    assert n_unshared(found, expected, SPECIMEN.diameter_px * repeats) == 0


@pytest.mark.shared_data
def test_hot_pixels_leave_the_picks_of_real_micrographs_alone(shared_data):
    folder = shared_data / "particles" / "apoferritin"
    model = gpupick.train(folder / "train", folder / "train_labels", diameter_px=39, backend=CPU)
    picker = gpupick.Picker(model, CPU, diameter_px=39)
    pairs = [
        (picker.pick(with_hot_pixels(open_image(path).read())), picker.pick(path))
        for path in (folder / "test").iterdir()
    ]
    # The true value of a hot pixel is lost, which can tip a pick that lies at the threshold.
    n_picks = sum(len(expected) for _, expected in pairs)
    assert sum(n_unshared(*pair, 39) for pair in pairs) < 0.005 * n_picks


def test_hot_pixels_are_left_out_of_a_device_array_too(small_model):
    backend, hot = backend_named("emulated-unchecked"), with_hot_pixels(micrograph(2).image[:150])
    found = pick(small_model, backend._cupy.asarray(hot), backend)
    assert_array_equal(found.xy, pick(small_model, hot).xy)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1"])
@pytest.mark.parametrize("step_px", [0.7, 6.3])
def test_a_plain_file_is_read_once_in_compiled_code(tmp_path, monkeypatch, dtype, step_px):
    image = np.random.default_rng(0).normal(0, 20, (301, 1031)).astype(dtype)
    write_mrc(tmp_path / "a.mrc", image, 2)
    monkeypatch.delattr(MrcFile, "_blocks")
    found = shrunk(CPU, open_micrograph(tmp_path / "a.mrc"), 20 * step_px, 20)
    taps = (area_taps(side, 20 * step_px / 20) for side in image.shape)
    assert_array_equal(found, shrink_array(image, *taps))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda path: os.truncate(path, 90_000), "truncated"), (os.remove, "no such")],
)
def test_a_file_damaged_after_its_header_was_read_is_named(tmp_path, damage, cause):
    write_mrc(tmp_path / "a.mrc", micrograph(2).image, 5)
    source = open_micrograph(tmp_path / "a.mrc")
    damage(tmp_path / "a.mrc")
    with pytest.raises(gpupick.InputError, match=rf"a\.mrc: .*{cause}"):
        shrunk(CPU, source, 30, 20)


@pytest.mark.parametrize(("dose", "is_bar"), [(0.01, False), (1, False), (30, True)])
def test_counts_beside_padding_or_a_grid_bar_are_not_taken_for_hot_pixels(dose, is_bar):
    rng = np.random.default_rng(0)
    image = rng.poisson(dose, (1200, 1200)).astype(np.float32)
    image[:, :750] = rng.poisson(dose / 3000, (1200, 750)) if is_bar else 0.93 * dose
    expected = shrink_array(image, *[area_taps(1200, 126 / 20)] * 2)
    assert_array_equal(shrunk(CPU, open_micrograph(image), 126, 20), expected)
