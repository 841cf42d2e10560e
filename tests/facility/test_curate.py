"""Curation narrows what readers see, deletes nothing, holds over reruns and can be undone."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from gpupick.formats import read_labels, read_star, write_star
from tests import support
from tests.facility import helpers
from tests.facility.helpers import table
from tests.facility.test_report import Page
from tests.support import run

NAMES = [f"mics/m{i}.mrc" for i in range(4)]


def write_list(names):
    helpers.write_list("ctf.star", names)
    blocks, n = read_star("ctf.star"), range(len(names))
    blocks["micrographs"] |= {
        "rlnDefocusU": [f"{10_000 + 3000 * i}" for i in n],
        "rlnDefocusV": [f"{10_000 + 3000 * i}" for i in n],
        "rlnDefocusAngle": ["0"] * len(n),
        "rlnCtfMaxResolution": [f"{3.5 + i}" for i in n],
        "rlnCtfImage": [f"ctf/a {i}.ctf:mrc" for i in n],
    }
    write_star("ctf.star", blocks)


def pick(*more):
    return run(
        "pick", "ctf.star", "--model", "model.npz", "--backend", "cpu", "--out", "out", *more
    )


@pytest.fixture(autouse=True)
def picked(project):
    """m0 is an empty hole."""
    for i, name in enumerate(NAMES):
        support.save_micrograph(name, support.micrograph(2 + i, count=45 * bool(i)).image)
    write_list(NAMES)
    assert "gpupick curate out" in pick().stdout


def kept():
    """Return the names in the list, once sure that readers see just those."""
    listed = read_star("out/micrographs.star")["micrographs"]["rlnMicrographName"]
    assert [m.listed_name for m in read_labels("out", None).picks] == listed
    assert [name for name, row in table().items() if not row["dropped"]] == listed
    return [Path(name).stem for name in listed]


def test_bad_ones_go_and_the_list_has_every_column_even_if_the_input_is_gone():
    given = read_star("ctf.star")
    Path("ctf.star").unlink()
    assert [row["verdict"] for row in table().values()] == ["empty", "good", "good", "good"]
    assert "Dropped 1: empty" in run("curate", "out").stdout
    assert kept() == ["m1", "m2", "m3"]
    written = read_star("out/micrographs.star")
    assert written["optics"] == given["optics"]
    assert written["micrographs"] == {c: v[1:] for c, v in given["micrographs"].items()}


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (["--keep", "rlnCtfMaxResolution<6"], ["m1", "m2"]),
        (["--keep", " _rlnctfmaxresolution >= 5.5 ", "--keep", "picks>3"], ["m2", "m3"]),
        (["--keep", "rlnOpticsGroupName=opticsGroup1"], ["m1", "m2", "m3"]),
        (["--reject", "m2", "--reject", "./mics/m3.mrc"], ["m1"]),
        (["--reject", "m*", "--accept", "m0.mrc"], ["m0"]),
        (["--keep", "picks>999", "--accept", "m3"], ["m3"]),
        (["--keep", "picks>999"], []),
    ],
)
def test_rules_and_choices(call, expected):
    assert run("curate", "out", *call).exit_code == 0
    if expected:
        assert kept() == expected
    else:
        assert read_star("out/micrographs.star")["micrographs"]["rlnMicrographName"] == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("--keep rlnCtfMaxResolution", "is no rule"),
        ("--keep rlnResolution<6", "no micrograph has a value"),
        ("--keep rlnCtfMaxResolution<6,5", "decimal point"),
        ("--reject m9", "not among"),
        ("--reject m1 --accept m1", "both rejected and accepted"),
        ("--undo --reject m1", "no effect"),
    ],
)
def test_wrong_call_changes_nothing(call, message):
    before = Path("out/autopick.star").read_bytes()
    result = run("curate", "out", *call.split())
    assert result.exit_code == 2 and message in result.stderr
    assert pick().exit_code == 0 and Path("out/autopick.star").read_bytes() == before


def test_it_holds_for_reruns_and_new_micrographs_and_can_be_undone():
    files = helpers.coordinate_files("out")
    run("curate", "out", "--keep", "rlnDefocusU>14000", "--reject", "m3")
    assert "4 up to date" in pick().stdout and kept() == ["m2"]
    support.save_micrograph("mics/m4.mrc", support.micrograph(7).image)
    write_list([*NAMES, "mics/m4.mrc"])
    pick("--stride", 2)
    assert kept() == ["m2", "m4"]
    run("curate", "out", "--accept", "m3")
    assert kept() == ["m2", "m3", "m4"]
    pick("--reset", "stride")
    run("curate", "out", "--undo")
    assert not Path("out/micrographs.star").exists()
    assert files.items() < helpers.coordinate_files("out").items()


def test_joined_file_follows():
    pick("--format", "cs")
    run("curate", "out", "--reject", "m[12]")
    assert len(np.load("out/autopick.cs")) == int(table()["mics/m3.mrc"]["picks"])


def test_exposures_of_cryosparc_give_their_ctf():
    fields = [("uid", "<u8"), ("micrograph_blob/path", "S99"), ("ctf/df1_A", "<f4")]
    rows = [(i, name, 1e4 * i, 9 - i) for i, name in enumerate(NAMES)]
    with Path("exposures.cs").open("wb") as file:
        np.save(file, np.array(rows, [*fields, ("ctf/ctf_fit_to_A", "<f4")]))
    run("pick", "exposures.cs", "--out", "out")
    run("curate", "out", "--keep", "rlnCtfMaxResolution<7.5")
    assert read_star("out/micrographs.star")["micrographs"]["rlnDefocusU"] == ["20000", "30000"]


def test_report_plots_defocus_and_still_shows_what_was_dropped():
    run("curate", "out")
    run("report", "out")
    page = Page()
    assert any(name.startswith("Counts against defocus") for name in page.pictures)
    assert "mics/m0.mrc: 0 picks" in page.pictures and "gpupick curate" not in page.text


@pytest.mark.shared_data
def test_relion_extracts_from_the_list():
    run("curate", "out", "--reject", "m3")
    Path("Extract").mkdir()
    call = (
        "relion_preprocess --i out/micrographs.star --coord_dir out/ --coord_suffix _autopick.star "
        "--part_star Extract/particles.star --part_dir Extract/ --extract --extract_size 48"
    )
    subprocess.run(call.split(), check=True, capture_output=True)
    particles = read_star("Extract/particles.star")["particles"]
    assert len(particles["rlnDefocusU"]) == sum(int(table()[n]["picks"]) for n in NAMES[1:3])


def test_columns_and_choices_outlast_a_rewritten_list_and_new_names():
    run("curate", "out", "--keep", "rlnDefocusU<18000", "--reject", "m1")
    write_list(NAMES[3:])
    pick()
    assert kept() == ["m2", "m3"]
    Path("mics/m1.mrc").rename("mics/x1.mrc")
    assert "keeps 2 of 4" in run("pick", Path("mics").absolute(), "--out", "out").stdout
    assert kept() == ["m2", "m3"]
