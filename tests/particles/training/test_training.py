"""Training from all labels, a few, none, and bad ones."""

import numpy as np
import pytest

import gpupick
from gpupick.imaging.scale import border_distance_px
from gpupick.particles.training import dataset
from tests.support import SPECIMEN, f1, micrograph, pick, save_labels, save_micrograph, train_on

TRAINING, UNSEEN = [micrograph(seed) for seed in range(3)], micrograph(7)
XY = [one.particles.xy for one in TRAINING]


def test_a_tenth_of_the_labels_still_picks_every_particle():
    model = train_on(TRAINING, [xy[:5] for xy in XY])
    assert f1(pick(model, UNSEEN.image), UNSEEN) > 0.93
    assert model.training["picks_per_micrograph"] == pytest.approx(SPECIMEN.count, rel=0.15)


def test_micrograph_without_labels_is_not_taken_as_empty():
    model = train_on(TRAINING, [XY[0], XY[1][:2], []])
    assert f1(pick(model, UNSEEN.image), UNSEEN) > 0.93


@pytest.mark.parametrize("particle", ["globular", "hollow"])
def test_no_labels_are_needed(particle):
    model = train_on([micrograph(seed, particle=particle) for seed in range(3)], None)
    unseen = micrograph(7, particle=particle)
    assert f1(pick(model, unseen.image), unseen) > 0.93


def test_bright_particles_need_their_contrast_named():
    stained = [-one.image for one in TRAINING]
    options = {"diameter_px": 30, "trees": 12, "features": 200, "backend": "cpu"}
    model = gpupick.train(stained, contrast="bright", **options)
    assert f1(gpupick.Picker(model, "cpu").pick(-UNSEEN.image), UNSEEN) > 0.93


def test_noise_yields_no_model():
    with pytest.raises(gpupick.InputError, match="no particles of this diameter were found"):
        train_on([micrograph(seed, count=0) for seed in range(3)], None)


def test_very_few_labels_that_teach_alone_get_a_warning(caplog, monkeypatch):
    monkeypatch.setattr("gpupick.particles.training.trainer.MANY_LABELS", 0)
    train_on(TRAINING[:1], [XY[0][:12]])
    assert "threshold is rough" in caplog.text


def test_negatives_remove_an_unwanted_view():
    made = [micrograph(seed, particle="barrel", top_view_share=0.4) for seed in range(4)]
    labels = [one.particles.xy[:12] for one in made[:3]]
    sides = [xy[~one.is_top_view[:12]] for xy, one in zip(labels, made, strict=False)]
    tops = [one.particles.xy[one.is_top_view][:6] for one in made[:3]]

    def share_picked(model, wanted):
        offsets = made[3].particles.xy[wanted][:, None] - pick(model, made[3].image).xy
        return (np.linalg.norm(offsets, axis=2).min(axis=1) < 10).mean()

    assert share_picked(train_on(made[:3], labels), made[3].is_top_view) > 0.7
    model = train_on(made[:3], sides, negatives=tops)
    assert share_picked(model, made[3].is_top_view) < 0.1
    assert share_picked(model, ~made[3].is_top_view) > 0.8


def test_particles_near_the_edge_are_picked_though_no_label_lies_there():
    inner = [xy[((xy > 36) & (xy < np.subtract((517, 421), 37))).all(axis=1)] for xy in XY]
    model, truth = train_on(TRAINING, inner), UNSEEN.particles.xy
    depth_px = border_distance_px(truth, UNSEEN.image.shape)
    near_edge = truth[(depth_px > 18) & (depth_px < 36)]
    assert len(near_edge) > 3
    picks = pick(model, UNSEEN.image)
    assert (np.linalg.norm(near_edge[:, None] - picks.xy, axis=2).min(axis=1) < 5).all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda xy: np.c_[xy[:, 0], 420 - xy[:, 1]], "teach nothing.*y is flipped"),
        (lambda xy: xy[:, ::-1], "x and y are swapped"),
        (lambda xy: xy / 4, "teach nothing.*`binning=4`$"),
        (lambda xy: xy * 2, "lies outside.*`binning=0.5`$"),
        (lambda xy: np.random.default_rng(0).uniform(20, 400, xy.shape), "teach nothing. Check"),
        (lambda xy: np.r_[xy, [[5000, 20]]], "x 5000, y 20 lies outside.*517 x 421"),
        (lambda xy: xy[:1], "3 labels .* at least 8"),
        (lambda xy: xy * np.nan, "finite"),
    ],
)
def test_bad_labels_are_refused_with_the_likely_cause(spoil, message):
    with pytest.raises(gpupick.InputError, match=message):
        train_on(TRAINING, [spoil(xy) for xy in XY])


@pytest.mark.parametrize(
    "options",
    [{"diameter_px": 30}, {"diameter_angstrom": -1}, {"features": 0}, {"contrast": "grey"}],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(gpupick.UsageError):
        train_on(TRAINING, **options)


def test_files_train_the_model_that_their_arrays_do(tmp_path, small_model):
    for i in (0, 1):
        save_micrograph(tmp_path / "images" / f"m{i}.mrc", TRAINING[i].image)
        save_labels(tmp_path / "labels" / f"m{i}.star", XY[i])
    options = small_model.training["options"]
    model = gpupick.train(tmp_path / "images", tmp_path / "labels", backend="cpu", **options)
    assert model.to_bytes() == small_model.to_bytes()


def test_large_input_without_labels_is_sampled_across_all_of_it(tmp_path, monkeypatch):
    path, opened, plain = (
        save_micrograph(tmp_path / "a.mrc", TRAINING[0].image),
        [],
        dataset.open_micrograph,
    )
    links = [tmp_path / f"link{i:03}.mrc" for i in range(300)]
    for link in links:
        link.symlink_to(path)
    monkeypatch.setattr(
        dataset, "open_micrograph", lambda m, size: opened.append(int(m.name[4:])) or plain(m, size)
    )
    gpupick.train(links, diameter_px=30, trees=2, features=20, backend="cpu")
    assert len(opened) == dataset.ENOUGH_MICROGRAPHS
    assert np.diff([0, *sorted(opened), 300]).max() < 40


def test_progress_rises_to_the_end():
    shares = []
    train_on(TRAINING[:1], progress=lambda _, share: shares.append(share))
    assert shares == sorted(shares)
    assert len(shares) > 4
    assert shares[-1] == 1
