import numpy as np
import pytest
import tifffile

import gpupick
from gpupick.formats import find_micrographs, read_labels
from tests import support

PICKS = gpupick.Picks.at([[352, 88], [40, 201]])
IMAGE = support.micrograph(0).image


@pytest.mark.parametrize("ending", ["star", "box", "cbox", "txt", "cs"])
def test_saved_picks_of_a_tiff_read_back_where_they_were(tmp_path, ending):
    tifffile.imwrite(micrograph := tmp_path / "a.tif", IMAGE)
    gpupick.save_picks(tmp_path / f"a.{ending}", PICKS, micrograph, box_px=48)
    read = read_labels(tmp_path / f"a.{ending}", find_micrographs(micrograph).micrographs)
    np.testing.assert_allclose(next(iter(read.picks.values())).xy, PICKS.xy, atol=0.01)


def test_saving_keeps_another_file_and_needs_a_known_ending(tmp_path):
    gpupick.save_picks(tmp_path / "a.star", PICKS, IMAGE)
    with pytest.raises(gpupick.InputError, match="overwrite=True"):
        gpupick.save_picks(tmp_path / "a.star", PICKS[:1], IMAGE)
    assert "40 " in (tmp_path / "a.star").read_text()
    gpupick.save_picks(tmp_path / "a.star", PICKS[:1], IMAGE, overwrite=True)
    assert "40 " not in (tmp_path / "a.star").read_text()
    with pytest.raises(gpupick.UsageError, match=r"\.star, \.box"):
        gpupick.save_picks(tmp_path / "a.xls", PICKS, IMAGE)


@pytest.mark.parametrize(
    ("slip", "remedy"),
    [
        (lambda: list(PICKS), r"\.xy"),
        (lambda: gpupick.save_picks(PICKS, "a.star", IMAGE), r"save_picks\(path, picks"),
        (lambda: gpupick.draw_picks(IMAGE, PICKS, 30), r"draw_picks\(picks, micrograph"),
    ],
)
def test_usual_slips_name_the_right_call(slip, remedy):
    with pytest.raises(gpupick.UsageError, match=remedy):
        slip()


def test_drawn_circle_lies_about_its_pick():
    picture = np.asarray(gpupick.draw_picks(PICKS[:1], IMAGE, 30), int)[: len(IMAGE)]
    y, x = np.nonzero(picture[..., 1] > picture[..., 0] + 60)
    assert (x.mean(), y.mean(), np.ptp(x)) == pytest.approx((352, 88, 30), abs=1)


def test_model_prints_its_size_and_summary(small_model):
    title, *rest = repr(small_model).splitlines()
    assert title == "Model of dark particles of 150 Å (30 px)"
    assert [line.strip() for line in rest] == small_model.summary()
