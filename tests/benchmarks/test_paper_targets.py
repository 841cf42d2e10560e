"""The claims of docs/paper.md that are quick enough to check on every change."""

import numpy as np
import pytest

from benchmarks.paper import refinement
from benchmarks.paper.folds import Folds, truth_of
from gpupick.particles.evaluation import train_without
from tests.support import backend_named


@pytest.mark.shared_data
def test_leave_one_out_on_klh_keeps_the_defaults_error_rates_below_a_tenth(shared_data, tmp_path):
    """One particle is 1.5%, so the bound leaves room for two. The benchmark gives the figure."""
    truth = truth_of(shared_data / "particles" / "klh", "labels", 90)
    folds = Folds.train(truth, backend_named("cpu"), tmp_path)
    knee = folds.run().curve.knee
    assert len(folds.models) == 6
    assert max(knee.false_positive_rate, knee.false_negative_rate) <= 0.1


@pytest.mark.shared_data
def test_the_preset_finds_held_out_klh_and_rejects_half_at_its_first_stage(shared_data):
    """One fold of the six, with the whole pool. Its labels include some that win no first vote."""
    truth = truth_of(shared_data / "particles" / "klh", "labels", 90, preset="paper")
    held_out, backend = list(truth.labels)[2], backend_named("cpu")
    model = train_without([held_out], truth, backend)
    knee = Folds(truth, {held_out: model}, backend).run().curve.knee
    assert max(knee.false_positive_rate, knee.false_negative_rate) <= 0.137
    n_windows, n_past_first_stage = model.training["windows_left"][:2]
    assert n_past_first_stage <= n_windows / 2


def test_shell_correlation_falls_where_two_maps_stop_agreeing():
    one, other = np.random.default_rng(0).normal(size=(2, 24, 24, 24))
    agrees = refinement.ribosome.shell_radii(24) < 7.5
    mixed = np.fft.ifftn(np.where(agrees, np.fft.fftn(one), np.fft.fftn(other))).real
    crossing = refinement.crossing_shell(refinement.shell_correlation(one, mixed))
    assert crossing == pytest.approx(7.5, abs=0.1)
