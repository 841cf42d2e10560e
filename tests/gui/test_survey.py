"""The rows and totals of the data set are the folder's, whichever program has changed it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import gpupick
from gpupick.facility.run import Run
from gpupick.formats.store import Store
from tests.facility.helpers import WATCH
from tests.gui.working import (
    A,
    act,
    finished,
    labels_in,
    mark,
    pick_all,
    picks,
    rows,
    surveyed,
    until,
    write_list,
)
from tests.support import micrograph, run, save_micrograph

GIVEN = "pick", "mics", "--model", "given.npz", "--out", "work"


def files(bench):
    return [row.file for row in rows(bench).values()]


def outputs():
    return {path: path.read_bytes() for path in Path("work").iterdir() if path.is_file()}


@pytest.mark.parametrize("threshold", [None, 0.97, 0.9876, 0])
def test_rows_and_totals_count_what_pick_all_then_writes(open_bench, threshold):
    write_list(["m2", "m0", "m1"])
    bench = open_bench(["ctf.star"])
    mark(bench, 0, particles=(A,))
    surveyed(bench)
    act(bench, "threshold", value=threshold)
    shown, totals = rows(bench), surveyed(bench)
    assert [(row.defocus, row.fit) for row in shown.values()] == [(0.9, 4), (1.8, 5), (2.7, 6)]
    assert not list(Path("work").rglob("*_autopick.star"))
    pick_all(bench)
    for entry in (entries := Store(Path("work")).listed()):
        row = shown[f"{entry.name}.mrc"]
        assert (row.picks, row.verdict) == (entry.n_picks, entry.scan.verdict) and row.is_counted
        assert row.masked == pytest.approx(entry.scan.masked_share, abs=1e-4)
    assert totals["picks"] == sum(entry.n_picks for entry in entries)
    assert totals["picksFrom"][100] == 1 < totals["picksFrom"][50] <= totals["picksFrom"][1]


def test_files_are_current_only_while_they_hold_the_picks_shown(open_bench):
    def are_current():
        return surveyed(bench)["areFilesCurrent"]

    bench = open_bench()
    assert not are_current()
    pick_all(bench)
    assert are_current()
    for type, fields in (("threshold", {"value": 0.3}), ("mark", {"add": {"particles": [A]}})):
        name = act(bench, type, 0, **fields)
        assert not are_current()
        bench.set_undone(name, True)
        assert are_current()
    bench = open_bench()
    assert are_current()
    for change, expected in (
        (Path("work/m0_autopick.star").unlink, ["missing", "current", "current"]),
        (
            lambda: save_micrograph("mics/m1.mrc", micrograph(5).image),
            ["current", "outdated", "current"],
        ),
        (Path("work/autopick.star").unlink, ["current"] * 3),
        (Path("mics/m2.mrc").unlink, ["current"] * 2),
        (
            lambda: save_micrograph("mics/new.mrc", micrograph(6).image),
            ["current", "current", "missing"],
        ),
    ):
        change()
        assert not are_current() and files(bench) == expected
        pick_all(bench)
        assert are_current()
    np.testing.assert_allclose(labels_in("work")["m1"], picks(bench, 1), atol=0.6)


def test_call_in_a_terminal_is_followed_and_never_taken_for_the_picks_shown(open_bench):
    bench = open_bench()
    mark(bench, 0, particles=(A,))
    pick_all(bench)
    run("pick", "mics", "--out", "work", "--threshold", 0.9)
    assert surveyed(bench)["areFilesCurrent"] and bench.state()["threshold"] == 0.9
    run("pick", "mics", "--out", "work", "--reset", "marks")
    assert files(bench) == ["outdated", "current", "current"]


@pytest.mark.parametrize("call", [GIVEN, ("pick", "mics", "--diameter", "150A", "--out", "work")])
def test_looking_and_pick_all_change_no_file_of_a_folder_that_pick_filled(open_bench, call):
    run(*call)
    finished(open_bench(model=None))
    run("pick", "mics", "--threshold", 0.8, "--out", "work")
    settings = Store(Path("work")).read_state().settings
    before, bench = outputs(), open_bench(model=None)
    assert surveyed(bench)["areFilesCurrent"] and bench.state()["threshold"] == 0.8
    np.testing.assert_allclose(picks(bench, 1), labels_in("work")["m1"], atol=0.6)
    pick_all(bench)
    assert outputs() == before and surveyed(bench)["areFilesCurrent"]
    assert Store(Path("work")).read_state().settings == settings


def test_folder_whose_model_is_lost_shows_its_picks_and_asks_for_the_model(open_bench):
    run(*GIVEN, "--threshold", 0.9)
    shutil.rmtree("work/.gpupick/models")
    before, bench = outputs(), open_bench(model=None)
    np.testing.assert_allclose(picks(bench, 1), labels_in("work")["m1"], atol=0.6)
    assert surveyed(bench)["areFilesCurrent"] and bench.state()["lacksModel"]
    bench.pick_all()
    state = until(bench, lambda state: not state["picking"]["busy"])
    assert "with that --model" in state["picking"]["error"] and outputs() == before
    mark(bench, 0, particles=(A,))
    act(bench, "threshold", value=None)
    assert len(picks(bench, 1)) == pytest.approx(45, abs=4) and files(bench) == ["outdated"] * 3


def test_edited_file_is_left_listed_and_named(open_bench):
    bench = open_bench()
    pick_all(bench)
    file = Path("work/m1_autopick.star")
    file.write_text(edited := "".join(file.read_text().splitlines(True)[:-20]))
    assert files(bench) == ["current", "edited", "current"]
    act(bench, "threshold", value=0.99)
    pick_all(bench)
    assert files(bench) == ["current", "edited", "current"] and not surveyed(bench)["failed"]
    assert file.read_text() == edited and str(file) in Path("work/autopick.star").read_text()


def test_stopped_pick_all_leaves_a_true_count_of_the_files(open_bench, monkeypatch):
    def note_and_stop(self, *arguments):
        note(self, *arguments)
        bench.stop_picking()

    bench, note = open_bench(), Run._note
    pick_all(bench)
    act(bench, "threshold", value=0.99)
    monkeypatch.setattr(Run, "_note", note_and_stop)
    pick_all(bench)
    assert bench.state()["picking"]["wasStopped"]
    assert files(bench) == ["current", "outdated", "outdated"]


def test_new_and_repaired_micrographs_and_the_results_of_watch_appear(open_bench):
    whole = Path("mics/m2.mrc").read_bytes()
    Path("mics/m2.mrc").write_bytes(whole[:5000])
    bench = open_bench(model=None, options={"diameter_angstrom": 150.0})
    assert "truncated" in rows(bench)["m2.mrc"].error
    Path("mics/m2.mrc").write_bytes(whole)
    save_micrograph("mics/a.mrc", micrograph(5).image)
    until(bench, lambda state: state["survey"].get("counted") == 4)  # with no call of ours
    assert bench.session.listing[3].name == "a" and len(picks(bench, 3)) > 30

    run(*WATCH, "--model", "given.npz", "--idle-exit", 0.2, "--out", "work")
    assert surveyed(bench)["areFilesCurrent"]
    assert bench.state()["ownThreshold"] == gpupick.Model.load("given.npz").threshold
    mark(bench, 3, mistakes=[[picks(bench, 3)[0].tolist()]])
    assert set(files(bench)) == {"outdated"}


def test_model_of_another_program_is_taken_up_after_a_failed_training(open_bench):
    save_micrograph("ice/a.mrc", np.random.default_rng(0).normal(size=(421, 517)).astype("f"))
    bench = open_bench(["ice"], model=None)
    until(bench, lambda state: state["training"]["error"])
    run(*GIVEN)
    assert until(bench, lambda state: state["generation"]) and surveyed(bench)["counted"] == 1


def test_micrographs_are_rejected_before_or_after_picking_as_curate_does_it(open_bench):
    def dropped():
        return {name: row.dropped for name, row in rows(bench).items() if row.dropped}

    noise = np.random.default_rng(0).normal(size=(421, 517)).astype(np.float32)
    save_micrograph("mics/m3.mrc", noise)
    bench = open_bench()
    assert not dropped() and rows(bench)["m3.mrc"].verdict == "empty"
    rejection = act(bench, "curate", numbers=[0, 1], accept=False)
    assert dropped() == {"m0.mrc": "rejected", "m1.mrc": "rejected", "m3.mrc": "empty"}
    assert surveyed(bench)["picks"] == len(picks(bench, 2))
    pick_all(bench)
    assert (
        list(labels_in("work")) == ["m2"] and "m0" not in Path("work/micrographs.star").read_text()
    )
    act(bench, "curate", numbers=[1, 3], accept=True)
    act(bench, "curate", numbers=[3], accept=None)
    bench.set_undone(rejection, True)
    assert list(labels_in("work")) == ["m0", "m1", "m2"]
    run("curate", "work", "--reject", "m2")
    assert dropped() == {"m2.mrc": "rejected", "m3.mrc": "empty"}
