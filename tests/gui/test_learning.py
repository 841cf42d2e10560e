"""The model keeps in step with the marks, in the background."""

import shutil
import threading
from pathlib import Path

import pytest

import gpupick
from gpupick.errors import InputError, UsageError
from gpupick.facility.mark_files import marks_at
from gpupick.formats.images.mrc import write_mrc
from gpupick.gui import learning
from gpupick.gui.background import Revision, Task
from gpupick.particles.training import trainer
from gpupick.particles.training.sizing import estimate_diameter_and_contrast
from gpupick.particles.training.trainer import Trainer
from tests.gui.working import (
    LEFT_THIRD,
    A,
    B,
    C,
    act,
    finished,
    mark,
    marks,
    picks,
    rows,
    surveyed,
)
from tests.support import (
    SPECIMEN,
    assert_same_picks,
    micrograph,
    pick,
)


def test_marks_do_not_wait_for_a_training_and_the_next_learns_them_all(open_bench, monkeypatch):
    started, go_on, lessons = threading.Event(), threading.Event(), []

    def held(_, given, progress):
        lessons.append(sum(map(len, given.labels.values())))
        started.set()
        assert go_on.wait(60)
        return gpupick.Model.load("given.npz")

    monkeypatch.setattr(Trainer, "correct", held)
    bench = open_bench()
    assert started.wait(60)
    for place in (A, B, C):
        mark(bench, 0, particles=(place,))
    assert bench.state()["training"]["busy"] and bench.viewer.picture(0, 30).jpeg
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
        act(bench, "diameter", 0, value={"angstrom": 170})
        with pytest.raises(AssertionError, match="masks cannot"):
            finished(bench)
    mark(bench, 0, mistakes=marks_at(micrograph(0).particles.xy[:1]))
    finished(bench)
    assert gpupick.Model.load("work/model.npz").diameter_angstrom == 170


def test_the_order_of_painting_and_marking_does_not_change_the_model(open_bench):
    crossed = {"add": {"mistakes": marks_at(micrograph(1).particles.xy[:1])}}
    for out, order in (("first", 1), ("second", -1)):
        bench = open_bench(model=None, options={"diameter_angstrom": 150}, out=out)
        for type, number, fields in [("mark", 1, crossed), ("paint", 0, LEFT_THIRD)][::order]:
            act(bench, type, number, **fields)
            finished(bench)
    first, second = (gpupick.Model.load(f"{out}/model.npz") for out in ("first", "second"))
    assert_same_picks(*(pick(model, micrograph(7).image) for model in (first, second)))


def test_labels_that_taught_the_first_model_do_not_correct_it(open_bench):
    for _ in range(2):
        bench = open_bench(model=None, labels="labels", options={"diameter_angstrom": 150})
        mark(bench, 1, particles=marks(bench, 1, "particles")[:1])
        finished(bench)
        first = Path("work/.gpupick/first_model.npz").read_bytes()
        assert Path("work/model.npz").read_bytes() == first


def test_file_without_a_pixel_size_is_named_and_the_size_can_be_given(open_bench):
    write_mrc("mics/m1.mrc", micrograph(1).image, 0)
    bench = open_bench(model=None, options={"diameter_angstrom": 150})
    assert len(picks(bench, 0)) > 30
    error = rows(bench)["m1.mrc"].error
    assert "m1.mrc: its pixel size is unknown" in error and "fill in the Pixel size box" in error
    act(bench, "pixelSize", 1, value=5)
    assert len(picks(bench, 1)) > 30 and not surveyed(bench)["failed"]
    assert "--pixel-size 5" in bench.state()["command"]


def test_size_that_cannot_work_is_refused_and_not_saved(open_bench):
    bench = open_bench()
    finished(bench)
    for type, value, message in (
        ("diameter", {"angstrom": 27}, "27 Å is under 6 pixels here"),
        ("diameter", {"px": 500}, "wider than this micrograph"),
        ("pixelSize", 50, "150 Å is under 6 pixels here"),
    ):
        with pytest.raises(UsageError, match=message):
            act(bench, type, 0, value=value)
    assert bench.state()["diameter"] is bench.state()["pixelSize"] is None


def test_model_that_was_in_the_folder_is_the_start_and_is_kept(open_bench):
    Path("work").mkdir()
    shutil.copy("given.npz", "work/model.npz")
    bench = open_bench(model=None)
    assert len(picks(bench, 0)) > 30
    assert bench.viewer.peaks(0)["threshold"] == gpupick.Model.load("given.npz").threshold
    mark(bench, 0, mistakes=marks_at(micrograph(0).particles.xy[:1]))
    finished(bench)
    (kept,) = Path("work").glob("earlier_model_*.npz")
    assert (
        Path("work/model.npz").read_bytes() != Path("given.npz").read_bytes() == kept.read_bytes()
    )


def test_where_nothing_stands_out_the_gui_says_so_and_marks_alone_teach(open_bench, monkeypatch):
    def nothing_found(dataset, labels):
        if labels:
            return estimate_diameter_and_contrast(dataset, labels)
        raise InputError("nothing stands out; give `diameter_px`")

    monkeypatch.setattr(trainer, "estimate_diameter_and_contrast", nothing_found)
    bench = open_bench(model=None)
    bench.pick_all()
    while (state := bench.state())["picking"]["busy"]:
        bench.revision.wait_past(state["revision"], 60)
    assert "fill in the Diameter box" in state["training"]["error"]
    assert bench.viewer.peaks(0)["candidates"] is None
    assert "no model" in state["picking"]["error"]
    mark(bench, 0, particles=marks_at(micrograph(0).particles.xy[:20]))
    assert len(picks(bench, 1)) == pytest.approx(SPECIMEN.count, abs=6)


def test_task_stops_at_its_next_report_and_survives_a_failure():
    task, started = Task(Revision()), threading.Event()

    def endless(progress):
        started.set()
        while True:
            progress("Working", 0.5)

    task.start_if_idle(endless)
    assert started.wait(60)
    task.start_if_idle(lambda _: "a second")
    task.stop()
    assert task.wait(60) and task.result is None and not task.state()["error"]
    task.start(lambda _: 1 / 0)
    assert task.wait(60) and "ZeroDivisionError" in task.state()["error"]
    task.start(lambda _: 7)
    assert task.wait(60) and task.result == 7 and not task.state()["error"]
