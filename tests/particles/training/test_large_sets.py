"""A large set is cut down to bands of rows, and still every mark is learned."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpupick
from gpupick.formats import Picks
from gpupick.formats.filaments import lines_of
from gpupick.particles.training import dataset, label_propagation, sampling
from gpupick.particles.training.dataset import Dataset
from gpupick.particles.training.labels import Marks
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.trainer import Trainer
from gpupick.simulation import simulate
from tests.filaments import specimens
from tests.particles.training.test_corrections import discs_and_ringed_discs, share_picked
from tests.support import QUICK, SPECIMEN, backend_named, f1, micrograph, pick, train_on

DIAMETER_PX, STEP_PX = 30, 1.5
TALL_YX = 1801, 247
# A dark disc lies at each label, and a bright one at each mistake.
LABELS = {0: [(61, 905), (183, 1010)], 1: [(120, 31)], 2: [(70, 1769)], 3: [(66, 300), (99, 1500)]}
MISTAKES = {0: [(130, 1240)], 2: [(171, 1680)], 4: [(88, 1333), (190, 1395)]}


@pytest.fixture
def small_budget(monkeypatch):
    for module in (dataset, sampling):
        monkeypatch.setattr(module, "SCAN_BUDGET_PX", 200_000)


def dataset_of(images, **options):
    return Dataset(images, TrainingOptions(**QUICK | options), backend_named("cpu"))


def picks_at(points):
    return {number: Picks.at(xy) for number, xy in points.items()}


def tall_image(number):
    image, (y, x) = np.random.default_rng(number).normal(size=TALL_YX), np.indices(TALL_YX)
    for level, points in ((-2, LABELS), (2, MISTAKES)):
        for cx, cy in points.get(number, ()):
            image += level * (np.hypot(x - cx, y - cy) < 9)
    return image


@pytest.fixture(params=range(3), ids="seed {}".format)
def wholes_and_bands(request, small_budget):
    options = {"diameter_px": DIAMETER_PX, "auto_mask": False, "seed": request.param}
    tall = dataset_of([tall_image(number) for number in range(6)], **options)
    marks = Marks(picks_at(LABELS), picks_at(MISTAKES))
    exposures = tall.sample(marks, others=[5])
    bands = tall.labelled_images(exposures, marks.label_xy, marks.mistake_xy)
    return [exposure.image for exposure in exposures], bands


def test_bands_keep_to_the_budget_unless_their_marks_span_more(wholes_and_bands):
    _, bands = wholes_and_bands
    shares = [band.share_of_micrograph for band in bands]
    assert shares == pytest.approx([0.25, 0.17, 0.17, 0.73, 0.17, 0.17], abs=0.01)


@pytest.mark.parametrize(
    ("field", "points", "sign"), [("label_xy", LABELS, -1), ("mistake_xy", MISTAKES, 1)]
)
def test_every_mark_shows_in_its_band_what_was_marked(wholes_and_bands, field, points, sign):
    for whole, band in zip(*wholes_and_bands, strict=True):
        given_xy = np.reshape(points.get(band.number, ()), (-1, 2))
        windows = band.windows(getattr(band, field), 0, 51).astype(int)
        expected = whole.windows((given_xy + 0.5) / STEP_PX - 0.5, 0, 51)
        assert windows.shape == expected.shape
        np.testing.assert_allclose(windows, expected, atol=1)
        assert (sign * (windows[:, 0, 23:28, 23:28].mean(axis=(1, 2)) - 128) > 20).all()


def test_bands_are_usable_where_their_micrographs_are(wholes_and_bands):
    for whole, band in zip(*wholes_and_bands, strict=True):
        (top,) = np.flatnonzero((whole.channels[0] == band.channels[0, 0]).all(axis=1))
        np.testing.assert_array_equal(band.usable, whole.usable[top : top + len(band.usable)])


def test_model_from_bands_picks_well_and_expects_whole_micrographs(small_budget):
    made = [micrograph(seed) for seed in range(10, 18)]
    lowest = [one.particles.xy[one.particles.xy[:, 1] > 290] for one in made]
    model = train_on(made, lowest)
    assert model.training["labels"] == sum(map(len, lowest))
    assert model.training["picks_per_micrograph"] == pytest.approx(45, rel=0.15)
    assert f1(pick(model, micrograph(7).image), micrograph(7)) > 0.95


@pytest.mark.parametrize(("n_micrographs", "n_each"), [(150, 2), (60, 45)])
def test_every_label_is_learned(n_micrographs, n_each):
    made = [simulate(SPECIMEN, 100 + number) for number in range(n_micrographs)]
    model = train_on(made, [one.particles.xy[:n_each] for one in made], auto_mask=False)
    assert model.training["micrographs"] == n_micrographs
    assert model.training["labels"] == n_micrographs * n_each
    assert f1(pick(model, micrograph(7).image), micrograph(7)) > 0.95


def test_negatives_on_the_last_of_many_micrographs_are_learned():
    """Only those that a sample would take last show the unwanted kind."""
    order = dataset_of([np.zeros((9, 9))] * 40).order
    made = [
        discs_and_ringed_discs(number, **{} if number in order[34:] else {"ringed": []})
        for number in range(40)
    ]
    negatives = [ringed if len(ringed) else [(72, 72)] for _, _, ringed in made]
    labels = [
        plain[:10] if number in order[:5] else [] for number, (_, plain, _) in enumerate(made)
    ]
    images = [image for image, _, _ in made]
    model = gpupick.train(
        images, labels, negatives=negatives, diameter_px=30, backend="cpu", **QUICK
    )
    unseen, wanted, unwanted = discs_and_ringed_discs(99)
    assert model.training["micrographs"] == 40
    assert share_picked(model, unseen, unwanted) < 0.2 < 0.9 < share_picked(model, unseen, wanted)


def test_corrections_on_the_last_of_many_micrographs_are_learned():
    made = [
        discs_and_ringed_discs(number, **{} if number >= 36 else {"ringed": []})
        for number in range(40)
    ]
    unseen, wanted, unwanted = discs_and_ringed_discs(99)
    start = gpupick.train(
        [unseen], [np.r_[wanted, unwanted]], diameter_px=30, backend="cpu", **QUICK
    )
    particles = {number: made[number][1][:30] for number in range(36)}
    mistakes = {number: made[number][2] for number in range(36, 40)}
    trainer = Trainer(dataset_of([image for image, _, _ in made]), start)
    model = trainer.correct(Marks(picks_at(particles), picks_at(mistakes)))
    assert share_picked(start, unseen, unwanted) > 0.9
    assert share_picked(model, unseen, unwanted) < 0.2 < 0.9 < share_picked(model, unseen, wanted)


def test_every_marked_filament_is_learned():
    made = [specimens.micrograph(number % 3) for number in range(30)]
    model = specimens.train_on(made, [lines_of(one.axes)[:1] for one in made])
    assert (model.training["micrographs"], model.training["labels"]) == (30, 30)


def test_thinned_candidates_keep_every_mark_and_their_total_weight():
    rng = np.random.default_rng(0)
    candidates, roles = Picks.at(rng.uniform(0, 900, (50_000, 2))), np.zeros((3, 50_000))
    roles[1], roles[:2, :300], roles[2, 300:400] = 1, [[0.2], [0]], 0.1
    kept, kept_roles = sampling._thinned(candidates, roles, 0.1, rng)
    assert len(kept) < 6000 and not cdist(kept.xy[:400], candidates.xy[:400]).diagonal().any()
    np.testing.assert_allclose(kept_roles.sum(axis=1), roles.sum(axis=1), rtol=0.05)


def test_sample_of_many_marks_votes_as_all_would_and_keeps_a_lone_mistake():
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=5300)
    looks = rng.normal(size=(5300, 12)) + 6 * kind[:, None]
    seeds, marks, weight = looks[:300], looks[300:], np.ones(300)
    sign = np.where(kind[300:], 1, 0)
    sign[np.flatnonzero(sign == 0)[7]] = -1
    marks, sign = marks[sign != 0], sign[sign != 0]
    exact = (label_propagation.same_kind(seeds, weight, marks) * sign).sum(axis=1)
    assert exact.min() < -0.1
    np.testing.assert_allclose(
        label_propagation._votes(seeds, weight, marks, sign), exact, rtol=0.1
    )
