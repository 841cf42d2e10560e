import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from gpupick.particles.inspection import chosen_features, first_stages, windows_left
from gpupick.particles.training.paper import passes
from tests.support import QUICK, backend_named, micrograph, run, train_on


def test_stage_counts_are_those_of_windows_tested_one_by_one():
    cascade = train_on([micrograph(0)], learner="qda", stages=(1, 2)).detector.cascade
    image = np.random.default_rng(0).integers(1, 256, (1, 37, 45), dtype=np.uint8)
    padded = np.pad(image[0], cascade.window_px // 2, constant_values=128)
    side = cascade.window_px
    windows = sliding_window_view(padded, (side, side)).reshape(-1, 1, side, side)
    expected = [
        passes(cascade, windows).sum()
        if n == 2
        else passes(first_stages(cascade, 1), windows).sum()
        for n in (1, 2)
    ]
    assert 37 * 45 > expected[0] > expected[1]
    assert windows_left(backend_named("cpu"), cascade, [image]) == [37 * 45, *expected]


def test_turned_copies_of_a_feature_are_listed_once(small_model):
    cascade = small_model.detector.cascade
    assert len(cascade.trees) > QUICK["trees"]
    assert len(chosen_features(cascade)) == QUICK["trees"] * cascade.trees.feature.shape[1]


def test_inspect_prints_settings_and_stages_and_draws_the_features(project, small_model):
    small_model.save("m.npz")
    output = run("inspect", "m.npz").output
    assert "Diameter 150 Å, 30.0 px" in output
    assert "features=200" in output
    rejected = [float(share) for share in re.findall(r"([\d.]+)%$", output, re.MULTILINE)]
    assert len(rejected) == len(small_model.detector.cascade.stages.end)
    assert rejected == sorted(rejected)
    assert 50 < rejected[-1] < 100
    red, _, blue = np.asarray(Image.open("m_features.png").convert("RGB"), int).T
    assert (red - blue > 80).sum() > 1000
    assert (blue - red > 80).sum() > 1000


def test_the_picture_never_replaces_the_model(project, small_model):
    small_model.save("m.npz")
    assert run("inspect", "m.npz", "--out", "m.npz").exit_code == 2
    assert run("inspect", "m.npz").exit_code == 0
