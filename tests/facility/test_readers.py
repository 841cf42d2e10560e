"""Readers take the picks that a folder lists, as its files hold them and as they were made."""

import shutil
from pathlib import Path

import mrcfile
import numpy as np
import pytest
import tifffile

from gpupick.facility.findings import Findings
from gpupick.formats import find_micrographs, read_labels, read_star
from tests import support
from tests.facility import helpers
from tests.facility.helpers import pick, table
from tests.support import run

pytestmark = pytest.mark.usefixtures("project")


def n_listed(folder="out"):
    return sum(int(row["picks"]) for row in table(folder).values())


def n_read(path):
    return sum(map(len, read_labels(path, None).picks.values()))


def extracted(picks, *more, inputs="mics"):
    result = run("extract", inputs, "--picks", picks, "--box", 48, "--out", "out/particles", *more)
    assert result.exit_code == 0, result.output
    return read_star("out/particles/particles.star")


def n_extracted(picks):
    return len(extracted(picks)["particles"]["rlnCoordinateX"])


@pytest.mark.parametrize("file_format", ["star", "box", "topaz"])
@pytest.mark.parametrize("source", ["{}", "{}/autopick.star"])
def test_moved_folder_of_tiffs_is_not_mirrored_even_without_them(source, file_format):
    Path("tiffs").mkdir()
    tifffile.imwrite("tiffs/a.tif", helpers.small_image(0))
    call = "--model", "model.npz", "--pixel-size", 5, "--format", file_format
    run("pick", "tiffs", *call, "--out", "out")
    run("convert", source.format("out"), "--micrographs", "tiffs", "--out", "before.txt")
    Path("out").rename("moved")
    shutil.rmtree("tiffs")
    run("convert", source.format("moved"), "--out", "after.txt")
    assert Path("after.txt").read_text() == Path("before.txt").read_text() and n_read("after.txt")


@pytest.mark.parametrize("source", ["kept", "kept/autopick.star"])
def test_copy_gives_its_own_picks(source):
    pick()
    shutil.copytree("out", "kept")
    pick(*helpers.stricter())
    assert n_extracted(source) == n_listed("kept") > n_listed()


def test_what_other_commands_write_into_the_folder_is_not_read():
    pick()
    n_extracted("out")
    run("classes", "out", "--classes", 1, "--out", "out/classes")
    pick(*helpers.stricter())
    assert n_extracted("out") == n_read("out") == n_listed() < n_read("out/classes")
    Path("above").mkdir()
    Path("out").rename("above/out")
    assert n_read("above") == n_listed("above/out")


def test_deleted_micrograph_gives_no_picks():
    pick()
    before = n_listed()
    Path("mics/m1.mrc").unlink()
    pick()
    assert n_read("out") == n_listed() < before


def test_rows_that_are_taken_from_the_list_are_left_out():
    pick()
    lines = Path("out/autopick.star").read_text().splitlines(keepends=True)
    Path("out/autopick.star").write_text("".join(lines[:-1]))
    assert [micrograph.name for micrograph in read_labels("out", None).picks] == ["m0", "m1"]
    assert [entry.name for entry in Findings(Path("out")).picked] == ["m0", "m1"]


@pytest.mark.parametrize(
    ("file_format", "edited"),
    [
        ("star", "m0_autopick.star"),
        ("topaz", "m0.txt"),
        ("cs", "m0_autopick.star"),
        ("box", "m0.box"),
    ],
)
def test_edited_file_is_what_every_reader_takes(file_format, edited):
    pick("--format", file_format)
    path = Path("out", edited)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-2]))
    run("classes", "out", "--classes", 1, "--out", "classes")
    assert n_read("classes") == n_read("out") == Findings(Path("out")).count.sum() == n_listed() - 2


@pytest.mark.parametrize("source", ["out", "out/autopick.star", "out/m0_autopick.star"])
def test_pixel_size_is_that_of_the_picking(source):
    pick("--pixel-size", 4.5)
    assert extracted(source)["optics"]["rlnMicrographPixelSize"] == ["4.500000"]
    assert extracted(source, "--pixel-size", 2)["optics"]["rlnMicrographPixelSize"] == ["2.000000"]


def test_list_of_micrographs_beats_the_header_that_picking_went_by():
    pick()
    helpers.write_list("list.star", ["mics/m0.mrc"], 4.9)
    assert extracted("out", inputs="list.star")["optics"]["rlnMicrographPixelSize"] == ["4.900000"]


def test_bright_picks_get_the_right_sign_or_a_question():
    for seed in range(3):
        support.save_micrograph(f"mics/m{seed}.mrc", -helpers.small_image(seed))
    pick("--contrast", "bright")
    for source in ("out", "out/m0_autopick.star"):
        extracted(source)
        assert np.mean(mrcfile.read("out/particles/m0.mrcs")[:, 16:32, 16:32]) > 0.2
    run("classes", "out", "--classes", 1, "--out", "classes")
    shutil.copy("out/m0_autopick.star", ".")
    for source in ("classes", "m0_autopick.star"):
        result = run("extract", "mics", "--picks", source, "--box", 48, "--out", "asked")
        assert result.exit_code == 2 and "give --contrast bright" in result.stderr


def test_picks_go_to_their_own_micrograph_among_equal_names():
    support.save_micrograph(Path("junk/m0.mrc"), helpers.small_image(7))
    for folder in ("junk", "mics"):
        run("pick", folder, "--model", "model.npz", "--out", "out")
    read = read_labels("out", find_micrographs(["mics", "junk"]).micrographs).picks
    counts = {name: int(row["picks"]) for name, row in table().items()}
    assert {micrograph.listed_name: len(picks) for micrograph, picks in read.items()} == counts


def keep_first_pick(path):
    lines = Path(path).read_text().splitlines(keepends=True)
    last_heading = max(i for i, line in enumerate(lines) if line.startswith("_"))
    Path(path).write_text("".join(lines[: last_heading + 2]))


@pytest.mark.parametrize("new_name", ["z.mrc", "m0_DW.mrc"])
def test_edits_follow_a_micrograph_to_its_new_name(new_name):
    pick()
    keep_first_pick("out/m0_autopick.star")
    n_edited = n_read("out")
    Path("mics/m0.mrc").rename(f"mics/{new_name}")
    assert pick().exit_code == 0 and pick().exit_code == 0
    assert n_read("out") == n_edited and f"mics/{new_name}" in table()


@pytest.mark.parametrize("file_format", ["box", "cs"])
def test_another_format_does_not_undo_edits(file_format):
    pick()
    keep_first_pick("out/m0_autopick.star")
    n_edited = n_read("out")
    result = pick("--format", file_format)
    assert result.exit_code == 1 and "was edited" in result.stderr
    assert n_read("out") == n_edited


def test_picks_of_a_replaced_micrograph_are_not_cut_from_the_new_one():
    pick()
    n_others = n_listed() - int(table()["mics/m0.mrc"]["picks"])
    support.save_micrograph(Path("mics/m0.mrc"), helpers.small_image(9))
    assert n_extracted("out") == n_others


def test_copied_project_lists_each_micrograph_once_however_it_is_named(monkeypatch):
    pick()
    for name in ("mics", "out"):
        shutil.copytree(name, f"copy/{name}")
    monkeypatch.chdir("copy")
    assert run("pick", Path("mics").absolute(), "--out", "out").exit_code == 0
    assert len(table()) == 3


def test_evaluate_takes_the_pixel_size_that_the_picks_were_made_with():
    Path("tiffs").mkdir()
    tifffile.imwrite("tiffs/a.tif", helpers.small_image(0))
    run("pick", "tiffs", "--model", "model.npz", "--pixel-size", 5, "--out", "out")
    call = "--labels", "out", "--micrographs", "tiffs", "--diameter", "150A"
    assert "F1 1.000" in run("evaluate", "out", *call).stdout


def test_header_that_pandas_gives_bare_columns_is_no_pick():
    Path("a.csv").write_text("0,1\n100,200\n300,400\n")
    assert n_read("a.csv") == 2
