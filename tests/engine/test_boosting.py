from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpupick.backends.frames import Orientations, frames_for
from gpupick.backends.protocol import SCORE_ONE, hit_score
from gpupick.engine import haar, soft_cascade
from gpupick.engine.adaboost import StageSamples, adaboost, floor_for_recall, qda_learner
from gpupick.engine.cascade import NO_FLOOR, unit_score
from gpupick.engine.gradient_boosting import TreeSettings
from gpupick.engine.mining import draw_by_score
from gpupick.engine.soft_cascade import Samples, learn_classifier
from tests.support import backend_named

CPU, SIDE = backend_named("cpu"), 11
POOL = haar.haar_pool(SIDE, tuple(haar.TYPES))
SETTINGS = TreeSettings(n_trees=5, depth=2, features_per_level=24, damping=1)


def samples(seed, count=401, depth=30):
    rng = np.random.default_rng(seed)
    target = (rng.random(count) < 0.3) * 1.0
    windows = rng.normal(128, 25, (count, 1, SIDE, SIDE))
    windows[:, 0, 3:8, 3:8] -= depth * target[:, None, None]
    return Samples(windows.clip(0, 255).astype(np.uint8), target, rng.uniform(0.5, 2, count))


def learn(backend, data, settings=SETTINGS, features=POOL[::7]):
    copies = haar.symmetric_copies(features, SIDE, "square")
    return learn_classifier(backend, data, copies, settings, np.random.default_rng(0))


def log_odds(cascade, windows):
    frames = frames_for((SIDE, SIDE), SIDE, Orientations())
    hits = CPU.scan(CPU.tables(windows, frames), frames, cascade)
    return hit_score(hits[:, SIDE // 2, SIDE // 2]) / SCORE_ONE


def unrejecting(classifier):
    cascade = classifier.cascade(0)
    return replace(
        cascade, stages=replace(cascade.stages, floor=cascade.stages.floor * 0 + NO_FLOOR)
    )


def test_every_backend_boosts_the_same_trees(quick_backend):
    found, expected = (learn(b, samples(0)).trees for b in (quick_backend, backend_named("cpu", 1)))
    for field in ("feature", "bounds", "leaves"):
        assert_array_equal(getattr(found, field), getattr(expected, field))


def test_scan_gives_the_scores_that_boosting_saw_in_any_turn_or_mirror():
    data = samples(1)
    classifier = learn(CPU, data)
    scores = log_odds(unrejecting(classifier), data.windows)
    assert_allclose(scores, classifier.history[-1], atol=1e-3)
    flipped = np.ascontiguousarray(data.windows.swapaxes(2, 3)[..., ::-1, :])
    assert_array_equal(log_odds(unrejecting(classifier), flipped), scores)


def test_each_tree_lowers_the_loss_and_unseen_windows_are_told_apart():
    data, unseen = samples(2), samples(3)
    classifier = learn(CPU, data)
    loss = (data.weight * np.logaddexp(0, classifier.history * (1 - 2 * data.target))).sum(axis=1)
    assert (np.diff(loss) < 0).all()
    assert ((log_odds(unrejecting(classifier), unseen.windows) > 0) == unseen.target).mean() > 0.97


def test_floors_reject_most_windows_and_spare_the_accepted():
    classifier = learn(CPU, samples(4, 2001, depth=12), replace(SETTINGS, n_trees=20))
    windows = samples(5, 3001, depth=12).windows
    full, staged = (
        log_odds(unrejecting(classifier), windows),
        log_odds(classifier.cascade(-1), windows),
    )
    assert (staged == full)[full > 0].mean() > 0.995
    assert (staged != full).mean() > 0.5


def test_whole_pool_goes_through_in_chunks(monkeypatch):
    data, seen, plain = samples(6), [], CPU.feature_bins
    monkeypatch.setattr(soft_cascade, "MATRIX_BYTES", 150 * 8 * len(data.target))
    monkeypatch.setattr(
        CPU, "feature_bins", lambda w, boxes, n: seen.append(boxes[:, 0]) or plain(w, boxes, n)
    )
    classifier = learn(CPU, data, features=POOL)
    assert max(map(len, seen)) <= 150
    assert len(np.unique(np.concatenate(seen), axis=0)) == len(POOL)
    assert ((classifier.history[-1] > 0) == data.target).mean() > 0.97


def test_adaboost_follows_the_papers_update_on_every_backend(quick_backend):
    data = samples(7, depth=10)
    learner = qda_learner(
        quick_backend, quick_backend.feature_bins(data.windows, POOL[::9, None], 256)
    )
    tests, positive = [], data.target > 0
    trees, score = adaboost(
        StageSamples(lambda w: tests.append(learner(w)) or tests[-1], positive), 6
    )
    weight, expected = np.ones(len(positive)), 0
    for test in tests:
        error = weight[test.inside != positive].sum() / weight.sum()
        alpha = np.log((1 - error) / error)
        weight *= np.exp(-alpha * (test.inside == positive))
        expected = expected + alpha * (2 * test.inside - 1)
    assert_allclose(score / SCORE_ONE, expected, atol=1e-3)
    assert ((score > 0) == positive).mean() > 0.85
    assert len(np.unique(trees.feature)) > 3


@pytest.mark.parametrize("seed", range(10))
def test_floor_keeps_its_share_of_positives_despite_ties(seed):
    rng = np.random.default_rng(seed)
    score, positive, share = rng.integers(-9, 9, 77) * 10, rng.random(77) < 0.5, rng.uniform(0.5, 1)
    floor = floor_for_recall(share, score, positive)
    assert (score[positive] >= floor).mean() >= share
    assert (score[positive] > score[positive & (score >= floor)].min()).mean() < share


def test_unit_scores_never_tie():
    fixed = np.arange(-40 * SCORE_ONE, 40 * SCORE_ONE, 7)
    unit = unit_score(fixed)
    assert (np.diff(unit.round(9)) > 0).all()
    assert 0 < unit[0] < unit[-1] < 1


def test_mined_windows_favour_high_scores_and_stand_for_the_whole_area():
    hits, allowed = np.zeros((61, 83), np.uint32), np.ones((61, 83), np.float32)
    hits[:6], allowed[-11:] = 1 << 31, 0
    draw = draw_by_score(hits, allowed, 2000, np.random.default_rng(0))
    assert (draw.xy[:, 1] < 6).mean() > 0.7
    assert draw.xy[:, 1].max() < 50
    assert draw.area_px.sum() == pytest.approx(50 * 83, rel=0.01)
