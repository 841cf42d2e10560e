"""The one file that cryoSPARC imports."""

from pathlib import Path

import numpy as np

from gpupick.formats import Micrograph, Picks, find_micrographs, read_labels
from gpupick.formats.coordinates.cryosparc import picks_table
from tests.facility import helpers
from tests.support import run


def test_calls_add_up_to_one_file_with_each_exposures_uid(project):
    for name, numbers in (("a.cs", [0, 1]), ("b.cs", [2])):
        helpers.write_exposures(
            name, [f"mics/m{i}.mrc" for i in numbers], [11 + i for i in numbers]
        )
        assert run("pick", name, *helpers.PICK[2:], "--format", "cs", "--out", "out").exit_code == 0
    joined = np.load("out/autopick.cs")
    counts = [int(row["picks"]) for row in helpers.table().values()]
    assert min(counts) > 0
    assert joined["location/micrograph_uid"].tolist() == np.repeat([11, 12, 13], counts).tolist()
    assert len(set(joined["uid"])) == len(joined)
    for source in ("out", "out/autopick.cs"):  # the folder holds each pick twice
        labels = read_labels(source, find_micrographs("mics").micrographs)
        assert list(map(len, labels.picks.values())) == counts


def test_joined_file_is_never_out_of_date(project):
    run(
        *helpers.WATCH, "--model", "model.npz", "--idle-exit", 0.2, "--format", "cs", "--out", "out"
    )
    n_picks = len(np.load("out/autopick.cs"))
    helpers.pick("--format", "cs", *helpers.stricter())
    assert 0 < len(np.load("out/autopick.cs")) < n_picks
    helpers.pick("--reset", "all")
    assert not list(Path("out").glob("*.cs"))


def test_moved_micrographs_are_named_by_their_new_path(project):
    helpers.pick("--format", "cs")
    Path("mics").rename("moved")
    call = "pick", "moved", *helpers.PICK[2:], "--out", "out"
    assert "(0 scanned" in run(*call, "--format", "cs").stdout
    paths = set(np.load("out/autopick.cs")["location/micrograph_path"].astype(str))
    assert paths == {f"moved/m{i}.mrc" for i in range(3)}
    Path("moved").rename("mics")
    helpers.pick("--reset", "all")
    assert not list(Path("out").glob("*.cs"))


def test_folder_in_several_formats_gives_each_pick_once(project):
    for file_format in ("cs", "box", "topaz", "star"):
        helpers.pick("--format", file_format)
    assert len(list(Path("out").glob("m0*"))) == 4
    counts = [int(row["picks"]) for row in helpers.table().values()]
    for micrographs in (None, find_micrographs("mics").micrographs):
        assert list(map(len, read_labels("out", micrographs).picks.values())) == counts
    Path("plain").mkdir()
    for name in ("m0.cs", "m0_autopick.star"):
        Path("out", name).rename(Path("plain", name))
    assert "both go by the name m0" in run("convert", "plain", "--out", "all.txt").stderr


def test_uids_are_shared_only_by_picks_at_the_same_place():
    listed, xy = Micrograph(Path("a.mrc"), "a.mrc", "a"), np.array([(10, 20), (20, 10), (30.5, 7)])
    first, second = (
        picks_table(Picks.at(places), listed, (99, 99))["uid"].tolist()
        for places in (xy, [(31, 7), xy[0], xy[0], (5, 5)])
    )
    assert len(set(second)) == 4 and set(first) & set(second) == {first[0]} == {second[1]}


def test_uid_that_starts_a_micrographs_name_is_its_exposures(project):
    Path("mics/m0.mrc").rename("mics/012345678901234567890_m0_patch_aligned_doseweighted.mrc")
    helpers.pick("--format", "cs")
    (path,) = Path("out").glob("0123*.cs")
    assert set(np.load(path)["location/micrograph_uid"].tolist()) == {12345678901234567890}
