import csv
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor

import gpupick
from gpupick.drawing import GREEN, RED, YELLOW
from gpupick.particles import evaluation
from gpupick.scoring import Curve
from tests.support import QUICK, micrograph, run, save_labels

TRUTH = ("--labels", "labels", "--micrographs", "mics", "--diameter", "150A")


@pytest.fixture
def trained_on(monkeypatch):
    """The names of the micrographs of each training, which is made quick."""
    names = []

    def train(micrographs, labels, **options):
        names.append([one.name for one in micrographs])
        return gpupick.train(micrographs, labels, **options | QUICK)

    monkeypatch.setattr(evaluation, "train", train)
    return names


def test_error_rates_curve_and_overlay_show_what_was_found(project):
    inside = [(100, 100), (200, 100), (300, 100), (400, 100), (100, 300)]
    save_labels(project / "one/m0.star", inside)
    save_labels(project / "picks/m0.star", [*inside[:3], (250, 250)])
    output = run("evaluate", "picks", "--labels", "one", *TRUTH[2:], "--out", "out").output
    assert "Precision 0.750, recall 0.600" in output
    assert "Error rates: 25.0% false positive, 40.0% false negative" in output
    (row,) = csv.DictReader(Path("out/curve.csv").read_text().splitlines())
    assert [float(value) for value in row.values()] == [1, 0.75, 0.6, 0.25, 0.4]
    assert Image.open("out/curve.png").width > 500
    overlay = np.asarray(Image.open("out/m0_overlay.png"), int)
    for (x, y), colour in {(100, 100): GREEN, (250, 250): RED, (100, 300): YELLOW}.items():
        around = overlay[y - 17 : y + 18, x - 17 : x + 18]
        assert np.abs(around - ImageColor.getrgb(colour)).sum(axis=2).min() < 40


def test_the_knee_is_where_the_greater_error_is_least():
    curve = Curve(np.array([4.0, 3, 2, 1]), np.array([5, 8, 9, 10]), np.array([0, 0, 1, 2]), 10)
    knee = curve.knee
    assert (knee.threshold, knee.false_positive_rate, knee.false_negative_rate) == (2, 0.1, 0.1)


def test_leave_one_out_never_trains_on_the_micrograph_that_it_picks(project, trained_on):
    output = run("evaluate", *TRUTH, "--leave-one-out").output
    assert trained_on == [["m1", "m2"], ["m0", "m2"], ["m0", "m1"]]
    assert "Micrographs: 3" in output
    assert float(re.search(r"Average precision (\S+)", output)[1]) > 0.9


def test_folds_flip_the_labels_once_and_score_every_micrograph(project, trained_on):
    for seed in range(3):
        x, y = micrograph(seed).particles.xy.T
        save_labels(project / f"labels/m{seed}.star", np.c_[x, 420 - y])
    output = run("evaluate", *TRUTH, "--folds", 2, "--flip-y").output
    assert trained_on == [["m1"], ["m0", "m2"]]
    assert "Micrographs: 3" in output
    assert float(re.search(r"Average precision (\S+)", output)[1]) > 0.9


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give one of"),
        ("labels --leave-one-out", "give one of"),
        ("--folds 4", "3 labelled micrographs cannot make 4 folds"),
        ("labels --preset paper", "already made"),
    ],
)
def test_unclear_requests_are_a_wrong_call(project, words, message):
    result = run("evaluate", *TRUTH, *words.split())
    assert result.exit_code == 2
    assert message in result.output


def test_a_micrograph_that_lost_its_picks_shows_in_the_worst_recall(project):
    labels = [(50 + 40 * i, 200) for i in range(10)]
    for seed, n_found in enumerate((10, 2, 9)):
        save_labels(project / f"labels/m{seed}.star", labels)
        save_labels(project / f"picks/m{seed}.star", labels[:n_found])
    output = run("evaluate", "picks", *TRUTH).output
    assert "recall 0.700" in output
    assert "Worst recall of a micrograph 0.200" in output
