import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpupick import InputError, sections
from gpupick.formats.images import open_pages
from gpupick.imaging import grey_levels, scale
from gpupick.scoring.regions import match_regions
from gpupick.sections.labels import read_marks
from tests.sections.tissue import detect, model_of, tissue
from tests.support import run

LAYOUTS = [
    {},
    {"byteorder": ">", "bigtiff": True},
    {"compression": "lzw", "rowsperstrip": 7},
    {"compression": "zlib", "tile": (32, 48)},
    {"imagej": True},
    {"imagej": True, "truncate": True},
]


def sections_run(*arguments):
    return run("sections", *arguments, *("--backend", "cpu") * (arguments[0] != "evaluate"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("images", "membranes", "synapses"):
        (tmp_path / name).mkdir()
    for name, truth in (("a", tissue(0)), ("b", tissue(1))):
        tifffile.imwrite(f"images/{name}.tif", truth.image)
        Image.fromarray(truth.membranes).save(f"membranes/{name}.png")
        np.savetxt(f"synapses/{name}.csv", truth.synapse_xy, "%g", ",", header="x,y", comments="")
    return tmp_path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_tiff_layout_gives_its_pages(layout, tmp_path):
    stack = np.random.default_rng(0).integers(0, 60_000, (3, 71, 101), np.uint16)
    tifffile.imwrite(tmp_path / "stack.tif", stack, photometric="minisblack", **layout)
    np.testing.assert_array_equal([p.read() for p in open_pages(tmp_path / "stack.tif")], stack)


def test_a_truncated_tiff_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", tissue(0).image)
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:-99])
    with pytest.raises(InputError, match="truncated"):
        open_pages(tmp_path / "a.tif")


@pytest.mark.parametrize("layout", [{}, {"tile": (64, 64)}])
def test_a_mosaic_is_never_held_whole(layout, tmp_path, monkeypatch):
    mosaic = np.tile(np.float32(tissue(0).image), (14, 11))
    tifffile.imwrite(tmp_path / "mosaic.tif", mosaic, **layout)
    (section,) = sections.open_sections(tmp_path / "mosaic.tif")
    monkeypatch.setattr(scale, "BAND_PIXELS", 100_000)
    expected = grey_levels.working_grey(*sections.open_sections(mosaic), 4)
    tracemalloc.start()
    grey = grey_levels.working_grey(section, 4)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(grey, expected)
    assert peak_bytes < mosaic.nbytes / 2


@pytest.mark.parametrize(
    ("kind", "figure"), [("membranes", "F1 0.9"), ("synapses", "Synapses: 8\nPrecision 1.000")]
)
def test_train_detect_and_evaluate(kind, figure, folder):
    labels = f"--{kind}", kind
    result = sections_run("train", "images/a.tif", *labels, "--out", "m.npz", "--plot", "rates.png")
    assert result.exit_code == 0 and Image.open("rates.png").width > 500
    result = sections_run("detect", "images/b.tif", "--model", "m.npz", "--out", "out", "--overlay")
    assert result.exit_code == 0
    assert np.ptp(np.asarray(Image.open(f"out/b_{kind}_overlay.png")), axis=2).max() > 100
    expected = detect("images/b.tif", "m.npz")
    if kind == "membranes":
        np.testing.assert_array_equal(Image.open("out/b_membranes.png"), expected.mask)
        np.testing.assert_array_equal(
            tifffile.imread("out/b_probability.tif"), expected.probability
        )
    else:
        table = np.genfromtxt("out/b_synapses.csv", delimiter=",", names=True)
        assert table.dtype.names == ("x", "y", "score")
        np.testing.assert_allclose(np.c_[table["x"], table["y"]], expected.xy, atol=0.051)
    assert figure in sections_run("evaluate", "out", "--images", "images/b.tif", *labels).output
    result = sections_run("evaluate", "out", "--images", "images", *labels)
    assert result.exit_code == 1 and "has no result for images/a.tif" in result.output


def test_a_stack_trains_and_detects_as_its_pages_do(folder):
    tifffile.imwrite("stack.tif", [tissue(0).image, tissue(1).image])
    tifffile.imwrite("stack_membranes.tif", [tissue(0).membranes, tissue(1).membranes])
    sections_run("train", "images", "--membranes", "membranes", "--out", "files.npz")
    for labels in ("stack_membranes.tif", "."):
        sections_run("train", "stack.tif", "--membranes", labels, "--out", "stack.npz")
        assert (folder / "stack.npz").read_bytes() == (folder / "files.npz").read_bytes()
        (folder / "stack.npz").unlink()
    sections_run("detect", "stack.tif", "--model", "files.npz", "--out", "out")
    expected = detect(tissue(1).image, "files.npz").mask
    np.testing.assert_array_equal(Image.open("out/stack_z001_membranes.png"), expected)


def test_a_bad_file_fails_alone_and_results_beside_images_are_no_inputs(folder):
    (folder / "images/a.tif").write_text("not an image")
    for _ in range(2):
        result = sections_run("detect", "images", "--out", "images", "--overlay")
        assert result.exit_code == 1 and "images/a.tif: is damaged" in result.output
    assert len(list((folder / "images").glob("[!.]*"))) == 5


def test_a_mask_of_the_wrong_size_names_both_files_and_sizes(folder):
    Image.fromarray(tissue(1).membranes[:100]).save("membranes/b.png")
    result = sections_run("train", "images", "--membranes", "membranes", "--out", "m.npz")
    assert result.exit_code == 1 and not (folder / "m.npz").exists()
    assert "b.png: is 341 x 100 pixels, but images/b.tif is 341 x 263" in result.output


def test_options_of_the_other_method_are_refused(folder):
    model_of("membranes").save("m.npz")
    result = sections_run("detect", "images", "--model", "m.npz", "--min-area", 5, "--out", "out")
    assert (
        result.exit_code == 2
        and "--min-area has no effect, as it applies only without" in result.output
    )


@pytest.mark.parametrize("name", ["A_mask.PNG", "a.tif", "a_membranes.jpg"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_masks_are_read_however_they_were_saved(name, mode, folder):
    Image.fromarray(tissue(0).membranes).convert(mode).save(f"synapses/{name}", quality=95)
    found = read_marks("synapses", sections.open_sections("images"), "membranes")
    ((section, mask),) = found.items()
    assert section.name == "a"
    np.testing.assert_array_equal(mask, tissue(0).membranes)


def test_a_second_point_is_false_and_a_speck_counts_neither_way():
    mask = np.zeros((90, 120), bool)
    mask[10:15, 20:30] = mask[70:75, 90:95] = mask[50, 50] = True
    xy = np.array([[21.0, 11], [44, 12], [50, 52], [110, 72], [109, 72]])
    matching = match_regions(xy, np.array([0.5, 0.9, 0.8, 0.7, 0.1]), mask)
    assert matching.is_true.tolist() == [False, True, False, False, True]
    assert matching.is_false.tolist() == [True, False, False, True, False]
    assert matching.label_counts.sum() == 2


@pytest.mark.parametrize(
    "name", ["a_membranes.png", "a_probability.tif", "a_membranes_overlay.png", "a_synapses.csv"]
)
def test_a_file_in_the_way_fails_its_section_alone(name, folder):
    model_of("synapses").save("m.npz")
    (folder / "out").mkdir()
    (folder / "out" / name).write_text("mine")
    model = ("--model", "m.npz") * name.endswith("csv")
    result = sections_run("detect", "images", *model, "--out", "out", "--overlay")
    assert result.exit_code == 1 and f"out/{name}: gpupick did not write" in result.output
    assert [path.read_text() for path in folder.glob("out/a_*")] == ["mine"]
    assert list(folder.glob("out/b_*"))


def test_own_results_are_replaced_until_they_are_edited(folder):
    call, mask = ("detect", "images/a.tif", "--out", "out"), folder / "out/a_membranes.png"
    sections_run(*call)
    first = mask.read_bytes()
    assert sections_run(*call, "--threshold", 0.9).exit_code == 0 and mask.read_bytes() != first
    mask.write_bytes(edited := (folder / "membranes/a.png").read_bytes())
    assert sections_run(*call).exit_code == 1 and mask.read_bytes() == edited


def test_a_plot_replaces_only_a_plot(folder):
    call = "train", "images/a.tif", "--synapses", "synapses/a.csv", "--out", "m.npz", "--plot"
    before = (folder / "membranes/a.png").read_bytes()
    assert "gpupick did not write" in sections_run(*call, "membranes/a.png").output
    assert (folder / "membranes/a.png").read_bytes() == before
    assert [sections_run(*call, "rates.png").exit_code for _ in range(2)] == [0, 0]


def test_membrane_masks_are_refused_as_synapses(folder):
    for call in (
        ("train", "images", "--out", "m.npz"),
        ("evaluate", "synapses", "--images", "images"),
    ):
        result = sections_run(*call, "--synapses", "membranes")
        assert result.exit_code == 1 and "give it as --membranes" in result.output


@pytest.mark.parametrize("kind", ["membranes", "synapses"])
def test_labels_that_mark_nothing_give_no_score(kind, folder):
    Image.fromarray(np.zeros_like(tissue(0).image)).save("blank.png")
    result = sections_run("evaluate", kind, "--images", "images/a.tif", f"--{kind}", "blank.png")
    assert result.exit_code == 1 and f"blank.png: no {kind} are marked" in result.output
