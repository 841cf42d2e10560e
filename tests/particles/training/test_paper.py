import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupick
from gpupick.backends.protocol import ORIENTATION_BITS, SCORE_LIMIT, SCORE_ONE
from gpupick.drawing.plots import pixel_weights
from gpupick.particles.detector import component_peaks
from gpupick.particles.training import paper
from gpupick.particles.training.options import TrainingOptions
from tests.support import assert_same_picks, f1, micrograph, pick, run, train_on

BARRELS = {"particle": "barrel", "top_view_share": 0.0, "count": 25, "shape_yx": (301, 347)}
TINY = BARRELS | {"count": 12, "shape_yx": (171, 193), "snr": 1.0}


@pytest.fixture(scope="module")
def paper_model():
    return train_on([micrograph(seed, **BARRELS) for seed in (0, 1)], preset="paper", features=1500)


def hits_of(*windows):
    hits = np.zeros((23, 31), np.uint32)
    for x, y, score, orientation in windows:
        hits[y, x] = ((score * SCORE_ONE + SCORE_LIMIT + 1) << ORIENTATION_BITS) - 1 - orientation
    return hits


def test_preset_has_the_published_shape(paper_model):
    cascade = paper_model.detector.cascade
    assert (cascade.window_px, paper_model.detector.orientations.count) == (50, 24)
    assert np.diff(cascade.stages.end, prepend=0).tolist() == [3, 7, 12, 18]
    assert cascade.stages.restart.all()
    assert (cascade.trees.leaves[:, 0] == -cascade.trees.leaves[:, 1]).all()
    assert TrainingOptions(diameter_px=30, preset="paper").n_features is None


def test_pool_is_about_thirty_thousand_features_that_sum_to_zero():
    pool = paper.feature_pool(50)
    assert len(pool) == pytest.approx(30_000, rel=0.1)
    assert {pixel_weights(boxes, 50).sum() for boxes in pool[::37]} == {0}


def test_preset_finds_new_particles_and_their_axes(paper_model):
    truth = micrograph(5, **BARRELS)
    picks = pick(paper_model, truth.image)
    assert f1(picks, truth) > 0.9
    assert len(np.unique(picks.score.round(6))) == len(picks)
    nearest = np.linalg.norm(picks.xy[:, None] - truth.particles.xy, axis=2).argmin(axis=1)
    error_deg = (picks.angle_deg - truth.particles.angle_deg[nearest] + 90) % 180 - 90
    assert np.median(np.abs(error_deg)) < 10


def test_saved_preset_still_picks_by_components(paper_model, tmp_path):
    paper_model.save(tmp_path / "m.npz")
    image = micrograph(5, **BARRELS).image
    assert_same_picks(pick(gpupick.Model.load(tmp_path / "m.npz"), image), pick(paper_model, image))


def test_every_backend_trains_and_picks_the_preset_alike(quick_backend, monkeypatch):
    monkeypatch.setattr(paper, "POSITIVES", 100)
    monkeypatch.setattr(paper, "NEGATIVES", 200)
    one, options = micrograph(0, **TINY), {"preset": "paper", "features": 40, "stages": (2, 3)}
    model, expected = (train_on([one], backend=b, **options) for b in (quick_backend, "cpu"))
    assert model.to_bytes() == expected.to_bytes()
    found = (pick(model, one.image, b, threshold=0, stride=2) for b in (quick_backend, "cpu"))
    assert_same_picks(*found)


def test_later_stages_learn_only_from_windows_that_pass_the_earlier(monkeypatch):
    drawn, windows = [], paper._WindowSampler.windows

    def recorded(self, earlier):
        drawn.append((earlier, windows(self, earlier)))
        return drawn[-1][1]

    monkeypatch.setattr(paper._WindowSampler, "windows", recorded)
    train_on([micrograph(0)], learner="qda", stages=(2, 3))
    (_, (_, at_random)), (first_stage, (_, mined)) = drawn
    assert paper.passes(first_stage.cascade, at_random).mean() < 0.7
    assert len(mined) > 100
    assert paper.passes(first_stage.cascade, mined).all()


def test_cascade_ends_when_no_negatives_are_left():
    clean = micrograph(0, **TINY | {"snr": 50.0})
    model = train_on([clean], learner="qda", stages=(20,) * 8)
    assert len(model.detector.cascade.stages.end) < 8
    assert f1(pick(model, clean.image), clean) > 0.9


def test_qda_learner_works_with_the_default_geometry():
    model = train_on([micrograph(0), micrograph(1)], learner="qda", features=1000)
    assert model.detector.cascade.window_px < 50
    picks = pick(model, micrograph(7).image)
    assert f1(picks, micrograph(7)) > 0.8
    assert len(np.unique(picks.score)) > 0.9 * len(picks)


def test_a_component_gives_its_mean_and_its_best_windows_angle():
    hits = hits_of((4, 3, 1, 0), (5, 4, 9, 7), (6, 4, 1, 0), (20, 15, 9, 2))
    picks = component_peaks(hits, 0, 15.0, 1)
    assert_allclose(picks.xy, [[5, 11 / 3], [20, 15]])
    assert picks.angle_deg.tolist() == [105, 30]
    assert picks.score[0] > picks.score[1]


@pytest.mark.parametrize("stride", [2, 3, 4])
def test_hits_a_stride_apart_are_one_component(stride):
    hits = hits_of((4, 4, 1, 0), (4 + stride, 4 + stride, 1, 0), (5 + 2 * stride, 4, 1, 0))
    assert len(component_peaks(hits, 0, 15.0, stride)) == 2


def test_no_hits_give_no_components():
    assert len(component_peaks(hits_of(), 0, 15.0, 1)) == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--preset paper --learner trees", "learner is qda"),
        ("--stages 40", "stages are for the qda learner"),
        ("--preset paper --stages 3,0", "stages is (3, 0)"),
        ("--preset paper --stages 3;7", "not a valid integer"),
    ],
)
def test_contradictory_settings_are_a_wrong_call(project, words, message):
    result = run(*f"train mics --labels labels --diameter 30px --out m.npz {words}".split())
    assert result.exit_code == 2
    assert message in result.output
