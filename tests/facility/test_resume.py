"""Reruns, bad files, and the files of other people."""

import dataclasses
import json
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import pdist

import gpupick
from gpupick.facility.settings import PickConfig, Settings, fingerprint
from gpupick.formats import find_micrographs, read_labels, read_star
from gpupick.formats.images.mrc import write_mrc
from gpupick.length import Length
from tests import support
from tests.facility import helpers
from tests.facility.helpers import coordinate_files, pick, table, undisturbed

pytestmark = pytest.mark.usefixtures("project")
ALL = ["m0.mrc", "m1.mrc", "m2.mrc"]


def written(name="m0", folder="out"):
    (picks,) = read_labels(f"{folder}/{name}_autopick.star", None).picks.values()
    return picks


def test_files_and_table_hold_the_pickers_picks(small_model):
    result = pick()
    expected = gpupick.Picker(small_model, "cpu").pick("mics/m1.mrc")
    assert result.exit_code == 0 and len(expected) > 1
    assert "Pixel size 5 Å, from the header; diameter 30.0 px" in result.output
    np.testing.assert_array_equal(written("m1").xy, np.rint(expected.xy))
    row = table()["mics/m1.mrc"]
    assert (int(row["picks"]), row["error"]) == (len(expected), "")
    scores = [float(row[f"score_{which}"]) for which in ("min", "median", "max")]
    assert scores == pytest.approx(np.percentile(expected.score, [0, 50, 100]), abs=1e-6)
    assert float(row["seconds"]) > 0


def test_rerun_scans_and_writes_nothing_and_still_prints_the_scale(scanned):
    pick()
    before = {path: path.stat().st_mtime_ns for path in Path("out").glob("*.*[rv]")}
    result = pick()
    assert scanned == ALL and len(before) == 5
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert "Pixel size 5 Å" in result.output and "3 up to date" in result.output


def test_file_replaced_under_its_old_size_and_time_is_picked_again(scanned):
    pick()
    old = Path("mics/m1.mrc").stat()
    support.save_micrograph("mics/m1.mrc", helpers.small_image(9))
    os.utime("mics/m1.mrc", ns=(old.st_atime_ns, old.st_mtime_ns))
    pick()
    assert scanned[3:] == ["m1.mrc"]
    assert coordinate_files("out") == undisturbed()


@pytest.mark.parametrize(
    "change", [("--diameter", "33px"), ("--pixel-size", 4.6), ("--model", "b")]
)
def test_other_model_or_scale_scans_again(change, scanned, small_model):
    dataclasses.replace(small_model, diameter_angstrom=160.0).save("b")
    pick()
    before = coordinate_files("out")
    pick(*change)
    assert scanned == ALL + ALL
    assert before != coordinate_files("out") == undisturbed(*change)


def test_contrast_replaces_the_models():
    dark = undisturbed()
    for seed in range(3):
        support.save_micrograph(f"mics/m{seed}.mrc", -helpers.small_image(seed))
    pick()
    assert coordinate_files("out") != dark
    pick("--contrast", "bright")
    assert coordinate_files("out") == dark


def test_other_pixel_size_in_the_list_scans_again(scanned):
    for pixel_size in (5, 5, 4.6):
        helpers.write_list("list.star", ["mics/m0.mrc"], pixel_size)
        support.run("pick", "list.star", "--model", "model.npz", "--out", "out")
    assert scanned == ["m0.mrc", "m0.mrc"]


def test_every_scan_setting_enters_the_fingerprint(small_model):
    changes = {"diameter": Length(7), "pixel_size": 7, "stride": 7, "auto_mask": False}
    each = [Settings(), *(Settings(**{name: value}) for name, value in changes.items())]
    configs = [PickConfig(settings, small_model) for settings in each]
    configs.append(PickConfig(Settings(), small_model, small_model))
    assert len({fingerprint(config.picker_options()) for config in configs}) == len(configs)


@pytest.mark.parametrize(
    "change",
    [None, ("--threshold", 1), ("--border", "40px"), ("--min-distance", "300A")],
)
def test_other_selection_uses_the_stored_peaks(change, scanned):
    change = change or helpers.stricter()
    pick()
    before = coordinate_files("out")
    pick(*change)
    assert scanned == ALL
    assert before != coordinate_files("out") == undisturbed(*change)
    pick("--reset", change[0].removeprefix("--"))
    assert coordinate_files("out") == before


def test_threshold_border_and_distance_mean_what_they_say():
    pick("--threshold", 0, "--border", "0px")
    every = written()
    middle = (every.score.min() + every.score.max()) / 2
    pick("--threshold", middle, "--border", "0px")
    np.testing.assert_array_equal(written().xy, every.xy[every.score >= middle])
    pick("--threshold", 0, "--border", "200A")
    inside = ((every.xy >= 39.5) & (every.xy <= np.array([203, 151]) - 40.5)).all(axis=1)
    assert 0 < inside.sum() < len(every)
    np.testing.assert_array_equal(written().xy, every.xy[inside])
    pick("--threshold", 0, "--border", "0px", "--min-distance", "60px")
    assert pdist(every.xy).min() < 58 < pdist(written().xy).min()


@pytest.mark.parametrize("lost", ["m1_autopick.star", ".gpupick/peaks/m1.peaks", "autopick.star"])
def test_deleted_file_comes_back(lost):
    pick()
    Path("out", lost).unlink()
    assert pick().exit_code == 0
    assert coordinate_files("out") == undisturbed()


def test_truncated_peaks_are_scanned_again(scanned):
    pick()
    record = Path("out/.gpupick/peaks/m1.peaks")
    record.write_bytes(record.read_bytes()[:-32])
    assert pick("--threshold", 0).exit_code == 0
    assert scanned[3:] == ["m1.mrc"]
    assert coordinate_files("out") == undisturbed("--threshold", 0)


def test_bad_files_are_reported_and_the_rest_picked():
    good = undisturbed()
    Path("mics/cut.mrc").write_bytes(Path("mics/m0.mrc").read_bytes()[:5000])
    Path("mics/text.tif").write_text("no image")
    shutil.copy("mics/m0.mrc", "mics/line\nbreak.mrc")
    shutil.copy("mics/m0.mrc", f"mics/{'n' * 250}.mrc")
    Path("mics/loop.mrc").symlink_to("loop.mrc")
    write_mrc("mics/no_size.mrc", helpers.small_image(0), 0)
    result = pick()
    assert result.exit_code == 1
    assert coordinate_files("out") == good
    errors = {name: row["error"] for name, row in table().items() if row["error"]}
    assert len(errors) == 6 and "truncated" in errors["mics/cut.mrc"]
    assert all(error in result.stderr for error in errors.values())


def test_no_pixel_size_at_all_is_a_wrong_call_said_once():
    for seed in range(3):
        write_mrc(f"mics/m{seed}.mrc", helpers.small_image(seed), 0)
    for result in (pick(), support.run("pick", "mics", "--diameter", "150A", "--out", "out")):
        assert result.exit_code == 2 and result.stderr.count("--pixel-size") == 1


def test_picks_go_with_a_file_that_turns_bad_but_outlive_one_that_is_archived():
    helpers.write_list("list.star", [f"mics/{name}" for name in ALL])
    call = ("pick", "list.star", "--model", "model.npz", "--out", "out")
    support.run(*call)
    Path("mics/m0.mrc").write_text("rubbish")
    Path("mics/m1.mrc").unlink()
    assert support.run(*call).exit_code == 1
    assert sorted(path.name for path in Path("out/mics").iterdir()) == [
        "m1_autopick.star",
        "m2_autopick.star",
    ]


@pytest.mark.parametrize(
    "name", ["m1_autopick.star", "autopick.star", "summary.csv", "m1_overlay.jpg"]
)
def test_file_of_someone_else_is_never_replaced(name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    result = pick("--overlay")
    assert result.exit_code == 1 and f"{name}: gpupick did not write" in result.stderr
    assert Path("out", name).read_text() == "mine"


def test_edited_picks_stand_and_are_never_replaced_or_deleted():
    pick(*helpers.stricter())
    pick("--reset", "threshold")
    edited = Path("out/m1_autopick.star")
    edited.write_text(text := edited.read_text() + "5 5 1 0 0\n")
    assert pick().exit_code == 0
    assert pick(*helpers.stricter()).exit_code == 1
    pick("--threshold", 0.1, "--format", "box")
    Path("mics/m1.mrc").write_text("rubbish")
    pick()
    assert edited.read_text() == text


def test_other_formats_stay_until_their_picks_are_out_of_date(scanned):
    pick("--overlay")
    pick("--format", "box")
    kept = {"m0_autopick.star", "m0_overlay.jpg", "m0.box"}
    assert {path.name for path in Path("out").glob("m0*")} == kept
    pick("--threshold", 0, "--reset", "format,overlay")
    assert {path.name for path in Path("out").glob("m0*")} == {"m0_autopick.star"}
    assert scanned == ALL


def test_calls_for_one_file_each_add_up_and_equal_names_stay_apart(project):
    support.save_micrograph(Path("other/m0.mrc"), helpers.small_image(7))
    for name in ("mics/m0.mrc", "mics/m1.mrc", "other/m0.mrc", "mics/m0.mrc"):
        assert support.run("pick", name, "--model", "model.npz", "--out", "out").exit_code == 0
    assert len(set(coordinate_files("out").values())) == len(table()) == 3
    assert coordinate_files("out")["m0_autopick.star"] == undisturbed()["m0_autopick.star"]


def test_overlays_beside_the_micrographs_are_not_picked():
    for _ in range(2):
        assert pick("--overlay", out="mics").exit_code == 0
    assert len(table("mics")) == 3
    with Image.open("mics/m0_overlay.jpg") as picture:
        red, green, _ = np.asarray(picture, int).transpose(2, 0, 1)
    x, y = written("m0", "mics").xy[0].astype(int)
    assert (green - red)[max(y - 17, 0) : y + 17, max(x - 17, 0) : x + 17].max() > 80


def test_names_stay_text_in_the_list_and_the_table():
    names = ["=1+1.mrc", "-a b#c'.mrc", 'größe, "2".mrc', "0001.mrc", "data_x.mrc"]
    for name in names:
        shutil.copy("mics/m0.mrc", name)
    assert support.run("pick", "--model", "model.npz", "--out", "out", "--", *names).exit_code == 0
    listed = read_star("out/autopick.star")["coordinate_files"]["rlnMicrographName"]
    assert sorted(listed) == sorted(names)
    assert sorted(map(Path, table())) == sorted(map(Path, names))
    assert not any(cell[:1] in tuple("=+-@") for row in table().values() for cell in row.values())


def test_output_folder_serves_as_labels_without_complaint():
    pick()
    labels = read_labels("out", find_micrographs("mics").micrographs)
    assert (len(labels.picks), labels.notes, labels.unmatched) == (3, [], [])


def test_folder_of_a_later_release_is_refused():
    pick()
    marker = Path("out/.gpupick/folder.json")
    assert json.loads(marker.read_text()) == {"format_version": 3}
    marker.write_text('{"format_version": 4}')
    result = pick()
    assert result.exit_code == 1 and "upgrade gpupick" in result.stderr


def test_exposure_uids_reach_the_picks():
    uids = [2**64 - 5, 17, 2**63 + 1]
    helpers.write_exposures("exposures.cs", [f"mics/{name}" for name in ALL], uids)
    support.run("pick", "exposures.cs", "--model", "model.npz", "--format", "cs", "--out", "out")
    for i, uid in enumerate(uids):
        assert set(np.load(f"out/mics/m{i}.cs")["location/micrograph_uid"].tolist()) == {uid}


def test_memory_holds_a_row_for_each_file_and_none_of_its_pixels_or_peaks():
    def peak_bytes(count, out):
        for i in range(count):
            shutil.copy("mics/m0.mrc", f"mics/copy{i}.mrc")
        tracemalloc.start()
        try:
            pick("--threads", 1, out=out)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    pick()
    few = peak_bytes(20, "few")
    # One run may catch the interpreter growing a table of its own; a leak shows in both.
    many = min(peak_bytes(220, out) for out in ("many", "again"))
    assert many - few < 200 * 2500


def test_own_files_under_an_earlier_name_go_and_edited_ones_stay():
    for grid in (1, 2):
        support.save_micrograph(Path(f"g/g{grid}/a.mrc"), helpers.small_image(grid))
    call = "--model", "model.npz", "--out", "out", "--overlay"
    for name in ("g/g1/a.mrc", "g/g2/a.mrc"):
        support.run("pick", name, *call)
    Path("out/a_overlay.jpg").write_text("mine")
    assert support.run("pick", "g", *call).exit_code == 0
    assert list(coordinate_files("out")) == ["g1/a_autopick.star", "g2/a_autopick.star"]
    assert len(list(Path("out").rglob("*.jpg"))) == 3
    assert Path("out/a_overlay.jpg").read_text() == "mine"
    assert support.run("pick", "g/g1/a.mrc", *call[:-1]).exit_code == 0
    assert list(coordinate_files("out")) == ["a_autopick.star", "g2/a_autopick.star"]


def test_a_border_that_leaves_no_room_is_warned_of_once():
    assert "no room" not in pick("--border", "70px").stderr
    assert pick("--border", "76px").stderr.count("76 px leaves no room") == 1


def test_link_to_itself_is_named_and_the_rest_are_picked(project):
    Path("mics/loop.mrc").symlink_to("loop.mrc")
    result = helpers.pick()
    assert result.exit_code == 1 and "mics/loop.mrc: cannot be read" in result.stderr
    assert len(helpers.coordinate_files("out")) == 3
