"""The model keeps in step with the marks, in the background."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import gpupick
from gpupick.errors import InputError, UsageError
from gpupick.facility.mark_files import marks_at
from gpupick.gui import learning
from gpupick.gui.background import Revision, Task
from gpupick.length import Length
from gpupick.particles.training import trainer
from gpupick.particles.training.sizing import estimate_diameter_and_contrast
from gpupick.particles.training.trainer import Trainer
from tests.gui.working import LEFT_THIRD, A, B, C, finished, labels_in, picks
from tests.support import (
    SPECIMEN,
    assert_same_picks,
    micrograph,
    pick,
    run,
)


def test_marks_do_not_wait_for_a_training_and_the_next_learns_them_all(open_bench, monkeypatch):
    started, go_on, lessons = threading.Event(), threading.Event(), []

    def held(_, marks, progress):
        lessons.append(sum(map(len, marks.labels.values())))
        started.set()
        assert go_on.wait(60)
        return gpupick.Model.load("given.npz")

    monkeypatch.setattr(Trainer, "correct", held)
    bench = open_bench()
    assert started.wait(60)
    for mark in (A, B, C):
        bench.mark(0, {"particles": (mark,)}, {})
    assert bench.state()["training"]["busy"] and bench.picture(0, 30).jpeg
    go_on.set()
    finished(bench)
    assert lessons == [0, 3]


def test_training_that_fails_to_start_does_not_leave_the_old_diameter(open_bench, monkeypatch):
    def unreadable(*_):
        raise InputError("the masks cannot be read")

    bench = open_bench()
    finished(bench)
    with monkeypatch.context() as patched:
        patched.setattr(learning, "Dataset", unreadable)
        bench.set_diameter(Length(170))
        with pytest.raises(AssertionError, match="masks cannot"):
            finished(bench)
    bench.mark(0, {"mistakes": marks_at(micrograph(0).particles.xy[:1])}, {})
    finished(bench)
    assert gpupick.Model.load("work/model.npz").diameter_angstrom == 170


def test_the_order_of_painting_and_marking_does_not_change_the_model(open_bench):
    mark = {"particles": marks_at(micrograph(1).particles.xy[:1])}
    for out, order in (("first", 1), ("second", -1)):
        bench = open_bench(model=None, options={"diameter_angstrom": 150}, out=out)
        for step, values in [(bench.mark, (1, mark, {})), (bench.paint, (0, LEFT_THIRD))][::order]:
            step(*values)
            finished(bench)
    first, second = (gpupick.Model.load(f"{out}/model.npz") for out in ("first", "second"))
    assert_same_picks(*(pick(model, micrograph(7).image) for model in (first, second)))


def test_folder_that_pick_filled_shows_its_picks_and_learns_on_from_them(open_bench):
    run("pick", "mics", "--model", "given.npz", "--out", "work", "--threshold", 0.9)
    bench, written = open_bench(model=None), labels_in("work")["m1"]
    assert bench.peaks(1)["threshold"] == 0.9 and bench.listing()["picks"][1] == len(written)
    np.testing.assert_allclose(picks(bench, 1), written, atol=0.6)
    assert bench.state()["areFilesCurrent"]
    bench.mark(0, {"particles": marks_at(micrograph(0).particles.xy[:1])}, {})
    assert bench.state()["threshold"] == 0.9
    bench.set_threshold(None)
    assert len(picks(bench, 1)) == pytest.approx(SPECIMEN.count, abs=4)
    assert bench.peaks(1)["threshold"] == gpupick.Model.load("work/model.npz").threshold


def test_model_that_was_in_the_folder_is_the_start_and_is_kept(open_bench):
    Path("work").mkdir()
    shutil.copy("given.npz", "work/model.npz")
    bench = open_bench(model=None)
    assert len(picks(bench, 0)) > 30
    assert bench.peaks(0)["threshold"] == gpupick.Model.load("given.npz").threshold
    bench.mark(0, {"mistakes": marks_at(micrograph(0).particles.xy[:1])}, {})
    finished(bench)
    (kept,) = Path("work").glob("earlier_model_*.npz")
    assert (
        Path("work/model.npz").read_bytes() != Path("given.npz").read_bytes() == kept.read_bytes()
    )


def test_where_nothing_stands_out_the_page_says_so_and_marks_alone_teach(open_bench, monkeypatch):
    def nothing_found(dataset, labels):
        if labels:
            return estimate_diameter_and_contrast(dataset, labels)
        raise InputError("nothing stands out; give `diameter_px`")

    monkeypatch.setattr(trainer, "estimate_diameter_and_contrast", nothing_found)
    bench = open_bench(model=None)
    bench.pick_all()
    while (state := bench.state())["picking"]["busy"]:
        bench.revision.wait_past(state["revision"], 60)
    assert "give --diameter" in state["training"]["error"] and bench.peaks(0) is None
    assert "no model" in state["picking"]["error"]
    bench.mark(0, {"particles": marks_at(micrograph(0).particles.xy[:20])}, {})
    assert len(picks(bench, 1)) == pytest.approx(SPECIMEN.count, abs=6)


def test_task_stops_at_its_next_report_and_survives_a_failure():
    task, started = Task(Revision()), threading.Event()

    def endless(progress):
        started.set()
        while True:
            progress("Working", 0.5)

    task.start_if_idle(endless)
    assert started.wait(60)
    with pytest.raises(UsageError, match="under way"):
        task.start_if_idle(endless)
    task.stop()
    assert task.wait(60) and task.result is None and not task.state()["error"]
    task.start(lambda _: 1 / 0)
    assert task.wait(60) and "ZeroDivisionError" in task.state()["error"]
    task.start(lambda _: 7)
    assert task.wait(60) and task.result == 7 and not task.state()["error"]
