import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import starfile
from numpy.testing import assert_allclose

from gpupick.errors import UsageError
from gpupick.formats import PICK_FORMATS, Picks, picks_path, read_labels, write_picks
from gpupick.formats.coordinates.converting import convert
from gpupick.formats.coordinates.relion import coordinate_list_bytes

PICKS = Picks(
    np.array([[79.6, 20.2], [3, 66]]), np.array([0.999999998, 0.5]), np.array([30, np.nan])
)


def written(micrograph, format, picks=PICKS):
    path = picks_path("out", micrograph, format)
    write_picks(path, picks, micrograph, format, box_px=11)
    return path


@pytest.mark.parametrize("format", PICK_FORMATS)
@pytest.mark.parametrize("extension", ["mrc", "tif", "png"])
def test_picks_come_back_to_their_own_micrographs(micrographs, format, extension):
    stems = ['x/100% "größe", #1', 'y/100% "größe", #1', "y/0001", "y/none"]
    found = micrographs(*(f"{stem}.{extension}" for stem in stems))
    expected = dict(zip(found, [PICKS, PICKS[1:], PICKS[:1], PICKS[:0]], strict=True))
    for micrograph, picks in expected.items():
        written(micrograph, format, picks)
    labels = read_labels("out", found)
    assert (list(labels.picks), labels.unmatched) == (found, [])
    for micrograph, picks in expected.items():
        xy = picks.xy if format == "cs" else np.rint(picks.xy)
        assert_allclose(labels.picks[micrograph].xy, xy, atol=1e-4)
        assert_allclose(labels.picks[micrograph].score, picks.score)


@pytest.mark.parametrize(("image", "y", "psi"), [("a.mrc", [20, 66], 330), ("a.tif", [46, 0], 30)])
def test_star_holds_whole_pixels_in_relions_frame(micrographs, image, y, psi):
    path = written(*micrographs(image), "star")
    assert path == Path("out/a_autopick.star")
    assert starfile.read(path).to_dict("list") == {
        "rlnCoordinateX": [80, 3],
        "rlnCoordinateY": y,
        "rlnAutopickFigureOfMerit": [0.999999998, 0.5],
        "rlnClassNumber": [0, 0],
        "rlnAnglePsi": [psi, -999],
    }


def test_an_empty_star_file_is_a_table_to_other_readers(micrographs):
    assert starfile.read(written(*micrographs("a.mrc"), "star", PICKS[:0])).shape == (0, 5)


def test_box_holds_corners_and_topaz_holds_unflipped_centres(micrographs):
    (tiff,) = micrographs("a.tif")
    assert written(tiff, "box").read_text().splitlines()[0] == "75\t41\t11\t11\t0.999999998"
    assert written(tiff, "topaz").read_text().splitlines()[1] == "a\t80\t20\t0.999999998"


@pytest.mark.parametrize("image", ["a.png", "a.jpg"])
def test_boxes_of_pictures_count_rows_from_the_last(micrographs, image):
    assert written(*micrographs(image), "box").read_text().startswith("75\t41\t")


def test_topaz_is_given_base_names(micrographs):
    found = [replace(m, name=f"Movies/{m.name}") for m in micrographs("a.mrc", "b.1.mrc")]
    convert(dict.fromkeys(found, PICKS[:1]), Path("all.txt"), "topaz")
    for path, names in (("all.txt", ["a", "b.1"]), (written(found[0], "topaz"), ["a", "a"])):
        assert np.loadtxt(path, str, skiprows=1, usecols=0).tolist() == names


@pytest.mark.parametrize("scores", [[0.1, -2.5], [0.9, 0]])
def test_picks_of_any_score_come_back_from_cbox(micrographs, scores):
    found = micrographs("a.mrc")
    path = written(*found, "cbox", replace(PICKS, score=np.array(scores)))
    assert read_labels(path, found).picks[found[0]].score.tolist() == scores


def test_cs_has_the_fields_of_cryosparcs_own_picks(micrographs):
    row = np.load(written(*micrographs("a.mrc", pixel_size_angstrom=1.5), "cs"))[1]
    assert (row["location/micrograph_psize_A"], row["location/min_dist_A"]) == (1.5, 0)
    assert row["pick_stats/power"] == row["pick_stats/ncc_score"] == 0.5


def test_cs_links_to_its_exposure_and_has_the_same_bytes_each_time(micrographs):
    exposure = replace(*micrographs("a.mrc"), uid=2**63 + 1, exposure_group_id=7)
    first = written(exposure, "cs").read_bytes()
    assert written(exposure, "cs").read_bytes() == first
    row = np.load("out/a.cs")[0]
    assert (row["location/micrograph_uid"], row["location/exp_group_id"]) == (2**63 + 1, 7)
    assert row["location/micrograph_shape"].tolist() == [67, 101]
    fractions = [row["location/center_x_frac"], row["location/center_y_frac"]]
    assert_allclose(fractions, [79.6 / 101, 20.2 / 67], rtol=1e-6)
    renamed = replace(*micrographs("b.mrc"), uid=exposure.uid)
    assert list(read_labels("out/a.cs", [*micrographs("a.mrc"), renamed]).picks) == [renamed]


@pytest.mark.parametrize(("format", "path"), [("topaz", "all.txt"), ("cs", "all.cs")])
def test_one_table_holds_every_micrographs_picks(micrographs, format, path):
    found = micrographs("x/a.mrc", "longer/a.mrc")
    convert({found[0]: PICKS, found[1]: PICKS[1:]}, Path(path), format)
    assert [len(picks) for picks in read_labels(path, found).picks.values()] == [2, 1]
    if format == "cs":
        assert len(set(np.load(path)["uid"])) == 3


def test_the_list_holds_the_inputs_exact_names(micrographs):
    (micrograph,) = micrographs("./in//a b.mrc")
    files = [str(written(micrograph, "star"))]
    Path("out/autopick.star").write_bytes(coordinate_list_bytes([micrograph.listed_name], files))
    assert starfile.read("out/autopick.star", always_dict=True)["coordinate_files"].to_dict(
        "list"
    ) == {
        "rlnMicrographName": ["./in//a b.mrc"],
        "rlnMicrographCoordinates": ["out/a b_autopick.star"],
    }


@pytest.mark.parametrize(("format", "cause"), [("box", "box size"), ("xml", "choose one of")])
def test_a_wrong_call_is_refused(micrographs, format, cause):
    with pytest.raises(UsageError, match=cause):
        write_picks("a", PICKS, *micrographs("a.mrc"), format)


def test_mrc_in_and_star_out_import_no_heavy_library(micrographs):
    micrographs("a.mrc")
    script = """
import sys, gpupick.formats as f
(m,) = f.find_micrographs("a.mrc").micrographs
f.open_image(m.path).read()
f.write_picks("a.star", f.Picks.at([1, 2]), m)
print({"gemmi", "tifffile", "PIL", "scipy", "mrcfile"} & set(sys.modules))
"""
    path = f"import sys; sys.path[:] = {sys.path!r}"
    assert subprocess.check_output([sys.executable, "-c", path + script], text=True) == "set()\n"
