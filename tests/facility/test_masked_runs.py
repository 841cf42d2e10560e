"""Masks in an output folder: its picks, table, overlays and report, and its reruns."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpupick import Model
from gpupick.formats import read_star
from tests.facility.helpers import PICK, WATCH, pick, save_mask, small_image, table, write_list
from tests.support import micrograph, run, save_micrograph

pytestmark = pytest.mark.usefixtures("project")


def shares(folder="out"):
    return [float(row["masked_share"]) for row in table(folder).values()]


def test_own_mask_shows_in_the_picks_table_overlay_and_report():
    save_mask("masks/m1.png")
    assert pick("--mask", "masks", "--overlay", "--threshold", 0).exit_code == 0
    assert list(table()["mics/m1.mrc"])[-3] == "masked_share"
    assert shares() == pytest.approx([0, 0.4, 0], abs=0.01)
    (block,) = read_star(Path("out/m1_autopick.star")).values()
    assert min(map(float, block["rlnCoordinateY"])) >= 59
    red, _, blue = np.moveaxis(np.array(Image.open("out/m1_overlay.jpg"), float), 2, 0)
    assert np.median((red - blue)[:55]) > 50 > 5 > np.median((red - blue)[65:151])
    assert run("report", "out").exit_code == 0
    page = Path("out/report.html").read_text()
    assert "Most masked" in page and "<b>13</b>% of the area masked" in page


def test_only_a_micrograph_whose_mask_changed_is_scanned_again(scanned):
    save_mask("masks/m1.png")
    pick("--mask", "masks")
    scanned.clear()
    save_mask("masks/m1.png", 10)
    save_mask("masks/m2_mask.png")
    pick("--mask", "masks")
    assert scanned == ["m1.mrc", "m2.mrc"]
    assert shares() == pytest.approx([0, 0.2, 0.4], abs=0.01)


@pytest.mark.parametrize("call", [PICK, (*WATCH, "--model", "model.npz", "--idle-exit", 0.2)])
@pytest.mark.parametrize("mask", ["mics/masks/m0.png", "mics/m0_mask.png"])
def test_masks_among_the_micrographs_are_not_picked(call, mask):
    save_mask(mask)
    assert run(*call, "--out", "out", "--mask", Path(mask).parent).exit_code == 0
    assert shares() == pytest.approx([0.4, 0, 0], abs=0.01)


def test_like_named_micrographs_need_masks_in_like_named_subfolders():
    save_micrograph(Path("mics/grid2/m0.mrc"), small_image(5))
    save_mask("masks/m0.png")
    refused = pick("--mask", "masks")
    assert refused.exit_code == 1 and "fits both" in refused.stderr
    save_mask("masks/grid2/m0.png", 10)
    assert pick("--mask", "masks").exit_code == 0
    assert shares() == pytest.approx([0.2, 0.4, 0, 0], abs=0.01)


def test_missing_masks_are_refused_and_unrelated_ones_get_a_warning():
    missing = pick("--mask", "masks")
    assert missing.exit_code == 1 and "no such mask" in missing.stderr
    save_mask("masks/other.png")
    assert "holds no mask for these micrographs" in pick("--mask", "masks").output


def test_no_auto_mask_turns_the_masks_off():
    image = small_image(0)
    image[:, :45] = 0
    save_micrograph(Path("mics/m0.mrc"), image)
    pick()
    assert shares()[0] > 0.2
    pick("--no-auto-mask")
    assert shares()[0] == 0


@pytest.mark.parametrize(("words", "share"), [((), 0.53), (("--no_auto_mask", "Yes"), 0.4)])
def test_relion_job_takes_both_options(words, share):
    from gpupick.cli.relion import main

    image = small_image(0)
    image[:, :45] = 0
    save_micrograph(Path("mics/m0.mrc"), image)
    write_list("list.star", ["mics/m0.mrc"])
    save_mask("mask.png")
    call = ["--o", "External/job001/", "--in_mics", "list.star", "--model", "model.npz"]
    main([*call, "--backend", "cpu", "--mask", "mask.png", *words])
    assert shares("External/job001") == pytest.approx([share], abs=0.03)


def test_training_takes_both_options(trainings):
    save_mask("mask.png", 5)
    for seed in range(2):
        save_micrograph(Path(f"mics/m{seed}.mrc"), micrograph(seed).image[:385])
    call = ("mics/m0.mrc", "mics/m1.mrc", "--diameter", "150A", "--backend", "cpu")
    call += ("--mask", "mask.png", "--no-auto-mask")
    assert run("train", *call, "--trees", 12, "--features", 200, "--out", "m.npz").exit_code == 0
    assert run("pick", *call, "--out", "out").exit_code == 0
    for model in map(Model.load, ("m.npz", "out/model.npz")):
        assert (model.auto_masks, model.training["options"]["mask"]) == ((), "mask.png")


@pytest.mark.parametrize("name", ["a.png", "A_mask.png", "a_DW_carbon.png", "a_doseweighted.png"])
def test_masks_are_matched_as_labels_are(name):
    Path("mics/m0.mrc").rename("mics/a_DW.mrc")
    save_mask(f"masks/{name}")
    assert "holds no mask" not in pick("--mask", "masks").output
    assert shares() == pytest.approx([0.4, 0, 0], abs=0.01)


def test_mask_of_a_neighbour_with_a_longer_name_is_not_taken():
    Path("mics/m1.mrc").rename("mics/m0_left.mrc")
    save_mask("masks/m0_left.png")
    assert pick("--mask", "masks").exit_code == 0
    assert shares() == pytest.approx([0, 0.4, 0], abs=0.01)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    ("paint", "layer"), [("black", "black"), ("white", "white"), ("red", "black")]
)
def test_whatever_is_painted_on_a_transparent_layer_is_masked(mode, paint, layer):
    picture = Image.new("RGB", (67, 50), layer).convert("RGBA")
    picture.putalpha(0)
    picture.paste(paint, (0, 0, 67, 20))
    picture.convert(mode).save("mask.png")
    assert pick("--mask", "mask.png").exit_code == 0
    assert shares() == pytest.approx([0.4] * 3, abs=0.01)


def test_folder_in_which_no_mask_fits_is_named_with_a_model_that_was_trained_earlier(trainings):
    save_micrograph(Path("mics/m0.mrc"), micrograph(0).image)
    save_mask("masks/other.png")
    for _ in range(2):
        assert "holds no mask" in run("pick", "mics", "--mask", "masks", "--out", "out").stderr
