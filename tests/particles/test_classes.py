from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, maximum_filter

from gpupick import InputError, Picks, UsageError
from gpupick.formats.picks import CLASS_NUMBER
from gpupick.particles.classes import classify

DIAMETER_PX = 27
# Spots as x + iy in diameters. The hook and its mirror image differ in nothing else.
HOOK = np.array([-0.35, -0.12, 0.12, 0.35, 0.35 + 0.25j]) - 0.05j
RING = 0.3 * np.exp(2j * np.pi * np.arange(8) / 8)


def planted(shapes, seed, noise_sd=0.35):
    """Return an image, picks that are a little off centre, and each one's place in `shapes`."""
    rng = np.random.default_rng(seed)
    image = rng.normal(0, noise_sd, (431, 557)).astype(np.float32)
    centres = (np.arange(40, 530, 52) + 1j * np.arange(40, 400, 52)[:, None]).ravel()
    kind, angle_deg = (
        rng.integers(len(shapes), size=len(centres)),
        rng.uniform(0, 360, len(centres)),
    )
    near = np.arange(-25, 26) + 1j * np.arange(-25, 26)[:, None]
    for centre, k, turn in zip(centres, kind, np.exp(1j * np.radians(angle_deg)), strict=True):
        x, y, spots = int(centre.real), int(centre.imag), DIAMETER_PX * shapes[k] * turn
        blobs = np.exp(-(abs(near[..., None] - spots) ** 2) / 9).sum(axis=2)
        image[y - 25 : y + 26, x - 25 : x + 26] -= blobs
    xy = np.c_[centres.real, centres.imag] + rng.normal(0, 1.2, (len(centres), 2))
    return image, Picks(xy, np.ones(len(xy)), angle_deg), kind


def numbers(classes):
    return Picks.joined(classes.picks).column(CLASS_NUMBER)


@pytest.mark.parametrize("known_angles", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_shapes_at_any_angle_fall_into_pure_and_trusted_classes(seed, known_angles):
    shapes = [HOOK, HOOK.conj(), RING]
    images, picks, kinds = zip(*(planted(shapes, [seed, i]) for i in range(3)), strict=True)
    classes = classify(images, picks, DIAMETER_PX, n_classes=6, known_angles=known_angles)
    table = np.zeros((6, len(shapes)), int)
    np.add.at(table, (numbers(classes) - 1, np.concatenate(kinds)), 1)
    assert table.max(axis=1).sum() > 0.95 * table.sum()
    assert classes.counts.tolist() == table.sum(axis=1).tolist()
    assert (np.diff(classes.counts) <= 0).all()
    assert classes.shares[classes.trust > 0.5].sum() > 0.85


def test_average_of_known_angles_is_sharp_and_lies_along_x():
    image, picks, _ = planted([HOOK], 5)
    (average,) = classify([image], [picks], DIAMETER_PX, n_classes=1, known_angles=True).averages
    place = (np.arange(64) - 31.5 + 1j * (np.arange(64) - 31.5)[:, None]) / 32
    truth = -np.exp(-(abs(DIAMETER_PX * (place[..., None] - HOOK)) ** 2) / 9).sum(axis=2)
    fits = [np.corrcoef(average.ravel(), t.ravel())[0, 1] for t in (truth, truth[::-1, ::-1])]
    assert max(fits) > 0.85


@pytest.mark.parametrize("n_classes", [1, 8])
@pytest.mark.parametrize("blur_px", [0, 1.5, 4])
def test_noise_is_not_trusted_though_picked_and_aligned(blur_px, n_classes):
    rng = np.random.default_rng(7)
    image = gaussian_filter(rng.normal(size=(901, 1003)), blur_px) + rng.normal(
        0, 0.01, (901, 1003)
    )
    darkness = -gaussian_filter(image, DIAMETER_PX / 6)
    y, x = np.nonzero(darkness == maximum_filter(darkness, DIAMETER_PX))
    classes = classify([image], [Picks.at(np.c_[x, y])], DIAMETER_PX, n_classes=n_classes)
    assert classes.counts.sum() > 400
    assert not classes.trust.any()
    assert repr(classes).count("noise") == 1 and len(repr(classes).splitlines()) == n_classes + 1
    np.testing.assert_array_equal(classes.picks[0].xy, np.c_[x, y])


def test_clear_particles_are_moved_to_their_centres():
    def rms_error_px(xy):
        return np.sqrt((((xy - 40 + 26) % 52 - 26) ** 2).sum(axis=1).mean())

    image, picks, _ = planted([HOOK, RING], 3)
    (centred,) = classify([image], [picks], DIAMETER_PX, n_classes=2).picks
    assert rms_error_px(centred.xy) < 0.6 < 1.5 < rms_error_px(picks.xy)


def test_sample_is_bounded_and_seeded():
    image, picks, _ = planted([HOOK, RING], 1)
    call = [image, image], [Picks.at([]), picks], DIAMETER_PX
    first, again, other = (classify(*call, sample=30, seed=seed) for seed in (4, 4, 5))
    assert [len(own) for own in first.picks] == [0, 30]
    np.testing.assert_array_equal(first.averages, again.averages)
    assert set(first.picks[1].angle_deg) < set(picks.angle_deg)
    assert set(first.picks[1].angle_deg) != set(other.picks[1].angle_deg)


def test_blank_image_gives_one_untrusted_class():
    classes = classify([np.ones((99, 120))], [Picks.at(np.full((20, 2), 50))], DIAMETER_PX)
    assert (classes.counts.tolist(), classes.trust.tolist()) == ([20], [0])


def test_wrong_calls_are_refused():
    image, picks, _ = planted([RING], 1)
    with pytest.raises(InputError, match="3 picks are too few"):
        classify([image], [picks[:3]], DIAMETER_PX)
    with pytest.raises(UsageError, match="give 1 to 17"):
        classify([image], [picks], DIAMETER_PX, n_classes=18)
    with pytest.raises(UsageError, match="2 micrographs but 1"):
        classify([image, image], [picks], DIAMETER_PX)
    with pytest.raises(UsageError, match="no angle"):
        classify([image], [replace(picks, angle_deg=picks.score * np.nan)], 27, known_angles=True)
