import sys

import numpy as np
import pytest
from skimage import measure

from benchmarks.sections import checks
from gpupick import UsageError
from gpupick.engine.adaboost import floor_for_recall
from gpupick.engine.table_learners import perceptron_learner, stump_learner
from gpupick.sections.discs import features, keypoints
from gpupick.sections.discs.nodes import LEARNERS, NodeSettings, train_nodes
from tests.sections.tissue import assert_same, average_precision, detect, f1, tissue, train


def by_disc(grey, xy=(40, 31)):
    values = features.disc_features(grey, np.array([xy]))
    return values.reshape(len(features.RADII_PX), -1) / features.ONE


def overlapping_classes(seed, n_positives=400, n_negatives=4000):
    is_positive = np.arange(n_positives + n_negatives) < n_positives
    values = np.random.default_rng(seed).normal(is_positive, 1, (12, len(is_positive)))
    return np.rint(1000 * values).astype(np.int16), is_positive


def test_there_are_595_features_and_they_agree_with_numpy_and_scikit_image():
    grey = tissue(0).image[:67, :83]
    found = by_disc(grey)
    assert found.size == 595
    y, x = np.indices(grey.shape)
    for radius, values in zip(features.RADII_PX, found, strict=True):
        disc = np.hypot(x - 40, y - 31) <= radius
        shares = np.histogram(grey[disc], 56, (0, 256))[0] / disc.sum()
        central = measure.moments_central(((grey + 1.0) / 256 * disc).T)
        hu = measure.moments_hu(measure.moments_normalized(central))
        roots = np.sign(hu) * np.abs(hu) ** np.array([1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25])
        np.testing.assert_allclose(values, np.r_[shares, shares.cumsum(), roots], atol=1e-4)


def test_moments_do_not_grow_with_the_disc():
    y, x = np.indices((67, 83))
    angle = np.arctan2(y - 31, x - 40)  # a pattern that looks the same at every scale
    grey = (128 + 60 * np.cos(angle) + 60 * np.sin(2 * angle + 1)).astype(np.uint8)
    moments = by_disc(grey)[:, -7:]
    assert np.abs(moments[-1]).min() > 0.005
    np.testing.assert_allclose(moments[1:], moments[[-1] * 4], rtol=0.1)


def test_a_quarter_turn_changes_no_feature():
    grey = tissue(0).image[:61, :61]
    np.testing.assert_allclose(
        by_disc(np.rot90(grey), (30, 30)), by_disc(grey, (30, 30)), atol=2e-4
    )


def test_a_disc_may_not_leave_the_image():
    with pytest.raises(ValueError, match="within 25 px"):
        by_disc(tissue(0).image[:67, :65])


def test_key_points_are_dark_clear_of_the_border_and_of_the_asked_scale():
    truth = tissue(1)
    every = keypoints.key_points(truth.image, 10)
    assert every.min() >= 10 and (every < np.array([341, 263]) - 10).all()
    assert keypoints.dark_mask(truth.image)[every[:, 1], every[:, 0]].all()
    assert keypoints.dark_mask(truth.image).mean() < 0.5
    large = keypoints.key_points(truth.image, 10, (3, 8))
    assert len(large) < len(every)
    assert np.linalg.norm(large[:, None] - truth.synapse_xy, axis=2).min(axis=0).max() < 7
    assert not len(keypoints.key_points(np.zeros((70, 80), np.uint8), 10))


def test_a_nodes_threshold_lies_midway_between_scores_and_ties_are_kept():
    score = np.array([10, 20, 20, 30, 4, 10])
    is_positive = np.array([1, 1, 1, 1, 0, 0], bool)
    assert floor_for_recall(1, score, is_positive) == 7
    assert (
        floor_for_recall(0.75, score, is_positive)
        == floor_for_recall(0.5, score, is_positive)
        == 15
    )


@pytest.mark.parametrize("rate", [0.8, 0.9, 0.99])
def test_every_node_keeps_its_share_of_positives(rate):
    table = overlapping_classes(0)
    settings = NodeSettings(rounds=5, true_positive_rate=rate)
    left = train_nodes(*table, settings, np.random.default_rng(0)).rates(*table)[:, 0]
    assert (left / np.r_[1, left[:-1]] >= rate - 1e-9).all()
    assert left[-1] < 1


def test_the_cascade_goes_on_when_few_negatives_are_left():
    table = overlapping_classes(0)
    nodes = train_nodes(*table, NodeSettings(rounds=10), np.random.default_rng(0))
    negatives_left = 4000 * nodes.rates(*table)[:, 1]
    assert negatives_left[3] < 400, "too few for a balanced sample"
    assert len(negatives_left) == 8 and negatives_left[-1] < negatives_left[3]


def test_the_cascade_ends_when_no_negative_is_left():
    values, is_positive = overlapping_classes(0)
    values[3] = is_positive
    nodes = train_nodes(values, is_positive, NodeSettings(), np.random.default_rng(0))
    assert len(nodes.stages.end) == 1 and (nodes.accepts(values) == is_positive).all()


@pytest.mark.parametrize("seed", range(5))
def test_no_weak_learner_is_worse_than_a_guess_even_on_noise(seed):
    rng = np.random.default_rng(seed)
    values, is_positive = rng.integers(-9, 9, (5, 301), np.int16), rng.random(301) < 0.4
    weight = rng.integers(1, 1000, 301)
    weights = np.int32(weight[:, None] * np.c_[is_positive, ~is_positive])

    def lead(inside):
        return abs(weight @ np.where(inside == is_positive, 1, -1))

    best_stump = max(lead(row <= cut) for row in values for cut in range(-9, 9))
    assert lead(stump_learner(values)(weights).inside) == best_stump
    assert lead(perceptron_learner(values, len)(weights).inside) > lead(np.ones(301, bool))


def test_equal_data_give_equal_perceptrons():
    settings = NodeSettings("perceptrons", nodes=3, rounds=4)
    first, second = (
        train_nodes(*overlapping_classes(0), settings, np.random.default_rng(0)) for _ in range(2)
    )
    assert first.sums.shape == (12, 12) and first.sums.any()
    np.testing.assert_array_equal(first.sums, second.sums)
    np.testing.assert_array_equal(first.trees.bounds, second.trees.bounds)


@pytest.mark.parametrize("learner", LEARNERS)
def test_held_out_gaussians_are_told_apart(learner):
    rng = np.random.default_rng(0)
    assert checks.held_out_accuracy(checks.gaussians(rng), checks.gaussians(rng), learner) >= 0.999


@pytest.mark.shared_data
@pytest.mark.parametrize("pair", checks.PAIRS)
def test_held_out_brodatz_textures_are_told_apart(pair, shared_data):
    rng = np.random.default_rng(0)
    halves = (checks.textures(shared_data, pair, half, rng) for half in (0, 1))
    assert checks.held_out_accuracy(*halves, "stumps") >= 0.98


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_preset_finds_synapses_and_survives_saving(learner, tmp_path):
    options = {"preset": "discs", "learner": learner, "rounds": 20}
    taught = [tissue(seed) for seed in (0, 2, 3)]
    model = train([t.image for t in taught], synapses=[t.synapse_xy for t in taught], **options)
    found = detect(tissue(1).image, model)
    assert average_precision(found, tissue(1)) > 0.7
    model.save(tmp_path / "model.npz")
    assert_same(detect(tissue(1).image, tmp_path / "model.npz"), found)


def test_the_preset_finds_membranes():
    small = tissue(1, (90, 110))
    model = train(small.image, membranes=small.membranes, preset="discs", nodes=3, rounds=15)
    assert f1(detect(tissue(2, (90, 110)).image, model), tissue(2, (90, 110))) > 0.85


def test_without_scikit_image_the_preset_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage", None)
    with pytest.raises(UsageError, match=r"gpupick\[sections\]"):
        train(tissue(0).image, synapses=tissue(0).synapses, preset="discs")
