"""The claims of docs/paper.md that are quick enough to check on every change."""

import numpy as np
import pytest

from benchmarks.paper import from_map, refinement
from benchmarks.paper.folds import Folds, truth_of
from tests.support import backend_named


@pytest.mark.shared_data
@pytest.mark.parametrize(("preset", "most"), [("paper", 0.137), ("default", 0.07)])
def test_leave_one_out_on_klh_keeps_both_error_rates_low(shared_data, tmp_path, preset, most):
    # A tenth of the preset's pool keeps this quick; the benchmark uses all of it.
    options = {"preset": preset, "features": 3000 if preset == "paper" else None}
    truth = truth_of(shared_data / "particles" / "klh", "labels", 90, **options)
    folds = Folds.train(truth, backend_named("cpu"), tmp_path)
    knee = folds.run().curve.knee
    assert len(folds.models) == 6
    assert max(knee.false_positive_rate, knee.false_negative_rate) <= most
    for model in folds.models.values():
        n_windows, n_past_first_stage = model.training["windows_left"][:2]
        assert n_past_first_stage <= n_windows / 2


@pytest.mark.shared_data
def test_a_30_angstrom_map_teaches_almost_as_well_as_true_labels(shared_data):
    (from_labels, _), (from_projections, _) = from_map.compare(shared_data, snr=0.1).values()
    assert from_projections >= from_labels - 0.03 > 0.9


def test_shell_correlation_falls_where_two_maps_stop_agreeing():
    one, other = np.random.default_rng(0).normal(size=(2, 24, 24, 24))
    agrees = refinement.ribosome.shell_radii(24) < 7.5
    mixed = np.fft.ifftn(np.where(agrees, np.fft.fftn(one), np.fft.fftn(other))).real
    crossing = refinement.crossing_shell(refinement.shell_correlation(one, mixed))
    assert crossing == pytest.approx(7.5, abs=0.1)
