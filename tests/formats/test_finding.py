from pathlib import Path

import numpy as np
import pytest

from gpupick.errors import InputError
from gpupick.formats import find_micrographs, open_image, read_labels, write_star
from tests.support import save_labels


def names(*inputs, **options):
    return [micrograph.name for micrograph in find_micrographs(inputs, **options).micrographs]


def listing(path, *listed):
    write_star(path, {"micrographs": {"rlnMicrographName": listed}})
    return path


@pytest.mark.parametrize(
    "inputs",
    [["in"], ["in/"], ["in/*"], ["in/a.1.mrc", "in/b [2].TIF", "./in/c.mrc.gz"], ["in", "in/*"]],
)
def test_files_of_one_folder_are_named_by_their_stems(put, inputs):
    for name in ("a.1.mrc", "b [2].TIF", "c.mrc.gz", "notes.txt", "._a.1.mrc"):
        put(f"in/{name}")
    assert names(*inputs) == ["a.1", "b [2]", "c"]


@pytest.mark.parametrize("given", ["in", "in/*/*.mrc", "in/**/*.mrc", "in/*"])
def test_names_stay_apart_and_do_not_change_as_files_arrive(put, given):
    put("in/grid2/a.mrc")
    assert names(given) == ["grid2/a"]
    put("in/grid1/a.mrc")
    assert names(given) == ["grid1/a", "grid2/a"]


def test_equal_names_from_separate_inputs_stay_apart(put):
    assert names(put("x/in/a.mrc"), "y/in/a.mrc", "x/in/a.tif") == [
        "x/in/a",
        "y/in/a",
        "x/in/a.tif",
    ]


@pytest.mark.parametrize("barren", ["movies", "typo/*.mrc", "empty.star"])
def test_an_input_without_micrographs_is_named_among_others(put, caplog, barren):
    put("in/a.mrc")
    put("movies/a.eer")
    listing("empty.star")
    assert len(names("in", barren)) == 1
    assert [message.split(":")[0] for message in caplog.messages] == [barren]


def test_companions_are_counted_and_can_be_included(put):
    for name in ("a.mrc", "a_PS.mrc", "a_noDW.mrc", "a.jpg", "b_PS.mrc", "c.mrc", "c_DW.mrc"):
        put(f"in/{name}")
    skipped = {"_PS": 2, "_noDW": 1, "copy in another format": 1, "unweighted copy": 1}
    assert find_micrographs(["in"]).skipped == skipped
    assert names("in") == ["a", "c_DW"]
    assert names("in", include=["*_noDW.mrc", "in/c.mrc"]) == ["a", "a_noDW", "c", "c_DW"]


def test_a_companion_named_by_itself_is_kept_but_not_beside_its_sum(put):
    assert names(put("a_noDW.mrc")) == ["a_noDW"]
    assert names(put("a_noDW.mrc"), put("a.mrc")) == ["a"]


@pytest.mark.parametrize(
    "written",
    [
        ["a.mrc", "a_PS.mrc", "gain.mrc"],
        ["a_DW.mrc", "a.mrc", "a_Ctf.mrc", "a_ODD.mrc", "CountRef_a.mrc"],
        ["a_patch_aligned_doseweighted.mrc", "a_background.mrc", "a_patch_aligned_background.mrc"],
        ["gain_corrected.mrc", "20240101_EER_GainReference.mrc", "gainref_2.tif"],
        [f"{folder}/a.mrc" for folder in ("average", "average/odd", "average/denoised", "mask")],
        ["average/a.mrc", "powerspectrum/a.mrc", "denoising/even/a.mrc", "thumbnails/a.png"],
    ],
)
@pytest.mark.parametrize("by_shell", [False, True])
def test_of_what_motion_correction_writes_only_the_sum_is_taken(put, written, by_shell):
    paths = [put(f"in/{name}") for name in written]
    found = find_micrographs(paths if by_shell else "in")
    assert [m.path.absolute() for m in found.micrographs] == paths[:1]
    assert sum(found.skipped.values()) == len(written) - 1


def test_warps_folders_are_skipped_before_the_sum_arrives_but_taken_if_asked_for(put):
    put("warp/average/denoised/a.mrc")
    put("warp/powerspectrum/a.mrc")
    assert names("warp", allow_empty=True) == []
    assert names("warp/average/denoised") == ["a"]


def test_folders_named_like_warps_are_ordinary_without_its_average(put):
    put("in/odd/a.mrc")
    put("in/deconv/a.mrc")
    assert names("in") == ["deconv/a", "odd/a"]


@pytest.mark.parametrize("target", ["b.mrc", "gone.mrc"])
def test_a_link_that_leads_nowhere_fails_alone(put, target):
    put("in/a.mrc")
    Path("in/b.mrc").symlink_to(target)
    assert names("in") == ["a", "b"]
    with pytest.raises(InputError, match=r"b\.mrc"):
        open_image("in/b.mrc")


def test_links_are_followed_once_and_the_output_folder_is_left_out(put):
    put("elsewhere/a.mrc")
    put("in/out/a_overlay.png")
    Path("in/link").symlink_to("../elsewhere")
    Path("in/loop").symlink_to(".")
    assert names("in", exclude_dirs=["in/out"]) == ["link/a"]


def test_listed_names_follow_relions_rule_and_stay_inside_the_output(put):
    listed = ["MotionCorr/job002/Movies/a.b.mrc", "MotionCorr/job009/Movies/a.b.mrc"]
    listed += ["/data/c.mrc", "../d.mrc", "Movies/e_PS.mrc"]
    found = find_micrographs(listing("m.star", *listed, listed[0])).micrographs
    assert [m.listed_name for m in found] == listed
    assert [m.name for m in found] == ["Movies/a.b", listed[1], "data/c", "__/d", "Movies/e_PS"]


def test_listed_paths_are_found_from_outside_the_project(put):
    image = put("project/Movies/a.mrc")
    path = listing("project/CtfFind/job003/m.star", "Movies/a.mrc")
    assert find_micrographs(path).micrographs[0].path == image


@pytest.mark.parametrize("order", [1, -1])
def test_each_micrograph_has_its_optics_groups_pixel_size(put, order):
    optics = {
        "rlnOpticsGroup": ["2", "1"],
        "rlnMicrographOriginalPixelSize": ["0.5", "0.5"],
        "rlnMicrographPixelSize": ["1.5", "1.0"],
    }
    rows = {"rlnMicrographName": ["a.mrc", "b.mrc"], "rlnOpticsGroup": ["1", "2"]}
    write_star("m.star", dict([("optics", optics), ("micrographs", rows)][::order]))
    assert [m.pixel_size_angstrom for m in find_micrographs("m.star").micrographs] == [1.0, 1.5]


def test_every_one_of_many_optics_groups_is_known(put):
    numbers = [str(n) for n in range(1, 1201)]
    optics = {"rlnOpticsGroup": numbers, "rlnMicrographPixelSize": numbers}
    rows = {"rlnMicrographName": ["a.mrc", "b.mrc"], "rlnOpticsGroup": ["2", "1200"]}
    write_star("m.star", {"optics": optics, "micrographs": rows})
    assert [m.pixel_size_angstrom for m in find_micrographs("m.star").micrographs] == [2, 1200]


def test_exposures_carry_their_uids_through_a_passthrough_file(put):
    image = put("project/J2/a.mrc")
    fields = [("uid", "u8"), ("micrograph_blob/path", "S20"), ("micrograph_blob/psize_A", "f4")]
    with put("project/J3/J3_passthrough_exposures.cs").open("wb") as file:
        np.save(file, np.array([(2**63 + 1, "J2/a.mrc", 1.06), (5, "J2/b.mrc", 2)], fields))
    with put("project/J3/accepted.cs").open("wb") as file:
        np.save(file, np.array([(2**63 + 1, 7)], [("uid", "u8"), ("ctf/exp_group_id", "u4")]))
    (m,) = find_micrographs("project/J3/accepted.cs").micrographs
    assert (m.path, m.uid, m.exposure_group_id) == (image, 2**63 + 1, 7)
    assert m.pixel_size_angstrom == 1.06


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("gone", "no such file or folder"),
        ("gone.star", "no such file"),
        ("*.tif", "no micrographs found"),
        ("in", "`include`"),
        ("movies.star", "lists movies"),
        ("text.cs", "no cryoSPARC"),
    ],
)
def test_an_input_without_micrographs_is_refused(put, given, cause):
    put("in/a_PS.mrc")
    put("text.cs", "not an array")
    write_star("movies.star", {"movies": {"rlnMicrographMovieName": ["a.tif"]}})
    with pytest.raises(InputError, match=cause):
        find_micrographs(given)


def test_an_empty_folder_can_be_allowed(tmp_path):
    assert names(tmp_path, allow_empty=True) == []


def test_too_many_micrographs_are_refused(put, monkeypatch):
    monkeypatch.setattr("gpupick.formats.finding.MAX_MICROGRAPHS", 1)
    with pytest.raises(InputError, match="limit of 1 micrographs"):
        names(put("a.mrc"), put("b.mrc"))


def test_warps_other_results_are_neither_micrographs_nor_labels(tmp_path):
    for name in ("average/a.mrc", "segmentation/membranes/a.mrc", "matching/a_corr.mrc"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    for name, x in (("a_boxnet", 1), ("a_falsepositives", 2)):
        save_labels(tmp_path / f"matching/{name}.star", [(x, 5)])
    found = find_micrographs(tmp_path).micrographs
    assert [micrograph.name for micrograph in found] == ["average/a"]
    assert read_labels(tmp_path / "matching", found).picks[found[0]].xy.tolist() == [[1, 5]]
