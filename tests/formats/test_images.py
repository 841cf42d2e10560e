import gzip
import struct

import mrcfile
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gpupick.errors import InputError
from gpupick.formats import open_image
from gpupick.formats.images.mrc import BLOCK_BYTES
from gpupick.formats.images.tiff import READ_BYTES
from gpupick.sections import open_sections
from gpupick.sections.labels import read_marks


def noise(dtype, shape=(37, 53)):
    low = 0 if np.dtype(dtype).kind == "u" else -100
    return np.random.default_rng(0).integers(low, low + 220, shape).astype(dtype)


def write_mrc(path, pixels, **header):
    with mrcfile.new(path, pixels, overwrite=True) as mrc:
        for word, value in header.items():
            setattr(mrc.header, word, value)
    return path


def patch(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["i1", "i2", "u2", "f2", "f4"])
@pytest.mark.parametrize("compress", [False, True])
def test_every_mrc_mode_comes_back_native_in_its_stored_type(tmp_path, order, dtype, compress):
    pixels = noise(order + dtype)
    path = write_mrc(tmp_path / "a.MRC", pixels)
    patch(path, 208, bytes(8))  # no MAP tag and no machine stamp
    if compress:
        (tmp_path / "a.mrc.gz").write_bytes(gzip.compress(path.read_bytes()))
        path = tmp_path / "a.mrc.gz"
    image = open_image(path)
    assert (image.shape_yx, image.dtype, image.read().dtype) == ((37, 53), dtype, dtype)
    assert_array_equal(image.read(), pixels)


@pytest.mark.parametrize(("name", "limit_bytes"), [("a.mrc", BLOCK_BYTES), ("a.tif", READ_BYTES)])
def test_row_blocks_are_small_and_add_up_to_the_image(tmp_path, name, limit_bytes):
    pixels = noise(">f4", (1201, 1031))
    (write_mrc if name == "a.mrc" else tifffile.imwrite)(tmp_path / name, pixels)
    blocks = []
    for block in open_image(tmp_path / name).row_blocks():
        assert block.flags.c_contiguous and block.dtype == np.float32
        assert block.nbytes <= limit_bytes
        blocks.append(block.copy())
    assert_array_equal(np.concatenate(blocks), pixels)


def test_mrc_blocks_share_one_page_aligned_buffer(tmp_path):
    image = open_image(write_mrc(tmp_path / "a.mrc", noise("f4", (401, 1031))))
    (address,) = {block.ctypes.data for block in image.row_blocks()}
    assert address % 4096 == 0


def test_an_extended_header_is_stepped_over(tmp_path):
    with mrcfile.new(tmp_path / "a.mrc", noise("i2")) as mrc:
        mrc.set_extended_header(np.ones(333, "V1"))
    assert_array_equal(open_image(tmp_path / "a.mrc").read(), noise("i2"))


@pytest.mark.parametrize(
    ("offset", "evidence"),
    [(152, struct.pack("<2i", 1146047817, 0)), (76, struct.pack("<2f", 0, 219))],
)
def test_old_unsigned_bytes_are_known_by_imods_flag_or_their_range(tmp_path, offset, evidence):
    path = write_mrc(tmp_path / "a.mrc", noise("u1").view("i1"))
    patch(path, offset, evidence)
    assert_array_equal(open_image(path).read(), noise("u1"))


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "i1", "<i2"])
@pytest.mark.parametrize("mean", [0.1, 0.4, 0.5, 0.6])
@pytest.mark.parametrize("statistics", ["unset", "of signed pixels"])
def test_modes_0_and_1_are_unsigned_if_their_pixels_say_so(tmp_path, dtype, mean, statistics):
    limits = np.iinfo(dtype)
    shares = np.random.default_rng(0).normal(mean, 0.06, (67, 101)).clip(0, 1)
    pixels = (limits.min + shares * (limits.max - limits.min)).astype(dtype)
    unset = {"dmin": 0, "dmax": -1} if statistics == "unset" else {}
    path = write_mrc(tmp_path / "a.mrc", pixels.view(dtype.replace("u", "i")), **unset)
    assert_array_equal(open_image(path).read(), pixels)


def test_packed_4_bit_rows_of_odd_width_are_unpacked_low_half_first(tmp_path):
    path = write_mrc(tmp_path / "a.mrc", np.array([[0x21, 0x03], [0x54, 0x0F]], "i1"))
    patch(path, 0, struct.pack("<4i", 3, 2, 1, 101))
    assert open_image(path).read().tolist() == [[1, 2, 3], [4, 5, 15]]


@pytest.mark.parametrize(
    ("size", "expected"),
    [(1.06, 1.06), (0, None), (1, None), (-2, None), (np.nan, None), (np.inf, None)],
)
def test_a_placeholder_pixel_size_is_unknown(tmp_path, size, expected):
    path = write_mrc(tmp_path / "a.mrc", noise("f4"), cella=(53 * size, 37 * size, size))
    assert open_image(path).pixel_size_angstrom == expected


@pytest.mark.parametrize(
    ("stored", "expected"), [("u1", "u1"), (">u2", "u2"), ("i4", "f4"), ("f8", "f4")]
)
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_tiff_keeps_its_row_order(tmp_path, stored, expected, compression):
    tifffile.imwrite(tmp_path / "a.tiff", noise(stored), compression=compression)
    image = open_image(tmp_path / "a.tiff")
    assert image.dtype == image.read().dtype == expected
    assert_array_equal(image.read(), noise(stored))


@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("u2", 12), ("i2", 16), ("f4", 32)])
def test_min_is_white_gives_the_plain_image(tmp_path, dtype, bits):
    black = {"u": 2**bits - 1, "i": -1, "f": 0}[dtype[0]]
    stored = black - noise(dtype)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite", bitspersample=bits)
    assert_array_equal(open_image(tmp_path / "a.tif").read(), noise(dtype))


def test_a_tiff_that_does_not_say_what_is_white_is_not_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise("u1"), byteorder="<")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        offset = tiff.pages.first.tags["PhotometricInterpretation"].offset
    patch(tmp_path / "a.tif", offset, struct.pack("<H", 263))
    assert_array_equal(open_image(tmp_path / "a.tif").read(), noise("u1"))


@pytest.mark.parametrize("dtype", [bool, "u1"])
def test_a_mask_that_is_shown_inverted_keeps_its_numbers(tmp_path, dtype):
    mask = noise("u1") > 200
    tifffile.imwrite(tmp_path / "a_mask.tif", mask.astype(dtype), photometric="miniswhite")
    (section,) = sections = open_sections(noise("u1"))
    assert_array_equal(read_marks(tmp_path / "a_mask.tif", sections, "membranes")[section], mask)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
@pytest.mark.parametrize(
    "palette", [np.arange(256)[::-1], np.random.default_rng(0).permutation(256)]
)
def test_a_palette_gives_the_plain_image(tmp_path, name, palette):
    picture = Image.fromarray(np.argsort(palette).astype("u1")[noise("u1")])
    picture.putpalette(palette.repeat(3).tolist())
    picture.save(tmp_path / name)
    assert_allclose(open_image(tmp_path / name).read(), noise("u1"), atol=1)


def test_a_thumbnail_does_not_make_a_tiff_a_movie(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(noise("u2"))
        tiff.write(noise("u1", (5, 7)), subfiletype=1)
    assert_array_equal(open_image(tmp_path / "a.tif").read(), noise("u2"))


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_colours_are_averaged(tmp_path, name):
    rgb = noise("u1", (37, 53, 3))
    Image.fromarray(rgb).save(tmp_path / name)
    assert_allclose(open_image(tmp_path / name).read(), rgb.mean(axis=2), rtol=1e-6)


@pytest.mark.parametrize(("name", "dtype", "atol"), [("a.png", "u2", 0), ("a.JPG", "u1", 2)])
def test_png_and_jpeg_are_read_top_row_first(tmp_path, name, dtype, atol):
    Image.fromarray(noise(dtype)).save(tmp_path / name, quality=100)
    pixels = open_image(tmp_path / name).read()
    assert pixels.dtype == dtype
    assert_allclose(pixels.astype(float), noise(dtype), atol=atol)


@pytest.mark.parametrize("name", ["a.mrc", "a.mrc.gz", "a.tif", "a.png", "a.jpg"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.7])
def test_a_file_cut_short_is_refused_by_name(tmp_path, name, kept):
    path = tmp_path / name
    if "mrc" in name:
        mrcfile.write(path, noise("f4"))
    else:
        Image.fromarray(noise("u1")).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"{name}: is .*(truncated|empty)"):
        open_image(path).read()


def test_a_file_cut_short_after_its_header_was_read_is_refused(tmp_path):
    image = open_image(write_mrc(tmp_path / "a.mrc", noise("f4")))
    image.path.write_bytes(image.path.read_bytes()[:2000])
    with pytest.raises(InputError, match="truncated, with 2,000 of 8,868 bytes"):
        list(image.row_blocks())


@pytest.mark.parametrize(
    ("nx_ny_nz_mode", "cause"),
    [
        ((53, 37, 40, 2), "40 frames"),
        ((53, 37, 1, 4), "complex"),
        ((53, 37, 1, 7), "mode 7"),
        ((0, 0, 0, 0), "0 x 0"),
        ((70_001, 3, 1, 2), "past the limit"),
        ((30_000, 30_000, 1, 2), "past the limit"),
    ],
)
def test_an_mrc_header_that_is_no_micrograph_is_refused(tmp_path, nx_ny_nz_mode, cause):
    path = write_mrc(tmp_path / "a.mrc", noise("f4"))
    patch(path, 0, struct.pack("<4i", *nx_ny_nz_mode))
    with pytest.raises(InputError, match=rf"a\.mrc: .*{cause}"):
        open_image(path)


def test_a_tiff_movie_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise("u1", (5, 37, 53)))
    with pytest.raises(InputError, match="5 frames"):
        open_image(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone.mrc", "no such file"), ("folder.mrc", "folder"), ("a.eer", "extension '.eer'")],
)
def test_what_is_no_image_file_is_refused(put, name, cause):
    put("folder.mrc/a")
    put("a.eer", "text")
    with pytest.raises(InputError, match=cause):
        open_image(name)


@pytest.mark.parametrize("name", ["a.mrc", "a.tif", "a.png"])
def test_random_damage_gives_pixels_or_a_message(tmp_path, name):
    path, rng, n_refused = tmp_path / name, np.random.default_rng(1), 0
    if name == "a.mrc":
        write_mrc(path, noise("f4"))
    else:
        Image.fromarray(noise("u1")).save(path)
    sound = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(100):
        damaged = sound.copy()
        damaged[rng.integers(0, 120, 3)] = rng.integers(0, 256, 3)
        path.write_bytes(damaged.tobytes())
        try:
            image = open_image(path)
            assert image.read().shape == image.shape_yx
        except InputError:
            n_refused += 1
    assert n_refused > 10
