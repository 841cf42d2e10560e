"""Learning from a few corrections, with seeds or a first model standing in for the rest."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

import gpupick
from gpupick.engine.suppression import clear_of
from gpupick.formats import Picks, read_labels
from gpupick.particles.training.dataset import Dataset
from gpupick.particles.training.label_propagation import same_kind
from gpupick.particles.training.labels import Marks
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.trainer import Trainer
from tests.support import (
    QUICK,
    assert_same_picks,
    backend_named,
    f1,
    micrograph,
    pick,
    save_micrograph,
    train_on,
)

PLACES = np.array([(x, y) for x in range(45, 430, 55) for y in range(45, 370, 55)], float)
EVERY_OTHER = range(1, len(PLACES), 2)


def discs_and_ringed_discs(seed, ringed=EVERY_OTHER):
    """The `ringed` discs have a bright dot in their middle."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((400, 470))
    image, xy = rng.normal(size=x.shape), PLACES + rng.uniform(-6, 6, PLACES.shape)
    for i, (cx, cy) in enumerate(xy):
        radius = np.hypot(x - cx, y - cy)
        image -= (radius < 13) - 1.5 * (i in ringed) * (radius < 4)
    return image, np.delete(xy, ringed, axis=0), xy[list(ringed)]


def corrector(images, start=None, **options):
    return Trainer(Dataset(images, TrainingOptions(**QUICK | options), backend_named("cpu")), start)


def marked(*kinds):
    return Marks(*({i: Picks.at(xy) for i, xy in kind.items() if len(xy)} for kind in kinds))


def share_picked(model, image, xy):
    picks = gpupick.Picker(model, "cpu").pick(image)
    return (np.linalg.norm(picks.xy[:, None] - xy, axis=2) < 8).any(axis=0).mean()


def test_a_dozen_mistakes_remove_their_kind_and_undoing_them_brings_it_back():
    made, (unseen, wanted, unwanted) = (
        [discs_and_ringed_discs(s) for s in range(3)],
        discs_and_ringed_discs(9),
    )
    teacher = corrector([image for image, _, _ in made], diameter_px=30)
    first = teacher.correct(marked({}, {}))
    assert share_picked(first, unseen, unwanted) > 0.9
    model = teacher.correct(marked({}, {0: made[0][2][4:16] + 2}))
    assert share_picked(model, unseen, unwanted) < 0.2
    assert share_picked(model, unseen, wanted) > 0.9
    assert teacher.correct(marked({}, {0: np.empty((0, 2))})).to_bytes() == first.to_bytes()


@pytest.mark.parametrize("has_start", [False, True])
def test_one_wrong_click_does_no_harm_and_the_order_of_clicks_does_not_matter(has_start):
    training, unseen = [micrograph(seed) for seed in range(3)], micrograph(7)
    start, images = train_on(training) if has_start else None, [one.image for one in training]
    scale = {"diameter_angstrom": 150, "pixel_size_angstrom": 5}
    marks = {1: training[1].particles.xy[:1]}, {0: training[0].particles.xy[4:5]}
    stepwise = corrector(images, start, **scale)
    before = f1(pick(stepwise.correct(marked({}, {})), unseen.image), unseen)
    stepwise.correct(marked({}, marks[1]))
    model = stepwise.correct(marked(*marks))
    assert f1(pick(model, unseen.image), unseen) > before - 0.04
    assert model.to_bytes() == corrector(images, start, **scale).correct(marked(*marks)).to_bytes()


@pytest.mark.parametrize(
    ("specimen", "n_orientations"),
    [({"snr": 0.02}, 1), ({"snr": 0.05, "particle": "elongated", "top_view_share": 0}, 12)],
)
def test_a_few_clicks_keep_a_good_model_of_faint_particles(tmp_path, specimen, n_orientations):
    *training, unseen = (micrograph(seed, count=100, **specimen) for seed in range(5))
    start, scale = train_on(training), {"diameter_angstrom": 150, "pixel_size_angstrom": 5}
    teacher = corrector([one.image for one in training], start, **scale)
    teacher.correct(marked({0: training[0].particles.xy[:2]}, {})).save(tmp_path / "model.npz")
    model = gpupick.Model.load(tmp_path / "model.npz")
    assert model.detector.orientations.count == n_orientations
    old, new = (pick(one, unseen.image) for one in (start, model))
    assert (cKDTree(new.xy).query(old.xy)[0] < 1).mean() > 0.97
    assert len(new) == pytest.approx(len(old), abs=2)
    assert len(model.training["windows_left"]) == len(model.detector.cascade.stages.end) + 1
    assert_same_picks(pick(model, unseen.image, backend="reference"), new)


def test_fine_tuning_raises_a_rare_view_and_is_recorded():
    barrels = {"particle": "barrel", "top_view_share": 0.06, "count": 90, "snr": 0.12}
    made = [micrograph(seed, **barrels) for seed in range(5)]
    start = train_on(made, [one.particles.xy[~one.is_top_view] for one in made])
    top_xy = [one.particles.xy[one.is_top_view] for one in made]
    teacher = corrector([one.image for one in made], start, diameter_px=30, pixel_size_angstrom=4)
    model = teacher.correct(marked({0: top_xy[0], 1: top_xy[1]}, {}))

    def mean_score(model):
        picker = gpupick.Picker(model, "cpu", threshold=0, diameter_px=30)
        found = zip((picker.pick(one.image) for one in made[2:]), top_xy[2:], strict=True)
        near = ((p.score, cKDTree(xy).query(p.xy)[0] < 8) for p, xy in found)
        return sum(score[is_near].sum() for score, is_near in near) / sum(map(len, top_xy[2:]))

    assert mean_score(model) > mean_score(start) + 0.1
    assert f"fine-tuned by {len(top_xy[0]) + len(top_xy[1])} marks" in model.summary()[0]
    assert model.training["pixel_sizes_angstrom"] == [4, 5]


def test_fine_tuning_removes_a_rare_kind():
    made = [discs_and_ringed_discs(seed, ringed=[24]) for seed in range(5)]
    unseen, wanted, unwanted = discs_and_ringed_discs(9)
    teacher = corrector([image for image, _, _ in made], diameter_px=30)
    first = teacher.correct(marked({}, {}))
    model = teacher.correct(marked({}, {number: one[2] for number, one in enumerate(made)}))
    assert model.training["tuning_marks"] == 5
    assert share_picked(model, unseen, unwanted) < 0.2 < 0.8 < share_picked(first, unseen, unwanted)
    assert share_picked(model, unseen, wanted) > 0.9


def test_marked_particles_that_the_model_cannot_see_are_learned_anew():
    training = [micrograph(seed, count=100) for seed in range(5)]
    start, xy = train_on(training), training[0].particles.xy
    places = np.mgrid[30:390:10, 30:390:10].reshape(2, -1).T.astype(float)
    teacher = corrector([one.image for one in training], start, diameter_px=30)
    empty = places[np.argsort(-cKDTree(xy).query(places)[0])[:12]]
    assert "tuning_marks" in teacher.correct(marked({0: empty[:2]}, {})).training
    assert "tuning_marks" not in teacher.correct(marked({0: empty}, {})).training


@pytest.mark.parametrize("n_crossed", [0, 3, 25])
def test_marks_that_agree_with_the_picks_keep_their_number(n_crossed):
    images = [micrograph(seed, count=100, snr=0.03).image for seed in range(4)]
    teacher = corrector(images, diameter_angstrom=150, pixel_size_angstrom=5)
    first = teacher.correct(marked({}, {}))
    picked = [pick(first, image).xy for image in images]
    crossed = np.random.default_rng(0).permutation(len(picked[0]))[:n_crossed]
    kept = dict(enumerate([np.delete(picked[0], crossed, axis=0), *picked[1:]]))
    model = teacher.correct(marked(kept, {0: picked[0][crossed]}))
    after = [pick(model, image) for image in images]
    n_before, n_own = sum(map(len, picked)), sum(map(len, after))
    after[0] = clear_of(after[0], Picks.at(picked[0][crossed]), 15)  # as the marks overrule it
    assert model.training.get("tuning_marks") if n_crossed else model is first
    assert sum(map(len, after)) == pytest.approx(n_before - n_crossed, rel=0.03)
    assert n_own <= 1.03 * n_before


def test_crossing_out_every_pick_is_refused_in_words(small_model):
    image = micrograph(0).image
    teacher = corrector([image], small_model, pixel_size_angstrom=5)
    with pytest.raises(gpupick.InputError, match="labels are left"):
        teacher.correct(marked({}, {0: pick(small_model, image).xy}))


def test_marks_reach_their_own_cluster_and_nothing_in_mere_noise():
    rng, weight = np.random.default_rng(0), np.ones(600)
    noise = rng.normal(size=(600, 20))
    assert same_kind(noise, weight, noise[:5]).mean() < 0.02
    clustered = noise + 4 * np.eye(20)[np.arange(600) % 3] @ rng.normal(size=(20, 20))
    alike = same_kind(clustered, weight, clustered[:1])[:, 0]
    assert alike[::3].min() > 0.25 > 10 * alike[np.arange(600) % 3 > 0].max()


@pytest.mark.parametrize("has_start", [False, True])
def test_micrographs_that_are_all_masked_are_refused_as_such(tmp_path, small_model, has_start):
    one, start = micrograph(0), small_model if has_start else None
    mask = save_micrograph(tmp_path / "mask.mrc", np.ones_like(one.image))
    teacher = corrector([one.image], start, diameter_px=30, mask=mask)
    with pytest.raises(gpupick.InputError, match="blank or masked"):
        teacher.correct(marked({0: one.particles.xy}, {}))


def test_particles_under_a_mask_teach_again_once_it_is_erased(tmp_path):
    training = [micrograph(seed) for seed in range(2)]
    left = np.ones_like(training[0].image) * (np.arange(training[0].image.shape[1]) < 250)
    mask = save_micrograph(tmp_path / "mask.mrc", left.astype(np.float32))
    teacher = corrector([one.image for one in training], diameter_px=30, mask=mask)
    marks = {}, {0: training[0].particles.xy[:12]}
    n_masked = teacher.correct(marked(*marks)).training["seeds"]
    save_micrograph(mask, np.zeros_like(training[0].image))
    for number in range(2):
        teacher.dataset.forget(number)
    assert teacher.correct(marked(*marks)).training["seeds"] > 1.5 * n_masked


@pytest.mark.shared_data
def test_ten_marked_top_views_of_klh_remove_most_others(shared_data):
    folder = shared_data / "particles" / "klh"
    teacher = corrector(folder / "train", diameter_px=90, trees=40, features=None)
    micrographs = teacher.dataset.micrographs
    top, side = (
        [read_labels(folder / name, micrographs).picks[one].xy for one in micrographs]
        for name in ("train_top_views", "train_labels")
    )
    model = teacher.correct(marked({}, {1: top[1][:5], 2: top[2][:5]}))
    picker = gpupick.Picker(model, "cpu", diameter_px=90)
    picked = [cKDTree(picker.pick(one).xy) for one in micrographs]
    top_found, side_found = (
        np.concatenate([tree.query(xy)[0] < 30 for tree, xy in zip(picked, views, strict=True)])
        for views in (top, side)
    )
    assert top_found.mean() < 0.3 < 0.9 < side_found.mean()
