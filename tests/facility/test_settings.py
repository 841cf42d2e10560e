"""A folder keeps its settings until a call that works changes them."""

import dataclasses
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpupick.facility.job import Job
from gpupick.facility.run import Run, pick_all
from gpupick.facility.settings import NAMES
from gpupick.formats import find_micrographs, read_star
from gpupick.formats.folders import absolute
from gpupick.formats.store import Store
from gpupick.gui.opening import Setup
from gpupick.gui.workbench import Workbench
from tests import support
from tests.facility import helpers
from tests.facility.helpers import coordinate_files, pick, save_mask, table, undisturbed
from tests.filaments import specimens

pytestmark = pytest.mark.usefixtures("project")


def rerun(*more, inputs="mics", out="out"):
    return support.run("pick", inputs, "--backend", "cpu", "--out", out, *more)


def files(folder="out"):
    return {
        p.name: p.read_bytes()
        for p in Path(folder).glob("*.*")
        if p.is_file() and p.suffix != ".csv"
    }


@pytest.mark.parametrize(
    "setting",
    [
        "--mask half.png", "--pixel-size 4.6", "--diameter 33px", "--contrast bright", "--stride 3",
        "--threshold 1", "--border 200A", "--min-distance 60px", "--format cs", "--overlay",
    ],
)  # fmt: skip
def test_setting_holds_is_printed_and_can_be_reset(setting):
    save_mask("half.png")
    pick()
    plain = files()
    pick(*setting.split())
    changed = files()
    result = rerun()
    assert files() == changed != plain and "3 up to date" in result.stdout
    assert f"model.npz {setting} (--reset" in result.stdout
    assert setting not in rerun("--reset", setting.split()[0]).stdout
    assert plain.items() <= files().items()


def test_later_call_changes_only_what_it_names():
    save_mask("half.png")
    pick("--mask", "half.png", "--exclude", "model.npz", "--no-auto-mask")
    rerun("--reset", "exclude", *helpers.stricter())
    expected = undisturbed("--mask", "half.png", "--no-auto-mask", *helpers.stricter())
    assert coordinate_files("out") == expected


def test_given_model_holds_whatever_becomes_of_its_file(small_model):
    pick()
    before = files()
    dataclasses.replace(small_model, diameter_angstrom=190.0).save("model.npz")
    assert "3 up to date" in rerun().stdout and files() == before
    assert "3 scanned" in pick().stdout


def test_every_setting_is_an_option_that_can_be_reset():
    assert all(name.replace("_", "-") in support.run("pick", "--help").output for name in NAMES)
    assert "is no setting" in pick("--reset", "treshold").stderr
    assert "both given and reset" in pick("--reset", "border", "--border", "1px").stderr


@pytest.mark.parametrize(
    ("inputs", "call"),
    [
        ("bad.mrc", "--contrast bright"),
        ("mics", "--mask turned.png"),
        ("mics", "--diameter 9000A --format box"),
        ("mics", "--spacing 9A --threshold 1"),
        ("mics", "--model bad.mrc"),
        ("mics", "--stride 99"),
    ],
)
def test_call_that_fails_changes_no_setting_and_unlists_nothing(inputs, call):
    Path("bad.mrc").write_text("rubbish")
    Image.new("L", (50, 200), 255).save("turned.png")
    pick()
    before = files()
    assert rerun(*call.split(), inputs=inputs).exit_code
    assert files() == before
    assert "3 up to date" in rerun().stdout and files() == before


def test_micrograph_that_fails_beside_others_keeps_its_picks_listed():
    pick()
    before = coordinate_files("out")
    Path("masks").mkdir()
    Image.new("L", (50, 200), 255).save("masks/m1.png")
    assert rerun("--mask", "masks").exit_code == 1
    assert coordinate_files("out") == before and "not the shape" in table()["mics/m1.mrc"]["error"]
    assert rerun("--reset", "mask").exit_code == 0 and not table()["mics/m1.mrc"]["error"]


@pytest.mark.parametrize("change", ["--stride 2", "--border 60px", "--format box"])
def test_change_reaches_the_micrographs_that_the_call_leaves_out(change):
    pick()
    assert "2 other micrographs" in rerun(*change.split(), inputs="mics/m0.mrc").stdout
    pick(*change.split(), out="whole")
    del (expected := files("whole"))["autopick.star"]
    assert expected.items() <= files().items()
    assert "other micrographs" not in rerun(inputs="mics/m0.mrc").stdout


def test_archived_micrographs_are_selected_again_or_else_named():
    expected = undisturbed(*helpers.stricter())
    pick()
    shutil.rmtree("mics")
    helpers.add_micrographs([5], "next")
    rerun(*helpers.stricter(), inputs="next")
    assert expected.items() < coordinate_files("out").items()
    assert "3 micrographs keep the picks of earlier" in rerun("--stride", 2, inputs="next").stderr
    assert expected.items() < coordinate_files("out").items()
    assert ["earlier settings" in row["remark"] for row in table().values()] == [True] * 3 + [False]


def test_each_batch_keeps_the_mask_and_the_pixel_size_that_it_was_given():
    for i in range(3):
        save_mask(f"{i}.png", 10 * i)
        call = "--model", "model.npz", "--mask", f"{i}.png", "--pixel-size", 5 + i / 5
        rerun(*call, inputs=f"mics/m{i}.mrc")
        rerun(*call, inputs=f"mics/m{i}.mrc", out=f"alone{i}")
    expected = {n: data for i in range(3) for n, data in coordinate_files(f"alone{i}").items()}
    assert coordinate_files("out") == expected
    assert "keep their own" in rerun().stdout and coordinate_files("out") == expected
    for call in (("--reset", "mask,pixel-size"), ()):
        rerun(*call)
        assert coordinate_files("out") == undisturbed()


@pytest.mark.parametrize("second", ["cs", "topaz", "cbox"])
def test_list_is_one_that_relion_reads_in_any_format(second):
    rerun("--model", "model.npz", inputs="mics/m0.mrc")
    rerun("--format", second, inputs="mics/m1.mrc")
    listed = read_star("out/autopick.star")["coordinate_files"]["rlnMicrographCoordinates"]
    assert listed == list(map("out/{}".format, coordinate_files("out"))) and len(listed) == 2


def test_masks_move_with_the_project_and_one_that_is_gone_is_named(monkeypatch):
    save_mask("half.png")
    pick("--mask", "half.png")
    before = files()
    Path("moved").mkdir()
    for name in ("mics", "out", "half.png"):
        shutil.move(name, "moved")
    monkeypatch.chdir("moved")
    assert "--mask half.png" in rerun().stdout and files() == before
    Path("half.png").unlink()
    assert "give --mask again, or --reset mask" in rerun().stderr and files() == before


def test_filaments_and_particles_do_not_share_a_folder():
    specimens.model().save("filaments.npz")
    pick()
    before = files()
    for call in ("--model filaments.npz", "--reset model --filament-width 80A"):
        result = rerun(*call.split())
        assert result.exit_code == 2 and "pick filaments into another folder" in result.stderr
    assert files() == before and support.run("report", "out").exit_code == 0


def test_damaged_settings_are_not_taken_for_none():
    pick()
    Path("out/.gpupick/store.json").write_text("")
    assert "settings are lost" in rerun().stderr


def pick_with_a_call_between(inputs, changes, *between, other="mics/m2.mrc"):
    calls = [between]

    def progress(step, _):
        if step == "Picking" and calls:
            assert rerun(*calls.pop(), inputs=other).exit_code == 0

    job = Job(Path("out"), {"model": absolute("model.npz"), **changes})
    pick_all(job, find_micrographs(inputs).micrographs, None, progress)


def test_call_that_another_overlaps_ends_at_the_later_settings():
    pick_with_a_call_between(["mics/m0.mrc", "mics/m1.mrc"], {}, *helpers.stricter())
    assert coordinate_files("out") == undisturbed(*helpers.stricter())


def test_batches_that_overlap_keep_their_pixel_sizes():
    pick_with_a_call_between(["mics/m0.mrc", "mics/m1.mrc"], {"pixel_size": 4.5}, "--pixel-size", 6)
    rerun("--stride", 2, inputs="mics/m2.mrc")
    assert pixel_sizes() == [4.5, 4.5, 6]


def pixel_sizes():
    return [entry.scan.pixel_size_angstrom for entry in Store(Path("out")).listed()]


def test_micrograph_that_failed_keeps_the_pixel_size_of_its_batch():
    whole = Path("mics/m1.mrc").read_bytes()
    Path("mics/m1.mrc").write_bytes(whole[:2000])
    rerun("--model", "model.npz", "--pixel-size", 4.5, inputs="mics/m[01].mrc")
    rerun("--pixel-size", 6, inputs="mics/m2.mrc")
    Path("mics/m1.mrc").write_bytes(whole)
    rerun()
    assert pixel_sizes() == [4.5, 4.5, 6]


def test_call_keeps_its_own_pixel_size_for_files_that_come_later():
    listed = find_micrographs("mics/m[01].mrc").micrographs
    run = Run(Job(Path("out"), {"model": absolute("model.npz"), "pixel_size": 4.5}))
    run.prepare(run.expect(listed))
    run.pick(listed[:1])
    rerun("--pixel-size", 6, inputs="mics/m2.mrc")
    run.follow_folder()
    run.pick(listed)
    assert pixel_sizes() == [4.5, 4.5, 6]


def test_pick_all_in_the_gui_leaves_each_batch_its_pixel_size():
    rerun("--model", "model.npz", "--pixel-size", 4.5, inputs="mics/m[01].mrc")
    rerun("--pixel-size", 5.5, inputs="mics/m2.mrc")
    listed = find_micrographs("mics").micrographs
    with closing(Workbench(Setup(["mics"], listed, Path("out"), head_start_s=0))) as bench:
        bench.pick_all()
        helpers.wait_for(lambda: not bench.state()["picking"]["busy"])
    assert pixel_sizes() == [4.5, 4.5, 5.5]


def test_deleted_micrograph_leaves_the_joined_file_and_does_not_return():
    pick("--format", "cs")
    Path("mics/m1.mrc").unlink()
    rerun()
    assert len(np.load("out/autopick.cs")) == sum(int(row["picks"]) for row in table().values())
    shutil.move("mics", "archive")
    helpers.add_micrographs([5], "next")
    rerun(inputs="next")
    assert list(table()) == ["mics/m0.mrc", "mics/m2.mrc", "next/m5.mrc"]


@pytest.mark.parametrize("call", ["bad.mrc --diameter 170A", "mics --diameter 170A --stride 99"])
def test_call_that_fails_leaves_the_folders_own_model(call):
    Path("bad.mrc").write_text("rubbish")
    assert rerun("--diameter", "150A").exit_code == 0
    before, (inputs, *more) = files(), call.split()
    assert rerun(*more, inputs=inputs).exit_code
    assert "3 up to date" in rerun().stdout and files() == before


def test_change_keeps_both_copies_that_were_included():
    support.save_micrograph(Path("mics/m0_DW.mrc"), helpers.small_image(9))
    pick("--include", "*")
    rerun(*helpers.stricter(), inputs="mics/m1.mrc")
    assert len(coordinate_files("out")) == 4
