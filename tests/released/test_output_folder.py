"""An output folder of format 1 still opens whole.

The release made it in /data/grid1, where `cut.mrc` failed, with

    gpupick pick mics --diameter 150A --out picks --overlay
"""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import starfile
from numpy.testing import assert_allclose

from gpupick.formats.store import Store
from tests.support import micrograph, run, save_micrograph

RELEASED = Path(__file__).parent / "format_1" / "grid1"
NAMES = ("m0", "m1", "m2")
RERUN = ("pick", "mics", "--diameter", "150A", "--out", "picks", "--backend", "cpu")


@pytest.fixture(autouse=True, params=["in place", "moved"])
def is_in_place(request, tmp_path, monkeypatch):
    """Work in a copy. In place, its state holds the copy's paths and times, as if made there."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    if request.param == "moved":
        return False
    state = tmp_path / "picks" / ".gpupick"
    for file in (state / "rows.jsonl", *state.glob("peaks/*")):
        file.write_bytes(file.read_bytes().replace(b"/data/grid1", bytes(tmp_path)))
    for name in NAMES:
        record, status = state / f"peaks/{name}.peaks", Path(f"mics/{name}.mrc").stat()
        stamp = b'"stamp": [%d, %d, %d]' % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        record.write_bytes(re.sub(rb'"stamp": \[.*?\]', stamp, record.read_bytes(), count=1))
    return True


def table():
    return list(csv.DictReader(Path("picks/summary.csv").read_text().splitlines()))


def picks_in(folder, name):
    columns = ["rlnCoordinateX", "rlnCoordinateY", "rlnAutopickFigureOfMerit"]
    return starfile.read(Path(folder, "picks", f"{name}_autopick.star"))[columns].to_numpy()


def test_every_row_and_peak_is_read():
    store = Store(Path("picks"))
    rows = {row.name: row for row in store.entries()}
    assert "is truncated" in rows.pop("cut").error
    assert {name: row.n_picks for name, row in rows.items()} == dict.fromkeys(NAMES, 20)
    assert {row.scan.contrast for row in rows.values()} == {"dark"}
    for name in NAMES:
        record, peaks = store.records.read_with_peaks(name)
        assert (record.entry.n_picks, record.entry.scan.shape_yx) == (20, (113, 141))
        assert record.entry.threshold == pytest.approx(0.233267, abs=1e-6)
        picked = np.c_[np.rint(peaks.xy), peaks.score][peaks.score >= record.entry.threshold]
        assert_allclose(picked, picks_in(RELEASED, name), atol=1e-6)


def test_report_shows_the_micrographs_and_the_failure(is_in_place):
    assert run("report", "picks").exit_code == 0
    page = Path("picks/report.html").read_text()
    assert "is truncated" in page
    assert all(name in page for name in NAMES)
    assert "data:image/jpeg" in page or not is_in_place


def test_rerun_uses_the_folders_model_and_lists_each_micrograph_once():
    assert "picks in 3 micrographs" in run(*RERUN).output
    assert Path("picks/model.npz").read_bytes() == (RELEASED / "picks/model.npz").read_bytes()
    assert [(row["micrograph"], row["coordinates"], bool(row["error"])) for row in table()] == [
        ("mics/cut.mrc", "", True),
        *((f"mics/{name}.mrc", f"{name}_autopick.star", False) for name in NAMES),
    ]
    assert len(starfile.read("picks/autopick.star")) == 3
    for name in NAMES:
        now, then = picks_in(".", name), picks_in(RELEASED, name)
        apart_px = np.linalg.norm(now[:, None, :2] - then[:, :2], axis=2)
        assert (apart_px.min(axis=0) < 1.5).mean() >= 0.9


def test_rerun_scans_again_but_only_once():
    assert "(3 scanned, 0 from stored peaks, 0 up to date)" in run(*RERUN).output
    assert "(0 scanned, 0 from stored peaks, 3 up to date)" in run(*RERUN).output


def test_rerun_replaces_its_own_files_and_leaves_an_edited_one():
    edited = Path("picks/m1_autopick.star")
    text = edited.read_text() + "10 10 0.5 0 0\n"
    edited.write_text(text)
    run(*RERUN, "--threshold", 0.94)
    assert edited.read_text() == text
    for name in ("m0", "m2"):
        assert picks_in(".", name)[:, 2].min() >= 0.94
        overlay = Path(f"picks/{name}_overlay.jpg")
        assert overlay.read_bytes() != (RELEASED / overlay).read_bytes()
    assert [bool(row["error"]) for row in table()] == [True, False, True, False]


def test_reading_changes_nothing_and_gives_the_listed_picks():
    before = sorted(Path("picks").rglob("*"))
    assert "60 picks of 3 micrographs" in run("convert", "picks", "--out", "all.txt").output
    assert sorted(Path("picks").rglob("*")) == before


def test_bare_rerun_keeps_the_diameter_and_the_overlays():
    output = run("pick", "mics", "--out", "picks", "--backend", "cpu").output
    assert "Kept from earlier runs: --diameter 150A --overlay" in output
    assert Path("picks/model.npz").read_bytes() == (RELEASED / "picks/model.npz").read_bytes()


def test_names_stay_with_their_micrographs_even_without_a_row():
    rows = Path("picks/.gpupick/rows.jsonl")
    rows.write_text("".join(row for row in rows.read_text().splitlines(True) if '"m0"' not in row))
    Path("mics").rename("moved")
    save_micrograph(Path("other/m0.mrc"), micrograph(0).image)
    assert run("pick", "other", "--out", "picks", "--backend", "cpu").exit_code == 0
    for name in NAMES:
        assert_allclose(picks_in(".", name), picks_in(RELEASED, name))
    assert len(table()) == 3


def test_folder_whose_model_was_given_asks_for_it_and_trains_none():
    Path("picks/model.npz").rename("given.npz")
    for note in ("training.json", "written/model.npz.json"):
        Path("picks/.gpupick", note).unlink()
    result = run("pick", "mics", "--out", "picks")
    assert result.exit_code == 1 and "give --model again, or --reset model" in result.stderr
    assert "in 3 micrographs" in run(*RERUN, "--model", "given.npz").output
