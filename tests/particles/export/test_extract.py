import subprocess
from dataclasses import replace
from pathlib import Path

import mrcfile
import numpy as np
import pytest
import starfile
import tifffile

from tests.support import micrograph, run, save_labels, save_micrograph

LIST = """
data_optics
loop_
_rlnOpticsGroupName
_rlnOpticsGroup
_rlnMicrographPixelSize
_rlnVoltage
_rlnSphericalAberration
_rlnAmplitudeContrast
_rlnBeamTiltX
first 1 5 200 2.0 0.07 0.1
second 2 5 300 2.7 0.1 0.2

data_micrographs
loop_
_rlnMicrographName
_rlnOpticsGroup
_rlnCtfImage
_rlnDefocusU
_rlnDefocusV
_rlnDefocusAngle
mics/a.mrc 2 a.ctf:mrc 15100 14900 12.5
mics/b.tif 1 b.ctf:mrc 21000 20000 -40
"""
LIST_BEFORE_3_1 = """
data_
loop_
_rlnMicrographName
_rlnVoltage
_rlnSphericalAberration
_rlnAmplitudeContrast
_rlnMagnification
_rlnDetectorPixelSize
_rlnDefocusU
mics/a.mrc 120 2.0 0.07 10000 5 15100
"""
EXTRACT = "extract list.star --picks picks --out out --box 48"
N_PICKS = 47


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """An MRC on a ramp and a TIFF, each with its particles and two picks at the edge."""
    monkeypatch.chdir(tmp_path)
    save_micrograph(
        "mics/a.mrc", micrograph(0).image + np.float32(0.05) * np.arange(517, dtype="f4")
    )
    tifffile.imwrite("mics/b.tif", micrograph(1).image)
    for name, seed in (("a", 0), ("b", 1)):
        xy = np.r_[np.rint(micrograph(seed).particles.xy), [(3, 200), (510, 415)]]
        save_labels(Path(f"picks/mics/{name}.star"), xy)
    Path("list.star").write_text(LIST)


def relion(command):
    subprocess.run(command.split(), check=True, capture_output=True)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("", "--bg_radius 18"), ("--rescale 32", "--scale 32 --bg_radius 12")]
)
def test_boxes_and_coordinates_match_relions(listed, ours, theirs):
    assert run(*EXTRACT.split(), *ours.split()).exit_code == 0
    relion(
        "relion_preprocess --i list.star --coord_dir picks/ --coord_suffix .star --part_dir rln/ "
        f"--part_star rln/particles.star --extract --extract_size 48 {theirs} "
        "--norm --invert_contrast"
    )
    for name in "ab":
        boxes, expected = (mrcfile.read(f"{out}/mics/{name}.mrcs") for out in ("out", "rln"))
        assert boxes.shape == expected.shape
        for box, other in zip(boxes, expected, strict=True):
            assert np.corrcoef(box.ravel(), other.ravel())[0, 1] > 0.99
            assert box.std() == pytest.approx(other.std(), rel=0.02)
    mine, relions = (starfile.read(f"{out}/particles.star") for out in ("out", "rln"))
    for column in ("rlnCoordinateX", "rlnCoordinateY", "rlnOpticsGroup", "rlnDefocusAngle"):
        assert mine["particles"][column].tolist() == relions["particles"][column].tolist()
    for column in ("rlnOpticsGroupName", "rlnImagePixelSize", "rlnVoltage", "rlnBeamTiltX"):
        assert mine["optics"][column].tolist() == relions["optics"][column].tolist()


@pytest.mark.parametrize(("micrographs", "ctf"), [("list.star", "--ctf"), ("mics/a.mrc", "")])
def test_relion_classifies_the_particles(listed, micrographs, ctf):
    run(*EXTRACT.replace("list.star", micrographs).split(), "--rescale", 16)
    relion(
        f"relion_refine --i out/particles.star --o out/run --K 1 --iter 1 --psi_step 90 {ctf} "
        "--particle_diameter 180 --offset_range 1 --oversampling 0 --random_seed 1"
    )
    n_particles = len(starfile.read("out/run_it001_data.star")["particles"])
    assert n_particles == N_PICKS * (2 if ctf else 1)
    average = mrcfile.read("out/run_it001_classes.mrcs").squeeze()
    assert average[6:11, 6:11].mean() > 3 * np.abs(average[0]).mean()


@pytest.mark.parametrize("text", [LIST_BEFORE_3_1, LIST_BEFORE_3_1.lower()], ids=["as is", "lower"])
def test_optics_in_the_rows_of_an_old_list_become_a_group(listed, text):
    Path("list.star").write_text(text)
    assert "Assuming" not in run(*EXTRACT.split(), "--rescale", 24).output
    written = starfile.read("out/particles.star")
    assert written["optics"][["rlnVoltage", "rlnImagePixelSize"]].values.tolist() == [[120, 10]]
    assert set(written["particles"]["rlnDefocusU"]) == {15100}


def test_assumed_optics_are_announced(listed):
    assert (
        "Assuming rlnVoltage 300" in run(*EXTRACT.replace("list.star", "mics/a.mrc").split()).output
    )


def test_bright_particles_are_not_inverted(listed):
    run(*EXTRACT.split())
    run(*EXTRACT.split(), "--contrast", "bright", "--out", "stain")
    assert (mrcfile.read("out/mics/a.mrcs") == -mrcfile.read("stain/mics/a.mrcs")).all()


def test_picks_beyond_a_micrograph_fail_it_alone(listed):
    save_labels(Path("picks/mics/a.star"), [(100, 100), (900, 100)])
    result = run(*EXTRACT.split())
    assert result.exit_code == 1
    assert "a pick lies at 900, 100" in result.output
    assert len(starfile.read("out/particles.star")["particles"]) == N_PICKS


@pytest.mark.parametrize(
    ("words", "message"),
    [("--box 47", "even side"), ("--rescale 64", "would grow"), ("--diameter 300A", "larger box")],
)
def test_impossible_boxes_are_a_wrong_call(listed, words, message):
    result = run(*EXTRACT.split(), *words.split())
    assert result.exit_code == 2
    assert message in result.output
    assert not Path("out").exists()


def test_relion_opens_the_stacks_of_micrographs_with_its_own_syntax_in_their_names(listed):
    names = ["a#1", "a_1", "a:1", "a@1", "a%1", "a 1"]
    for i, name in enumerate(names):
        save_micrograph(f"odd/{name}.mrc", micrograph(0).image)
        save_labels(Path(f"odd_picks/{name}.star"), [(100 + 30 * i, 200)])
    call = "extract", "odd", "--picks", "odd_picks", "--box", 48, "--out"
    assert run(*call, "out").exit_code == 0
    relion("relion_stack_create --i out/particles.star --o joined")
    assert len(np.unique(mrcfile.read("joined.mrcs"), axis=0)) == len(names)
    refused = run(*call, "out#2")
    assert refused.exit_code == 2 and "'#' in its path" in refused.stderr


@pytest.mark.parametrize("name", ["particles.star", "mics/b.mrcs"])
def test_a_rerun_replaces_only_its_own_files(listed, name):
    assert run(*EXTRACT.split()).exit_code == run(*EXTRACT.split(), "--rescale", 24).exit_code == 0
    Path("out", name).write_text("mine")
    result = run(*EXTRACT.split())
    assert result.exit_code == 1 and f"{name}: gpupick did not write" in result.stderr
    assert Path("out", name).read_text() == "mine"
    assert mrcfile.read("out/mics/a.mrcs").shape == (N_PICKS, 24, 24)


@pytest.mark.parametrize("given", ["found", "found/autopick.star"])
def test_contrast_of_a_model_outside_the_folder_counts_too(listed, small_model, given):
    replace(small_model, contrast="bright").save("stain.npz")
    run("pick", "list.star", "--model", "stain.npz", "--threshold", 0, "--out", "found")
    call = "extract", "list.star", "--picks", given, "--box", 48, "--out"
    assert run(*call, "out").exit_code == run(*call, "stain", "--contrast", "bright").exit_code == 0
    assert np.array_equal(mrcfile.read("out/mics/a.mrcs"), mrcfile.read("stain/mics/a.mrcs"))
