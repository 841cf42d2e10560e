"""The commands, as a newcomer types them."""

import re

import numpy as np
import pytest
import starfile
import tifffile

from gpupick.formats.images.mrc import write_mrc
from tests.facility import helpers
from tests.support import micrograph, run, save_labels, save_micrograph

QUICK = ("--trees", 12, "--features", 200, "--backend", "cpu")


@pytest.fixture
def project(tmp_path, monkeypatch, small_model):
    monkeypatch.chdir(tmp_path)
    for part, seed in (("train", 0), ("train", 1), ("test", 7)):
        save_micrograph(tmp_path / part / f"m{seed}.mrc", micrograph(seed).image)
        save_labels(tmp_path / f"{part}_labels" / f"m{seed}.star", micrograph(seed).particles.xy)
    small_model.save("small.npz")
    return tmp_path


def test_train_pick_and_evaluate(project):
    trained = run(
        "train", "train", "--labels", "train_labels", "--diameter", "150A", "--out", "m.npz", *QUICK
    )
    assert "Pixel size 5 Å, from the header; diameter 30.0 px" in trained.output
    assert re.search(r"Held-out recall (0\.9|1\.0).*about 4\d picks per micrograph", trained.output)
    assert run("pick", "test", "--model", "m.npz", "--out", "picks").exit_code == 0
    assert list(starfile.read("picks/autopick.star")["rlnMicrographName"]) == ["test/m7.mrc"]
    assert len(starfile.read("picks/m7_autopick.star")) == pytest.approx(45, abs=3)
    scored = run(
        "evaluate",
        "picks",
        "--labels",
        "test_labels",
        "--micrographs",
        "test",
        "--diameter",
        "30px",
    )
    assert float(re.search(r"Average precision (\S+)", scored.output)[1]) > 0.93


def test_tiff_picks_count_rows_as_relion_does(project):
    tifffile.imwrite("t.tif", micrograph(7).image)
    run("pick", "test", "t.tif", "--model", "small.npz", "--pixel-size", 5, "--out", "picks")
    mrc, tiff = (
        starfile.read(next(project.glob(f"picks/**/{n}_autopick.star"))) for n in ("m7", "t")
    )
    assert list(tiff["rlnCoordinateX"]) == list(mrc["rlnCoordinateX"])
    assert list(tiff["rlnCoordinateY"]) == list(420 - mrc["rlnCoordinateY"])


@pytest.mark.filterwarnings("ignore:Data array contains NaN")
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "truncated"),
        (lambda path: write_mrc(path, np.zeros((3, 90, 90), np.float32), 5), "movie"),
        (
            lambda path: write_mrc(path, np.where(np.eye(517), np.nan, 1).astype(np.float32), 5),
            "NaN",
        ),
    ],
)
def test_bad_micrograph_is_named_with_its_cause(project, spoil, cause):
    spoil(project / "train" / "m1.mrc")
    picked = run("pick", "train", "--model", "small.npz", "--out", "picks")
    trained = run(
        "train", "train", "--labels", "train_labels", "--diameter", "30px", "--out", "m.npz"
    )
    for result in (picked, trained):
        assert result.exit_code == 1
        assert re.search(f"m1.mrc: .*{cause}", result.output)
    assert [path.name for path in project.glob("picks/*_autopick.star")] == ["m0_autopick.star"]
    assert not (project / "m.npz").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("pick gone.mrc --model small.npz --out picks", 1, "gone.mrc"),
        ("pick test --model gone.npz --out picks", 1, "gone.npz: cannot be read"),
        ("pick test --model test/m7.mrc --out picks", 1, "m7.mrc: is damaged or no gpupick model"),
        ("train train --diameter 150 --out m.npz", 2, "with its unit"),
        ("train train --diameter 9A --out m.npz", 1, "give --diameter 1"),
        ("train train --diameter 30px --features some --out m.npz", 2, "'all'"),
        ("train train --diameter 30px --out test/m7.mrc", 1, "gpupick did not write this file"),
        ("train train --labels test_labels --diameter 30px --out m.npz", 1, "0 labels belong"),
        (
            "train train --labels train_labels --flip-y --diameter 30px --out m.npz",
            1,
            "y is flipped",
        ),
        (
            "train train --labels train_labels --binning 0.5 --diameter 30px --out m.npz",
            1,
            "--binning 1\n",
        ),
        ("train train --diameter 30px --out small.npz/m.npz", 1, "cannot be written"),
        ("demo --out test", 1, "new or empty folder"),
    ],
)
def test_wrong_call_or_input_gets_a_message_and_a_status(project, arguments, status, message):
    result = run(*arguments.split())
    assert result.exit_code == status
    assert message in result.output
    assert not (project / "m.npz").exists()


def test_far_too_few_picks_point_to_the_scale(project):
    pick = ("pick", "test", "--model", "small.npz", "--out", "picks")
    assert "Warning" not in run(*pick).output
    assert "check its pixel size, 0.5 Å" in run(*pick, "--pixel-size", 0.5).output


def test_doctor_checks_the_backends():
    result = run("doctor")
    assert result.exit_code == 0
    assert re.search(r"cpu: .*; agrees with the reference", result.output)
    assert "scan.cu" in result.output


def test_names_in_a_list_need_no_locale_that_can_spell_them(project):
    save_micrograph("größe/ø.mrc", micrograph(7).image)
    helpers.write_list("list.star", ["größe/ø.mrc"])
    ascii_only = helpers.environment(LC_ALL="C", PYTHONCOERCECLOCALE="0", PYTHONUTF8="0")
    call = ("pick", "list.star", "--model", "small.npz", "--backend", "cpu", "--out", "picks")
    status, output = helpers.finish(helpers.start(*call, env=ascii_only))
    assert status == 0 and "5 Å" in output
    assert len(starfile.read("picks/größe/ø_autopick.star")) == pytest.approx(45, abs=3)
