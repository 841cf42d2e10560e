"""Sparse scanning, and removing another class first."""

import numpy as np
import pytest

import gpupick
from gpupick.formats import read_labels
from tests.support import f1, micrograph, pick, run, train_on

MIXED = {"particle": "barrel", "top_view_share": 0.4, "snr": 0.6}


def n_found(picks, xy):
    return int((np.linalg.norm(picks.xy[:, None] - xy, axis=2).min(axis=0) < 10).sum())


def test_stride_two_changes_the_scan_but_keeps_the_particles(small_model):
    truth = micrograph(7)
    dense, sparse = (pick(small_model, truth.image, stride=n) for n in (1, 2))
    assert sparse.score.sum() < dense.score.sum()
    assert f1(sparse, truth) > 0.85


@pytest.mark.parametrize("stride", [0, 1.5, 11])
def test_a_stride_that_would_step_over_particles_is_refused(small_model, stride):
    with pytest.raises(gpupick.UsageError, match="stride"):
        gpupick.Picker(small_model, stride=stride)


def test_excluding_top_views_removes_them_and_keeps_side_views():
    training = [micrograph(seed, **MIXED) for seed in (0, 1)]
    every = train_on(training)
    top = train_on(training, [one.particles.xy[one.is_top_view] for one in training])
    truth = micrograph(7, **MIXED)
    tops, sides = truth.particles.xy[truth.is_top_view], truth.particles.xy[~truth.is_top_view]
    before, after = pick(every, truth.image), pick(every, truth.image, exclude=top)
    assert n_found(before, tops) >= 0.9 * len(tops)
    assert n_found(after, tops) <= 0.1 * len(tops)
    assert n_found(after, sides) >= n_found(before, sides) - 1 > 0.7 * len(sides)


def test_a_new_stride_or_excluded_model_scans_again(project, small_model):
    small_model.save("m.npz")

    def picked(*words):
        output = run("pick", "mics", "--model", "m.npz", "--out", "picks", *words).output
        return output, sum(map(len, read_labels("picks", None).picks.values()))

    assert picked()[1] > 100
    assert "3 scanned" in picked("--stride", 2)[0]
    assert "3 up to date" in picked("--stride", 2)[0]
    assert picked("--exclude", "m.npz")[1] == 0
