"""The one file that cryoSPARC imports."""

from pathlib import Path

import numpy as np

from gpupick.formats import find_micrographs, read_labels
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
    helpers.pick()
    assert not list(Path("out").glob("*.cs"))


def test_moved_micrographs_are_named_by_their_new_path(project):
    helpers.pick("--format", "cs")
    Path("mics").rename("moved")
    call = "pick", "moved", *helpers.PICK[2:], "--out", "out"
    assert "(0 scanned" in run(*call, "--format", "cs").stdout
    paths = set(np.load("out/autopick.cs")["location/micrograph_path"].astype(str))
    assert paths == {f"moved/m{i}.mrc" for i in range(3)}
    Path("moved").rename("mics")
    helpers.pick()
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
