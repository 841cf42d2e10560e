"""Files that other programs wrote: each is read as its format defines, or refused."""

import mrcfile
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gpupick.errors import InputError
from gpupick.formats import find_micrographs, open_image, read_labels, read_star

pytestmark = pytest.mark.shared_data

# The number of labels, and the first centre with micrographs of 2 Å a pixel.
LABELS = {
    "box/cryolo_eman.box": (87, [1688 + 150, 3724.5 + 150]),
    "box/manualpick_TcdA1.box": (112, [1135 + 176, 2955 + 176]),
    "box/repic_5col_score.box": (837, [1206 + 90, 94 + 90]),
    "cbox/TcdA1-0010_frames_sum.cbox": (121, [3373.5 + 110, 3875.5 + 110]),
    "cbox/TcdA1-0018_frames_sum.cbox": (104, [3700.367 + 110, 3874.456 + 110]),
    "cbox/TcdA1-0155_frames_sum.cbox": (146, [166 + 110, 3895 + 110]),
    "star/cassper.star": (567, [579, 3912]),
    "star/cryolo.star": (637, [428.5, 3943]),
    "star/cryosegnet_sample.star": (629, [3752, 693]),
    "star/drpnet_autopick.star": (164, [26.643, 758.493]),
    "star/empty_loop.star": (0, []),
    "cbox/filament.cbox": (16, [55.988, 911.739]),
    "star/filament_start_end.star": (32, [3545.5, 3304.5]),
    "star/gautomatch.star": (308, [1272, 136]),
    "star/relion30_autopick.star": (45, [839.125, 19.979]),
    "star/relion30_particles.star": (17, np.array([2158.112, 3073.912]) - 0.1996 * 1.338 / 2),
    "star/relion31_particles.star": (17, np.array([2158.112, 3073.912]) - 0.1996 / 2),
    "star/relion31_6opticsgroups.star": (139, [2417.659 - 13.2846 / 2, 1078.796 + 3.217 / 2]),
    "star/relion5_particles.star": (17, [1736 + 3.1258 / 2, 228 + 1.4103 / 2]),
    "topaz/extract_picks.txt": (0, []),
    "topaz/particles.txt": (1500, [6924, 2481]),
}
CRYOPPP = {"csv/cryoppp_3col.csv": [3752, 693], "csv/cryoppp_full_columns.csv": [2786, 1862]}
PIXEL_SIZES = {
    "star/relion30_micrographs_ctf.star": 1.4,
    "star/topaz_tutorial_ctf_params.star": 2.5e4 / 38023,
    "star/v30001_micrographs_ctf.star": 3.2,
}
MRC = [
    f"mrc/{name}.mrc"
    for name in ("mode2_stamp_44444444", "mode2_zero_pixel_size", "mode6_large_extended_header")
]
TIFF = ["tiff/float32.tiff", "tiff/12bit.tif", "tiff/8bit_signed.tif"]
TIFF += [f"tiff/16bit_{kind}.tif" for kind in ("be", "be_deflate", "le", "signed")]
NO_IMAGE = {
    "mrc/emd_3197.map.gz": 20,
    "mrc/mode0_3d.map": 36,
    "mrc/mode2_no_MAP_id.mrc": 3,
    "mrc/mode2_no_MAP_id_no_stamp.mrcs": 5,
    "mrc/mode6_movie_negative_cell.mrc": 30,
    "tiff/multipage.tiff": 3,
}
NO_LABELS = {
    "cs/J2_particles_exported.cs": "location",
    "star/loop_double_quote.star": "rlnCoordinateX",
    **dict.fromkeys(PIXEL_SIZES, "rlnCoordinateX"),
}


@pytest.fixture
def formats(shared_data):
    return shared_data / "formats"


def test_every_file_is_accounted_for(formats):
    present = {path.relative_to(formats).as_posix() for path in formats.glob("*/*")}
    assert present == {*LABELS, *CRYOPPP, *MRC, *TIFF, *NO_IMAGE, *NO_LABELS}


@pytest.mark.parametrize("name", LABELS)
def test_labels_are_centres(formats, name):
    labels = read_labels(formats / name, None, pixel_size_angstrom=2)
    xy = np.concatenate([picks.xy for picks in labels.picks.values()])
    assert len(xy) == LABELS[name][0]
    assert_allclose(xy[:1].ravel(), LABELS[name][1], atol=1e-3)


@pytest.mark.parametrize("name", CRYOPPP)
def test_cryoppp_rows_count_from_the_far_end_of_an_mrc(formats, micrographs, name):
    (picks,) = read_labels(formats / name, micrographs("a.mrc")).picks.values()
    assert picks.xy[0].tolist() == [CRYOPPP[name][0], 66 - CRYOPPP[name][1]]


@pytest.mark.parametrize("name", PIXEL_SIZES)
def test_micrograph_lists_give_their_pixel_size(formats, name):
    found = find_micrographs(formats / name).micrographs
    assert len(found) == (formats / name).read_text().count(".mrc")
    assert_allclose([m.pixel_size_angstrom for m in found], PIXEL_SIZES[name])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", MRC)
def test_mrc_pixels_are_those_that_mrcfile_reads(formats, name):
    with mrcfile.open(formats / name, permissive=True) as mrc:
        assert_array_equal(open_image(formats / name).read(), mrc.data.squeeze())


@pytest.mark.parametrize("name", TIFF)
def test_tiff_pixels_are_those_that_pillow_reads(formats, name):
    pixels = open_image(formats / name).read()
    with Image.open(formats / name) as picture:
        sign = -1 if picture.tag_v2.get(262) == 0 else 1  # Pillow ignores MinIsWhite for floats
        assert_array_equal(pixels, sign * np.asarray(picture).astype(pixels.dtype))


@pytest.mark.parametrize("name", NO_IMAGE)
def test_stacks_and_volumes_are_refused(formats, name):
    with pytest.raises(InputError, match=f"holds {NO_IMAGE[name]} frames"):
        open_image(formats / name)


@pytest.mark.parametrize("name", NO_LABELS)
def test_what_is_no_particle_list_is_refused(formats, name):
    with pytest.raises(InputError, match=NO_LABELS[name]):
        read_labels(formats / name, None)


def test_quoted_strings_stay_whole(formats):
    table = read_star(formats / "star/loop_double_quote.star")[""]
    first_row = [values[0] for values in table.values()]
    assert first_row == ["noquote", "quote string", " ", "", "4.0", "5.0", "6.0", ""]
