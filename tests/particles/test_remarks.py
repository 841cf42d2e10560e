"""What a run says of doubtful micrographs, and what its border leaves alone."""

import re
from pathlib import Path

import numpy as np
import pytest
import starfile
from numpy.testing import assert_array_equal

from gpupick.formats.images.mrc import write_mrc
from gpupick.imaging.scale import border_distance_px
from tests.facility import helpers
from tests.support import SPECIMEN, micrograph, run, save_micrograph

WATCH = (*helpers.WATCH, "--model", "model.npz", "--idle-exit", 0.3)
DOUBTFUL = {
    "empty": (micrograph(5, count=0).image, 5, "judged empty"),
    "in_nm": (micrograph(5).image, 0.5, "check its pixel size, 0.5 Å"),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, small_model):
    monkeypatch.chdir(tmp_path)
    small_model.save("model.npz")
    save_micrograph("mics/good.mrc", micrograph(7).image)


@pytest.mark.parametrize("command", [helpers.PICK, WATCH], ids=["pick", "watch"])
@pytest.mark.parametrize("name", DOUBTFUL)
def test_doubtful_micrograph_is_named_in_the_table_the_report_and_the_last_lines(name, command):
    image, pixel_size_angstrom, words = DOUBTFUL[name]
    write_mrc(f"mics/{name}.mrc", image, pixel_size_angstrom)
    output = run(*command, "--out", "out").output
    remarks = {path: row["remark"] for path, row in helpers.table().items()}
    remark = remarks.pop(f"mics/{name}.mrc")
    assert words in remark
    assert remarks == {"mics/good.mrc": ""}
    assert output.splitlines()[-1] == f"Warning: mics/{name}.mrc: {remark}"
    assert "picks in 2 micrographs" in output.splitlines()[-2]
    assert run("report", "out").exit_code == 0
    page = Path("out/report.html").read_text()
    listed = re.search("<h2>Flagged.*?</table>", page, re.DOTALL)[0]
    assert f"{name}.mrc" in listed and words in listed and "good.mrc" not in listed


@pytest.mark.parametrize("calls", [["mics"], ["mics/a_odd.mrc", "mics/good.mrc", "mics/more.mrc"]])
def test_header_that_is_a_quarter_too_large_is_named_among_good_ones(calls):
    write_mrc("mics/a_odd.mrc", micrograph(5).image, 6.25)
    save_micrograph("mics/more.mrc", micrograph(8).image)
    output = "".join(run("pick", c, *helpers.PICK[2:], "--out", "out").output for c in calls)
    odd, *good = (row["remark"] for row in helpers.table().values())
    assert re.search(
        "6.25 Å where others .* have 5 Å, so its header may be wrong.*--pixel-size", odd
    )
    assert good == ["", ""]
    assert len(calls) > 1 or output.splitlines()[-1] == f"Warning: mics/a_odd.mrc: {odd}"
    assert "Warning" not in helpers.pick("--pixel-size", 5).output


def test_pixel_sizes_of_a_list_may_differ():
    write_mrc("mics/other.mrc", micrograph(5).image, 6.25)
    helpers.write_list("a.star", ["mics/good.mrc"])
    helpers.write_list("b.star", ["mics/other.mrc"], pixel_size=5.4)
    assert "Warning" not in run("pick", "a.star", "b.star", *helpers.PICK[2:], "--out", "o").output


def test_good_micrographs_get_no_remark_whatever_their_size_and_sampling():
    save_micrograph("mics/piece.mrc", helpers.small_image(0))
    save_micrograph("mics/thinner.mrc", micrograph(8, count=28).image)
    write_mrc("mics/finer.mrc", np.kron(micrograph(7).image, np.ones((2, 2), "f4")), 2.5)
    assert "Warning" not in helpers.pick().output
    assert [row["remark"] for row in helpers.table().values()] == [""] * 4


def test_border_removes_picks_and_changes_no_score():
    def picked(border_px):
        helpers.pick("--border", f"{border_px}px", "--threshold", 0, out=f"out{border_px}")
        table = starfile.read(f"out{border_px}/good_autopick.star")
        return table[["rlnCoordinateX", "rlnCoordinateY", "rlnAutopickFigureOfMerit"]].to_numpy()

    every, inner = picked(1), picked(60)
    depth_px = border_distance_px(every[:, :2], SPECIMEN.shape_yx)
    assert 10 < len(inner) < len(every) - 10
    assert_array_equal(inner, every[depth_px >= 60])
    assert np.median(every[(depth_px > 15) & (depth_px < 30), 2]) > 0.8
