"""The job in the real pipeliner, from its import of micrographs to coordinates."""

import pytest

from gpupick.formats import find_micrographs, read_labels
from tests import support

pytestmark = pytest.mark.pipelines
SUCCESS, FAILED = ["PIPELINER_JOB_EXIT_SUCCESS"], ["PIPELINER_JOB_EXIT_FAILED"]


def f1_scores(folder):
    found = read_labels(folder, find_micrographs("mics").micrographs).picks.values()
    return [support.f1(picks, support.micrograph(seed)) for seed, picks in enumerate(found)]


def test_job_waits_for_micrographs_and_goes_on_when_continued(run_in):
    found = run_in("pipeliner", "growing")
    waiting, strict, usual = found["outcomes"]
    assert found["is_available"]
    assert [one["status"] for one in found["outcomes"]] == [SUCCESS] * 3
    assert "nothing is picked yet" in waiting["log"] and "(4 scanned" in strict["log"]
    assert "(0 scanned, 4 from stored peaks" in usual["log"]  # the cleared threshold is forgotten
    assert usual["nodes"] == ["MicrographCoordsGroup.star.relion.autopick"]
    assert usual["results"][-2:] == ["image", "html"] and "pending" not in usual["results"]
    assert len(scores := f1_scores("usual")) == 4 and min(scores) > 0.9


def test_job_learns_from_coordinates(run_in):
    assert (
        support.run("convert", "labels", "--micrographs", "mics", "--out", "l.txt").exit_code == 0
    )
    found = run_in("pipeliner", "once", diameter="150", other_args="--in_coords l.txt")
    assert found["status"] == SUCCESS and "labels on 3 micrographs" in found["log"]
    assert min(f1_scores("out")) > 0.9


def test_a_wrong_call_fails_the_job(run_in):
    found = run_in("pipeliner", "once", diameter="150", filament_width="80")
    assert found["status"] == FAILED and "--filament-width gives the size" in found["log"]
