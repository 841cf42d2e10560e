"""What the GUI shows, what Pick all writes, and what a new start makes of the folder."""

import shutil
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpupick
from gpupick.errors import InputError, UsageError
from gpupick.facility.mark_files import marks_at
from gpupick.particles.training.trainer import Trainer
from tests.filaments import specimens
from tests.gui.working import (
    LEFT_THIRD,
    A,
    act,
    distance_px,
    finished,
    labels_in,
    mark,
    marks,
    pick_all,
    picks,
    rows,
    surveyed,
)
from tests.support import (
    micrograph,
    run,
    save_micrograph,
)


def test_same_call_takes_up_the_work_and_does_not_undo_it(open_bench):
    given = {"labels": "labels/m0.star", "options": {"diameter_angstrom": 140}}
    bench = open_bench(**given)
    first, *rest = marks(bench, 0, "particles")
    assert len(rest) == len(micrograph(0).particles) - 1
    mark(bench, 0, remove={"particles": (first,)})
    act(bench, "diameter", 0, value={"angstrom": 150})
    act(bench, "threshold", value=0.7)
    before, model = picks(bench, 1), Path("work/model.npz").read_bytes()

    bench = open_bench(**given)
    state = finished(bench)
    assert (state["diameter"]["angstrom"], state["threshold"]) == (150, 0.7)
    assert marks(bench, 0, "particles") == tuple(rest)
    assert Path("work/model.npz").read_bytes() == model and not list(Path("work").glob("earlier*"))
    np.testing.assert_array_equal(picks(bench, 1), before)
    assert open_bench(options={"diameter_angstrom": 160}).state()["diameter"]["angstrom"] == 160


def test_pick_all_writes_what_the_gui_shows_and_what_its_command_does(open_bench):
    Path("mics/cut.mrc").write_bytes(Path("mics/m0.mrc").read_bytes()[:5000])
    save_micrograph("mics/sub/m0.mrc", micrograph(0).image)  # a mask must not fit both
    bench = open_bench()
    assert (picks(bench, 1)[:, 0] < 150).any()
    act(bench, "paint", 1, **LEFT_THIRD)
    mark(bench, 2, particles=marks_at(micrograph(1).particles.xy[:3]))
    act(bench, "threshold", value=0.8)
    act(bench, "diameter", 1, value={"angstrom": 155.0})
    words, written = pick_all(bench), labels_in("work")
    assert surveyed(bench)["failed"] == 1 and "truncated" in rows(bench)["cut.mrc"].error
    assert min(x for x, _ in written["m0"]) > 165 > min(x for x, _ in written["sub/m0"])
    np.testing.assert_allclose(written["m0"], picks(bench, 1), atol=0.6)

    assert "(0 scanned, 0 from stored peaks, 4 up to date)" in run(*words).output
    run(*words, "--out", "again")
    assert labels_in("again") == written


def test_marks_hold_on_the_gui_in_the_files_and_for_the_command(open_bench, monkeypatch):
    monkeypatch.setattr(Trainer, "correct", lambda *_: gpupick.Model.load("given.npz"))
    bench = open_bench()
    before = picks(bench, 0)
    crossed, moved = marks_at(np.add(before[:2], (3, 0)))
    places = np.mgrid[30:390:10, 30:390:10].reshape(2, -1).T
    (missed,) = marks_at(max(places, key=lambda xy: distance_px(before, [xy])))
    mark(bench, 0, particles=(moved, missed), mistakes=(crossed,))
    words = pick_all(bench)
    run(*words, "--out", "again")
    for xy in (picks(bench, 0), labels_in("work")["m0"], labels_in("again")["m0"]):
        assert len(xy) == len(before) and distance_px(xy, crossed) > 15
        assert distance_px(xy, moved) == distance_px(xy, missed) == 0

    mark(bench, 0, remove={"mistakes": (crossed,)})
    assert "(1 scanned, 0 from stored peaks, 2 up to date)" in run(*words).output
    assert distance_px(labels_in("work")["m0"], crossed) < 4 > distance_px(picks(bench, 0), crossed)


def test_pick_all_keeps_the_options_with_which_the_folder_was_picked(open_bench):
    Image.fromarray(np.mgrid[:421, :517][0] > 300).convert("L").save("bottom.png")
    given = "--format box --border 200A --min-distance 33px --stride 2 --overlay --no-auto-mask"
    given += " --threshold 0.6 --diameter 155A --pixel-size 5.1 --mask bottom.png"
    run("pick", "mics", "--model", "given.npz", "--out", "work", *given.split())
    before = Path("work/m0.box").read_bytes()
    bench = open_bench()
    words = pick_all(bench)
    assert Path("work/m0.box").read_bytes() == before and Path("work/m0_overlay.jpg").exists()
    assert len(picks(bench, 0)) == len(before.splitlines()) > 10
    assert "3 up to date" in run(*words).output

    act(bench, "paint", 0, **LEFT_THIRD)
    words = pick_all(bench)
    x, y = np.transpose(labels_in("work")["m0"])
    assert x.min() > 165 and y.max() < 305 and "3 up to date" in run(*words).output

    bench.close()
    shutil.copytree("work", "copy")
    assert "work" not in open_bench(out="copy").state()["command"]


def test_folder_of_format_1_keeps_its_overlays_and_an_excluded_model_is_remembered(open_bench):
    shutil.copytree(Path(__file__).parents[1] / "released/format_1/grid1/picks", "old")
    assert finished(open_bench(out="old"))["command"].endswith(
        "--out old --diameter 150A --overlay"
    )
    run("pick", "mics", "--model", "given.npz", "--exclude", "given.npz", "--out", "work")
    bench = open_bench()
    assert "3 up to date" in run(*pick_all(bench)).output and surveyed(bench)["picks"] == 0


def test_each_batch_is_shown_with_its_own_pixel_size(open_bench):
    run("pick", "mics/m0.mrc", "--model", "given.npz", "--pixel-size", 4.5, "--out", "work")
    run("pick", "mics/m1.mrc", "mics/m2.mrc", "--pixel-size", 5.5, "--out", "work")
    bench = open_bench(model=None)
    assert [bench.viewer.header(number)["pixelSize"] for number in range(3)] == [4.5, 5.5, 5.5]
    mark(bench, 0, mistakes=marks_at(picks(bench, 0)[:1]))
    shown = picks(bench, 0)
    pick_all(bench)
    np.testing.assert_allclose(labels_in("work")["m0"], shown, atol=0.6)


def test_given_masks_are_no_micrographs_and_join_the_painted_ones(open_bench):
    Path("mics/masks").mkdir()
    Image.fromarray(np.mgrid[:421, :517][0] > 300).convert("L").save("mics/masks/m0.png")
    bench = open_bench(options={"mask": (str(Path("mics/masks").resolve()),)})
    act(bench, "paint", 0, **LEFT_THIRD)
    x, y = picks(bench, 0).T
    assert list(rows(bench)) == ["m0.mrc", "m1.mrc", "m2.mrc"] and x.min() > 165 and y.max() < 305


def test_model_of_filaments_sets_the_kind_of_work_and_no_other_is_mixed_in(open_bench):
    specimens.model().save("filaments.npz")
    bench = open_bench(model="filaments.npz", quick=False)
    assert finished(bench)["generation"] == 1
    with pytest.raises(UsageError, match="a filament by several"):
        mark(bench, 0, particles=(A,))
    assert open_bench(model=None, quick=False).session.traces_filaments
    with pytest.raises(UsageError, match="mix particles and filaments"):
        open_bench(options={"filament_width_px": 16}, quick=False)


def test_second_server_on_a_folder_is_refused(open_bench):
    open_bench()
    result = run("gui", "mics", "--out", "work")
    assert result.exit_code == 1 and "another gpupick gui" in result.stderr


@pytest.mark.filterwarnings("ignore:Data array contains NaN")
def test_bad_micrographs_and_places_are_refused_by_name(open_bench):
    save_micrograph("mics/nan.mrc", np.full((99, 99), np.nan, np.float32))
    bench = open_bench()
    with pytest.raises(InputError, match=r"nan\.mrc: has NaN"):
        bench.viewer.picture(3, 30)
    assert "has NaN" in rows(bench)["nan.mrc"].error
    with pytest.raises(UsageError, match="lies outside"):
        mark(bench, 0, particles=(((517, 3),),))
    with pytest.raises(UsageError, match="no micrograph"):
        bench.viewer.header(4)


def test_picture_shows_a_faint_particle_where_it_lies(open_bench):
    y, x = np.mgrid[:1501, :2303]
    image = np.random.default_rng(0).normal(x / 500, 1) - 0.6 * (np.hypot(x - 1900, y - 300) < 60)
    save_micrograph("mics/m9.mrc", image.astype(np.float32))
    jpeg, step_px = open_bench().viewer.picture(3, 26)
    grey = np.asarray(Image.open(BytesIO(jpeg)))
    rows, columns = np.nonzero(grey < 8)
    centre = (np.median([columns, rows], axis=1) + 0.5) * step_px - 0.5
    assert step_px > 2
    np.testing.assert_allclose(centre, (1900, 300), atol=6)


@pytest.mark.parametrize("was_picked", [True, False])
def test_only_looking_does_not_make_the_model_count_as_taught(open_bench, was_picked):
    if was_picked:
        run("pick", "mics", "--diameter", "150A", "--out", "work")
    finished(open_bench(model=None))
    assert "Training again" in run("pick", "mics", "--diameter", "170A", "--out", "work").stdout


def test_the_models_warnings_show_until_the_user_steps_in(open_bench, small_model):
    training = small_model.training | {"doubts": ["Try `threshold=0.9`"]}
    replace(small_model, training=training).save("unsure.npz")
    bench = open_bench(model="unsure.npz")
    assert finished(bench)["doubts"] == ["Try 0.9 in the Threshold box"]
    act(bench, "threshold", value=0.9)
    assert not finished(bench)["doubts"]
