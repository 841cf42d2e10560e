"""The protocol in the real Scipion, from its import of micrographs to coordinates."""

import sys

import numpy as np
import pytest

from gpupick.formats import Picks
from gpupick.formats.images.mrc import write_mrc
from tests import support

pytestmark = pytest.mark.pipelines


def assert_good_picks(outcome, seeds, binning=1):
    assert outcome["status"] == "finished" and outcome["is_closed"], outcome["log"]
    assert sorted(outcome["picks"]) == [f"m{seed}" for seed in seeds]
    assert outcome["box"] * binning == pytest.approx(support.SPECIMEN.diameter_px, rel=0.25)
    for seed in seeds:
        rows = np.array(outcome["picks"][f"m{seed}"])
        assert support.f1(Picks.at(rows[:, :2] * binning), support.micrograph(seed)) > 0.9
        assert 0 < rows[:, 2].min() < rows[:, 2].max() <= 1


def test_it_picks_with_nothing_given_with_coordinates_and_with_a_model(run_in, project):
    for seed in range(2):
        binned = support.micrograph(seed).image[:420, :516].reshape(210, 2, 258, 2).mean((1, 3))
        write_mrc(project / f"coarse/m{seed}.mrc", binned, 10)
    found = run_in("scipion", "each_source")
    assert_good_picks(found["nothing"], range(2), binning=2)
    assert_good_picks(found["coordinates"], range(4))
    assert_good_picks(found["model"], range(4))
    assert "labels on 2 micrographs" in found["coordinates"]["log"]
    assert "Learned from" not in found["model"]["log"]


def test_it_follows_a_growing_set_and_waits_for_enough_to_train_on(run_in):
    found = run_in("scipion", "growing")
    assert_good_picks(found, range(4))
    assert found["log"].count("Learned from") == 1 and "on 3 micrographs" in found["log"]
    assert "(1 scanned, 0 from stored peaks, 3 up to date)" in found["log"]


def test_a_crash_is_not_taken_for_a_lack_of_particles(run_in, project, monkeypatch):
    (project / "broken").write_text(f"#!{sys.executable}\nimport no_such_module\n")
    (project / "broken").chmod(0o755)
    monkeypatch.setenv("GPUPICK_EXECUTABLE", str(project / "broken"))
    found = run_in("scipion", "wrong_call")
    assert found["status"] == "failed" and "no_such_module" in found["log"]
    assert "Nothing could be picked" not in found["log"]


def test_a_wrong_option_fails_the_protocol_and_meets_no_shell(run_in):
    found = run_in("scipion", "wrong_call")
    assert found["status"] == "failed" and "'$HOME' must be a number" in found["log"]
