"""Finding the diameter and the contrast, with labels and without."""

import logging
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from scipy.ndimage import uniform_filter, zoom

import gpupick
from gpupick.formats import read_labels
from gpupick.particles.training.dataset import Dataset
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.sizing import estimate_diameter_and_contrast
from tests.support import QUICK, backend_named, f1, micrograph, pick, run, save_micrograph, train_on

TRAINING, UNSEEN = [micrograph(seed) for seed in range(3)], micrograph(7)


def train(images, labels=None, **options):
    return gpupick.train(images, labels, backend="cpu", **QUICK | options)


@pytest.mark.parametrize("is_labelled", [False, True])
@pytest.mark.parametrize(("sign", "contrast"), [(1, "dark"), (-1, "bright")])
def test_size_and_contrast_are_found(sign, contrast, is_labelled):
    labels = [one.particles.xy[:12] for one in TRAINING] if is_labelled else None
    model = train([sign * one.image for one in TRAINING], labels, pixel_size_angstrom=5)
    assert model.contrast == contrast
    assert model.diameter_angstrom == pytest.approx(150, rel=0.25)
    assert f1(pick(model, sign * UNSEEN.image), UNSEEN) > 0.93


def test_found_size_follows_the_sampling():
    coarse, fine = (train([zoom(one.image, k, order=1) for one in TRAINING]) for k in (1, 1.7))
    assert coarse.diameter_angstrom is None
    assert fine.diameter_px == pytest.approx(1.7 * coarse.diameter_px, rel=0.08)
    assert 1.6 * fine.diameter_px <= fine.box_px <= 2 * fine.diameter_px


@pytest.mark.parametrize("factor", [0.7, 1.3])
def test_given_diameter_is_kept_but_only_a_hint_for_the_seeds(factor):
    model = train_on(TRAINING, None, diameter_angstrom=150 * factor)
    assert model.diameter_angstrom == 150 * factor
    assert f1(pick(model, UNSEEN.image), UNSEEN) > 0.9


def test_a_clearly_better_diameter_is_named_and_a_right_one_is_not(caplog):
    train_on(TRAINING, None)
    assert "another size" not in caplog.text
    with pytest.raises(gpupick.InputError, match=r"another size.*`diameter_angstrom=1\d\d`"):
        train_on(TRAINING, None, diameter_angstrom=70)


def test_given_contrast_is_obeyed_with_a_warning(caplog):
    assert train_on(TRAINING, contrast="dark").contrast == "dark"
    assert "`contrast`" not in caplog.text
    assert train_on(TRAINING, contrast="bright").contrast == "bright"
    assert "look dark, not bright" in caplog.text


def test_second_size_is_named(caplog):
    caplog.set_level(logging.INFO, "gpupick")
    train([one.image for one in TRAINING])
    assert "another size" not in caplog.text
    kinds = {"diameter_angstrom": 70, "count": 150}, {"diameter_angstrom": 280, "count": 14}
    train([sum(micrograph(s + 9 * i, **k).image for i, k in enumerate(kinds)) for s in range(4)])
    assert "another size; to pick those, give `diameter_px=" in caplog.text


@pytest.mark.parametrize("side_px", [8, 40, 64])
def test_one_odd_file_does_not_change_the_size(side_px):
    images = [one.image for one in TRAINING]
    model = train([*images, images[0][:side_px, :side_px]])
    assert model.diameter_px == pytest.approx(train(images).diameter_px, rel=0.05)


def test_size_is_not_taken_from_under_the_users_mask(tmp_path):
    is_right = np.indices(UNSEEN.image.shape)[1] > 250
    PIL.Image.fromarray(255 * is_right.astype(np.uint8)).save(tmp_path / "mask.png")
    large = (micrograph(seed, diameter_angstrom=380, count=12, snr=2).image for seed in range(3))
    images = [np.where(is_right, big, one.image) for big, one in zip(large, TRAINING, strict=True)]
    assert train(images, mask=tmp_path / "mask.png").diameter_px == pytest.approx(30, rel=0.25)


def test_unreadable_micrograph_gives_its_own_cause():
    with pytest.raises(gpupick.InputError, match="NaN"):
        train([UNSEEN.image * np.nan])


MISSES_DETACHED_LOBES = pytest.mark.xfail(
    reason="the general model takes lobes that do not touch for particles", strict=True
)


@MISSES_DETACHED_LOBES
def test_particle_of_two_dark_lobes_is_seeded_once_at_its_middle():
    rng, (y, x) = np.random.default_rng(0), np.indices((400, 460))
    centres = np.array([(a, b) for a in range(50, 420, 72) for b in range(50, 360, 72)], float)
    images = rng.normal(size=(3, 400, 460))
    for image in images:
        for (cx, cy), turn in zip(centres, rng.uniform(0, np.pi, len(centres)), strict=True):
            for end in (-10, 10):
                image -= np.hypot(x - cx - end * np.cos(turn), y - cy - end * np.sin(turn)) < 4.5
    picks = gpupick.Picker(train(list(images), diameter_px=30), "cpu").pick(images[0])
    distance_px = np.linalg.norm(picks.xy[:, None] - centres, axis=2)
    assert ((distance_px < 15).sum(axis=0) == 1).all()
    assert np.median(distance_px.min(axis=0)) < 4


def lobed(n_lobes, rng):
    """Return three images of particles 34 px across, and their centres."""
    y, x = np.indices((500, 540))
    centres = 45 + 64 * np.argwhere(np.ones((8, 7))) + rng.uniform(-9, 9, (56, 2))
    images = rng.normal(size=(3, *x.shape))
    for image in images:
        for cx, cy in centres:
            for turn in rng.uniform(0, 7) + np.arange(n_lobes) * 2 * np.pi / n_lobes:
                image -= np.hypot(x - cx - 11 * np.cos(turn), y - cy - 11 * np.sin(turn)) < 6
    return list(images), centres


def is_each_picked_once(model, image, centres, reach_px):
    picks = gpupick.Picker(model, "cpu").pick(image)
    is_near = np.linalg.norm(picks.xy[:, None] - centres, axis=2) < reach_px
    return len(picks) == len(centres) and (is_near.sum(axis=0) == 1).all()


@MISSES_DETACHED_LOBES
@pytest.mark.parametrize("n_lobes", [2, 3])
def test_with_nothing_given_a_lobed_particle_is_picked_whole(n_lobes):
    images, centres = lobed(n_lobes, np.random.default_rng(0))
    model = train(images)
    assert model.diameter_px == pytest.approx(34, rel=0.2)
    assert is_each_picked_once(model, images[0], centres, 6)


def test_the_size_of_a_whole_particle_of_three_lobes_is_named():
    images, _ = lobed(3, np.random.default_rng(0))
    assert any("another size" in doubt for doubt in train(images).doubts)


def test_particles_that_stick_together_in_pairs_stay_two_at_their_given_diameter():
    images, centres = lobed(2, np.random.default_rng(0))
    picks = gpupick.Picker(train(images, diameter_px=16), "cpu").pick(images[0])
    assert len(picks) == 2 * len(centres)
    assert np.linalg.norm(picks.xy[:, None] - centres, axis=2).min() > 8


def test_labels_under_the_users_mask_have_no_say_in_the_contrast(tmp_path):
    made = [micrograph(seed, count=110) for seed in range(2)]
    top = np.indices(made[0].image.shape)[0] < 200
    mask = save_micrograph(tmp_path / "mask.mrc", top.astype(np.float32))
    images, labels = [-one.image for one in made], [one.particles.xy for one in made]
    assert train(images, labels, diameter_px=30, mask=mask).contrast == "bright"


def test_side_lobes_of_a_few_clear_shells_are_no_seeds():
    shells = [micrograph(seed, particle="hollow", count=12, snr=2) for seed in range(4)]
    model = train_on(shells, labels=None)
    assert f1(pick(model, shells[0].image), shells[0]) > 0.9


def test_empty_micrographs_among_the_training_images_teach_no_noise():
    empty = [micrograph(seed, count=0).image for seed in range(20, 25)]
    model = train([micrograph(0, count=110).image, *empty], diameter_px=30)
    assert sum(len(gpupick.Picker(model, "cpu").pick(image)) for image in empty) <= 5


@pytest.mark.shared_data
def test_labels_of_a_solid_particle_do_not_give_the_size_of_its_core(shared_data):
    folder = shared_data / "particles" / "betagal"
    assert 17 < train(folder / "train", folder / "train_labels", trees=2).diameter_px < 34


def test_noise_has_no_size():
    with pytest.raises(
        gpupick.InputError, match=r"no particles of any size were found.*`diameter_px`"
    ):
        train([micrograph(seed, count=0).image for seed in range(3)])


def test_pick_needs_nothing_but_the_micrographs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for i, one in enumerate([*TRAINING, UNSEEN]):
        save_micrograph(Path(f"mics/m{i}.mrc"), one.image)
    call = ("pick", "mics", "--out", "picks", "--backend", "cpu")
    assert "Found dark particles of about 1" in run(*call).output
    (picks,) = read_labels("picks/m3_autopick.star", None).picks.values()
    assert f1(picks, UNSEEN) > 0.93
    assert "trained earlier" in run(*call).output
    assert "Training again" in run(*call, "--contrast", "dark").output


def test_clear_particles_of_very_different_densities_are_not_taken_for_dirt():
    images = [micrograph(count, count=count, snr=3).image for count in (3, 8, 20, 50, 90, 110)]
    assert train(images).diameter_px == pytest.approx(30, rel=0.25)


def with_discs(image, radii_px, depths, rng):
    y, x = np.indices(image.shape)
    for radius, depth in zip(radii_px, depths, strict=True):
        cy, cx = rng.uniform(0, image.shape)
        image = image - depth * (np.hypot(x - cx, y - cy) < radius)
    return image


@pytest.mark.parametrize("given", [{}, {"diameter_px": 26}])
def test_ice_crystals_alone_are_refused(given):
    rng = np.random.default_rng(0)
    images = []
    for noise in rng.normal(size=(4, 500, 540)):
        radii_px = np.minimum(3 + 3 * rng.pareto(2, 60), 16)
        images.append(with_discs(noise, radii_px, radii_px / 12, rng))
    with pytest.raises(gpupick.InputError, match="no particles"):
        train(images, **given)


def test_size_of_large_rings_is_not_that_of_their_walls():
    rng, (y, x) = np.random.default_rng(0), np.indices((600, 640))
    images = rng.normal(size=(3, 600, 640))
    for image in images:
        for cx, cy in rng.uniform(-20, 20, (9, 2)) + 110 + 190 * np.argwhere(np.ones((3, 3))):
            for turn in rng.uniform(0, 1) + np.arange(7) * 2 * np.pi / 7:
                image -= np.hypot(x - cx - 32 * np.cos(turn), y - cy - 32 * np.sin(turn)) < 7
    assert train(list(images)).diameter_px == pytest.approx(80, rel=0.25)


@pytest.mark.shared_data
@pytest.mark.parametrize(
    ("name", "diameter_px", "contrast"), [("apoferritin", 39, "dark"), ("stain", 21, "bright")]
)
@pytest.mark.parametrize("factor", [0.7, 1.3])
def test_a_wrong_diameter_does_not_flip_the_contrast(
    shared_data, name, diameter_px, contrast, factor
):
    options = TrainingOptions(diameter_px=factor * diameter_px)
    dataset = Dataset(shared_data / "particles" / name / "train", options, backend_named("cpu"))
    assert estimate_diameter_and_contrast(dataset, None).options.contrast == contrast


def test_an_array_without_pixels_is_refused():
    with pytest.raises(gpupick.InputError, match=r"has shape \(0, 517\)"):
        train([UNSEEN.image[:0]])


def test_marked_mistakes_are_no_sign_of_weak_evidence():
    model = train_on(TRAINING[:2], None, negatives=[TRAINING[0].particles.xy[:1], None])
    assert not model.training.get("weak_evidence")


@pytest.mark.parametrize("hazard", ["gold", "lines"])
def test_particles_are_learned_and_not_what_stands_out_more(hazard):
    rng = np.random.default_rng(0)

    def spoiled(image):
        if hazard == "gold":
            return with_discs(image, [7] * 25, [8 * image.std()] * 25, rng)
        y, x = np.indices(image.shape)
        return image - 4 * image.std() * ((y == 130) | (np.abs(x - 0.3 * y - 200) < 3))

    model = train([spoiled(one.image) for one in TRAINING], pixel_size_angstrom=5)
    assert model.diameter_angstrom == pytest.approx(150, rel=0.25)
    assert f1(pick(model, spoiled(UNSEEN.image)), UNSEEN) > 0.85


def test_a_doubt_is_the_last_line_of_pick_and_stays_with_the_model(project, monkeypatch):
    monkeypatch.setattr("gpupick.particles.training.sizing._SURE", 1.0)
    for _ in range(2):
        result = run("pick", "mics", "--out", "picks", "--backend", "cpu")
        assert result.stderr.splitlines()[-1].startswith("Warning: It is not certain")
    assert gpupick.Model.load("picks/model.npz").doubts


def test_training_saves_a_picture_that_is_not_taken_for_a_micrograph(project):
    assert run("train", "mics", "--out", "mics/model.npz", "--backend", "cpu").exit_code == 0
    red, green, _ = np.array(PIL.Image.open("mics/model_training_overlay.jpg"), int).T
    assert (green - red > 100).mean() > 0.005
    assert "in 3 micrographs" in run("pick", "mics", "--out", "picks", "--backend", "cpu").output
    assert Path("picks/model_training_overlay.jpg").exists()


def test_the_picture_marks_the_particles_where_they_lie():
    picture = train_on([micrograph(0, shape_yx=(1000, 400), count=90), *TRAINING], None).picture
    x, y = np.rint(picture.particle_xy).astype(int).T
    assert len(x) > 150
    assert np.quantile(uniform_filter(picture.grey.astype(float), 9)[y, x], 0.9) < 120


@pytest.mark.shared_data
def test_real_empty_micrographs_are_refused(shared_data):
    with pytest.raises(gpupick.InputError, match="no particles of any size"):
        train(shared_data / "particles" / "empty")


def test_blank_micrographs_do_not_use_up_the_sample():
    images = [TRAINING[i % 3].image * (i % 2) for i in range(15)]
    dataset = Dataset(images, TrainingOptions(), backend_named("cpu"))
    found_px = estimate_diameter_and_contrast(dataset, None).options.diameter_px
    assert found_px == pytest.approx(30, rel=0.25)


def test_twice_the_diameter_is_obeyed_and_the_right_one_is_named():
    model = train_on(TRAINING, None, diameter_angstrom=300)
    assert (model.diameter_angstrom, model.contrast) == (300, "dark")
    assert "`diameter_angstrom=1" in model.doubts[0]


def test_a_size_from_labels_on_nothing_is_called_a_guess():
    dataset = Dataset([micrograph(0, count=0).image], TrainingOptions(), backend_named("cpu"))
    (doubt,) = estimate_diameter_and_contrast(dataset, {0: UNSEEN.particles.xy}).doubts
    assert "is a guess" in doubt


def test_dense_ice_of_the_particles_size_is_not_learned():
    *training, unseen = (micrograph(seed, contaminants=8) for seed in range(4))
    picks = pick(train_on(training, None), unseen.image)
    distance_px = np.linalg.norm(unseen.contaminant_xy[:, None] - picks.xy, axis=2).min(axis=1)
    assert (distance_px < 15).sum() <= 1
    assert f1(picks, unseen) > 0.9
