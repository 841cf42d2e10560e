"""What a trained model picks, and what it leaves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupick
from gpupick.engine.suppression import suppress
from gpupick.formats import Picks
from gpupick.scoring import match
from tests.support import (
    SPECIMEN,
    assert_same_picks,
    f1,
    micrograph,
    pick,
    save_micrograph,
    train_on,
)

UNSEEN = micrograph(7)
DIAMETER_PX = SPECIMEN.diameter_px


def test_unseen_particles_are_found_by_falling_score(small_model):
    picks = pick(small_model, UNSEEN.image)
    assert f1(picks, UNSEEN) > 0.95
    assert (np.diff(picks.score) <= 0).all()
    assert small_model.threshold <= picks.score[-1] < picks.score[0] < 1
    assert np.isnan(picks.angle_deg).all()


def test_planted_elongated_particle_is_reported_as_x_then_y_with_its_angle(quick_backend):
    model = train_on([micrograph(seed, particle="elongated") for seed in (0, 1)])
    planted = micrograph(3, particle="elongated", count=1, shape_yx=(101, 167), top_view_share=0)
    picks = pick(model, planted.image, quick_backend)
    assert_allclose(picks.xy, planted.particles.xy, atol=2.5)
    assert abs((picks.angle_deg - planted.particles.angle_deg + 90) % 180 - 90) <= 15


def test_centres_have_no_bias(small_model):
    picks = pick(small_model, UNSEEN.image)
    matching = match(picks.xy, picks.score, UNSEEN.particles.xy, UNSEEN.image.shape, DIAMETER_PX)
    assert np.abs(np.nanmean(matching.offset_xy, axis=0)).max() < 0.4


def test_file_gives_the_picks_of_its_array(small_model, tmp_path):
    path = save_micrograph(tmp_path / "a.mrc", UNSEEN.image)
    assert_same_picks(
        gpupick.Picker(small_model, "cpu").pick(path), pick(small_model, UNSEEN.image)
    )


@pytest.mark.parametrize("one", ["a.mrc", UNSEEN.image])
def test_pick_many_asks_for_a_list(small_model, one):
    with pytest.raises(gpupick.UsageError, match="give a list"):
        list(gpupick.Picker(small_model, "cpu").pick_many(one))


def test_gain_offset_and_a_ramp_move_no_pick(small_model):
    ramp = np.add.outer(np.linspace(0, 9, 421), np.linspace(0, -14, 517))
    plain, changed = (
        pick(small_model, i) for i in (UNSEEN.image, 37 * (UNSEEN.image + ramp) + 900)
    )
    assert len(changed) == len(plain)
    assert np.linalg.norm(plain.xy[:, None] - changed.xy, axis=2).min(axis=1).max() < 2


def test_model_follows_the_pixel_size(small_model):
    finer = UNSEEN.image.repeat(2, axis=0).repeat(2, axis=1)
    picks = gpupick.Picker(small_model, "cpu").pick(finer, pixel_size_angstrom=2.5)
    assert_allclose(picks.xy, 2 * pick(small_model, UNSEEN.image).xy + 0.5, atol=0.1)


def test_missing_scale_is_asked_for_and_never_guessed(small_model):
    with pytest.raises(gpupick.UsageError, match="`pixel_size_angstrom`, or `diameter_px`"):
        gpupick.Picker(small_model, "cpu").pick(UNSEEN.image)
    in_pixels = train_on(
        [micrograph(0)], diameter_angstrom=None, pixel_size_angstrom=None, diameter_px=30
    )
    picker = gpupick.Picker(in_pixels, "cpu")
    assert f1(picker.pick(UNSEEN.image), UNSEEN) > 0.9
    for image, pixel_size in ((UNSEEN.image[:300], None), (UNSEEN.image, 5.0)):
        with pytest.raises(gpupick.UsageError, match="give `diameter_angstrom`"):
            picker.pick(image, pixel_size)


@pytest.mark.parametrize("kind", ["white", "ice", "constant"])
def test_empty_micrograph_gives_next_to_nothing(small_model, kind):
    white = np.random.default_rng(0).normal(size=UNSEEN.image.shape)
    image = {
        "white": white,
        "ice": micrograph(8, count=0).image,
        "constant": np.full_like(white, 7),
    }[kind]
    assert len(pick(small_model, image)) <= 1


def test_contaminants_that_training_never_saw_are_left():
    model = train_on([micrograph(0), micrograph(1)], trees=80, features=1000)  # the defaults
    dirty = micrograph(9, count=25, contaminants=20)
    picks = pick(model, dirty.image)
    distance = np.linalg.norm(dirty.contaminant_xy[:, None] - picks.xy, axis=2).min(axis=1)
    assert (distance < DIAMETER_PX / 2).sum() <= 2
    assert f1(picks, dirty) > 0.9


@pytest.mark.parametrize("junk", ["ice", "black border", "carbon"])
def test_large_junk_gets_no_pick_and_costs_none_elsewhere(small_model, junk):
    y, x = np.indices(UNSEEN.image.shape)
    inside_px = {
        "ice": 110 - np.hypot(x - 400, y - 90),
        "black border": 100.0 - x,
        "carbon": y + x / 3 - 420,
    }[junk]
    covered = {
        "ice": UNSEEN.image - 30,
        "black border": 0 * UNSEEN.image - 500,
        "carbon": UNSEEN.image - 4,
    }[junk]
    picks, clean = (
        pick(small_model, np.where(inside_px > 0, covered, UNSEEN.image)),
        pick(small_model, UNSEEN.image),
    )

    def depth(found):
        return inside_px[tuple(np.rint(found.xy[:, ::-1]).astype(int).T)]

    assert (depth(clean) > 0).sum() > 3
    assert not (depth(picks) > 0).any()
    assert (depth(picks) < -2 * DIAMETER_PX).sum() == (depth(clean) < -2 * DIAMETER_PX).sum()


def test_ice_that_thickens_smoothly_is_no_junk(small_model):
    y, x = np.indices(UNSEEN.image.shape)
    assert (
        f1(pick(small_model, UNSEEN.image - 6 * ((x - 250) ** 2 + (y - 200) ** 2) / 320**2), UNSEEN)
        > 0.93
    )


def test_hot_and_dead_pixels_are_not_picked(small_model):
    image, rng = UNSEEN.image.copy(), np.random.default_rng(1)
    image.flat[rng.integers(0, image.size, 60)] = rng.choice([-1e4, 1e6], 60)
    assert f1(pick(small_model, image), UNSEEN) > 0.95


@pytest.mark.parametrize("seed", range(6))
def test_suppression_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    picks = Picks(rng.uniform(0, (90, 37), (200, 2)), rng.integers(0, 50, 200) * 1.0, np.zeros(200))
    radius_px, taken = rng.uniform(1, 20), []
    for i in np.argsort(-picks.score, kind="stable"):
        if all(np.hypot(*(picks.xy[i] - picks.xy[j])) >= radius_px for j in taken):
            taken.append(i)
    assert_array_equal(suppress(picks, radius_px).xy, picks.xy[taken])


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((3, 90, 90)), r"shape \(3, 90, 90\)"),
        (np.zeros((90, 90), complex), "complex"),
        (np.where(np.eye(90), np.nan, 1), "NaN"),
        (np.where(np.eye(90), np.inf, 1), "infinite"),
        (np.zeros((12, 90)), "fit inside"),
        (np.zeros((0, 0)), r"has shape \(0, 0\)"),
    ],
)
def test_bad_array_is_refused_with_its_cause(small_model, image, cause):
    with pytest.raises(gpupick.InputError, match=cause):
        pick(small_model, image)


def test_each_image_of_a_group_keeps_its_own_picks_or_error(small_model):
    images = [UNSEEN.image[20 * i : 20 * i + 200, :230] for i in range(11)]
    images[2], images[7] = np.zeros((2, 2, 2)), np.full((99, 99), np.nan)
    outcomes = list(gpupick.Picker(small_model, "cpu", threads=1).scan_many(images, 5))
    for number, (image, (given, outcome)) in enumerate(zip(images, outcomes, strict=True)):
        assert given is image
        if number in (2, 7):
            assert isinstance(outcome, gpupick.InputError)
        else:
            ((_, alone),) = gpupick.Picker(small_model, "cpu").scan_many([image], 5)
            assert_same_picks(outcome.peaks, alone.peaks)


@pytest.mark.parametrize(("most_pixels", "sizes"), [(1 << 22, [1, 8, 3]), (70_000, [1, 4, 4, 3])])
def test_groups_grow_as_far_as_memory_allows(small_model, monkeypatch, most_pixels, sizes):
    monkeypatch.setattr("gpupick.particles.picker._GROUP_PIXELS", most_pixels)
    monkeypatch.setattr("gpupick.particles.picker._GROUP_SECONDS", np.inf)
    picker, found = gpupick.Picker(small_model, "cpu", threads=1), []
    scan = picker._scan_in_batches
    monkeypatch.setattr(picker, "_scan_in_batches", lambda one: found.append(len(one)) or scan(one))
    list(picker.scan_many([UNSEEN.image[:180, :210]] * 12, 5))  # 120 x 140 at the working scale
    assert found == sizes
