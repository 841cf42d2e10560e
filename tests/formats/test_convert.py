import itertools
from pathlib import Path

import numpy as np
import pytest

from gpupick.formats import PICK_FORMATS, Picks, read_labels, write_picks, write_star
from tests import support
from tests.support import run

CENTRES = {"g1/a": [[7, 60], [93, 2]], "g2/a": [[50, 31]], "g2/b.1": [[3, 5]]}


@pytest.fixture
def listed(micrographs, put):
    for name, rows in CENTRES.items():
        put(f"labels/{name}.csv", "x,y\n" + "".join(f"{x},{y}\n" for x, y in rows))
    return micrographs("mics/g1/a.mrc", "mics/g2/a.tif", "mics/g2/b.1.mrc")


def convert(source, out, *more):
    size = ("--box-size", 15) if {"box", "cbox"} & set(more) else ()
    return run("convert", source, "--micrographs", "mics", "--out", out, *size, *more)


def centres(path, listed):
    picks = read_labels(path, listed).picks
    return {micrograph.name: own.xy.round(3).tolist() for micrograph, own in picks.items()}


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(PICK_FORMATS, 2)))
def test_centres_survive_any_two_formats(first, second, listed):
    assert convert("labels", "first", "--format", first).exit_code == 0
    assert convert("first", "second", "--format", second).exit_code == 0
    assert centres("second", listed) == CENTRES


@pytest.mark.parametrize("name", ["all.cs", "all.txt"])
def test_name_of_a_table_gives_one_file(name, listed):
    convert("labels", name)
    assert Path(name).is_file() and centres(name, listed) == CENTRES


@pytest.mark.usefixtures("listed")
def test_a_cs_file_states_the_given_pixel_size():
    convert("labels", "all.cs", "--pixel-size", 1.5)
    assert np.load("all.cs")["location/micrograph_psize_A"].tolist() == [1.5] * 4


def test_flip_and_binning_apply_only_when_asked(listed):
    convert("labels", "out", "--flip-y", "--binning", 2)
    assert centres("out", listed)["g2/b.1"] == [[6, 66 - 10]]


@pytest.mark.parametrize("image", ["mics/a.png", "mics/a.tif"])
@pytest.mark.parametrize("to", [("box", "--box-size", 10), ("topaz",)])
def test_a_jobs_picks_are_not_mirrored_when_its_micrographs_are_not_given(micrographs, image, to):
    (micrograph,) = found = micrographs(image)
    write_picks("job/a_autopick.star", Picks.at([80, 20]), micrograph)
    table = {"rlnMicrographName": [image], "rlnMicrographCoordinates": ["job/a_autopick.star"]}
    write_star("job/autopick.star", {"coordinate_files": table})
    assert run("convert", "job", "--out", "out", "--format", *to).exit_code == 0
    assert centres("out", found) == {"a": [[80, 20]]}


def test_one_file_needs_no_micrograph(put):
    put("a.box", "10\t20\t30\t30\n")
    assert run("convert", "a.box", "--out", "a.star").exit_code == 0
    assert np.loadtxt("a.star", comments=["#", "_", "data", "loop"])[:2].tolist() == [25, 35]


def test_manual_picks_of_relion_5_stay_above_cryolos_threshold(put):
    columns = "_rlnCoordinateX\n_rlnCoordinateY\n_rlnAutopickFigureOfMerit\n"
    put("a_manualpick.star", f"data_\nloop_\n{columns}25 35 0.000000\n7 9 0.000000\n")
    assert run("convert", "a_manualpick.star", "--box-size", 8, "--out", "a.cbox").exit_code == 0
    (picks,) = read_labels("a.cbox", None).picks.values()
    assert (picks.xy.tolist(), picks.score.tolist()) == ([[25, 35], [7, 9]], [1, 1])


def test_unmatched_labels_are_named_and_set_the_status(listed, put):
    put("labels/stray.csv", "x,y\n1,2\n")
    result = convert("labels", "out")
    assert result.exit_code == 1 and "stray" in result.stderr
    assert centres("out", listed) == CENTRES


def test_existing_file_stops_it_before_anything_is_written(listed, put):
    assert [convert("labels", "same").exit_code for _ in range(2)] == [0, 0]
    mine = put("out/g2/a_autopick.star", "mine")
    assert convert("labels", "out").exit_code == 1
    assert mine.read_text() == "mine" and not Path("out/g1").exists()
    assert convert("labels", put("all.txt", "mine")).exit_code == 1
    assert Path("all.txt").read_text() == "mine"


def test_its_own_files_in_a_folder_are_replaced_unless_edited(listed, put):
    convert("labels", "out")
    assert convert("labels", "out", "--flip-y").exit_code == 0
    assert centres("out", listed)["g2/b.1"] == [[3, 66 - 5]]
    edited = put("out/g2/a_autopick.star", "mine")
    assert convert("labels", "out").exit_code == 1 and edited.read_text() == "mine"


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("--out out --format box", "--box-size"),
        ("--out all.star", "give a folder"),
        ("--out all.txt --format star", "--format"),
        ("--out all.cs", "--micrographs"),
        ("--out all.csv", ".txt"),
    ],
)
def test_wrong_call_says_what_to_give(call, said, listed):
    result = run("convert", "labels", *call.split())
    assert result.exit_code == 2 and said in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffPicked on Monday\r\n\r\nX;Y\r\n{rows}\r\n\r\n",
        "X_COORD\tY_COORD\n\n{rows}",
    ],
    ids=["semicolons", "tabs"],
)
def test_table_as_people_save_it_trains_the_same_model(text, put):
    simulated = support.micrograph(0)
    support.save_micrograph("a.mrc", simulated.image)
    xy = simulated.particles.xy.round(1)
    separator, point = (";", ",") if ";" in text else ("\t", ".")
    rows = "\r\n".join(f"{x}{separator}{y}".replace(".", point) for x, y in xy)
    put("clean/a.csv", "x,y\n" + "".join(f"{x},{y}\n" for x, y in xy))
    put("saved/A.CSV", text.format(rows=rows))
    for name in ("clean", "saved"):
        call = f"train a.mrc --labels {name} --diameter 150A --trees 6 --features 100 --backend cpu"
        assert run(*call.split(), "--out", f"{name}.npz").exit_code == 0
    assert Path("saved.npz").read_bytes() == Path("clean.npz").read_bytes()


@pytest.mark.usefixtures("listed")
def test_picks_outside_their_images_are_counted_and_kept():
    assert "outside" not in convert("labels", "inside").output
    result = convert("labels", "out", "--binning", 2)
    assert result.exit_code == 0 and "2 of 4 picks lie outside" in result.stderr
    assert "4 picks of 3 micrographs" in result.output


@pytest.mark.usefixtures("listed")
@pytest.mark.parametrize(("name", "exit_code"), [("all.csv", 1), ("b.1.csv", 0)])
def test_a_file_without_rows_is_said_to_have_none(name, exit_code, put):
    put(name, "micrograph,x,y\n")
    result = convert(name, "out")
    assert result.exit_code == exit_code and f"{name}: has no rows" in result.stderr


def test_one_folder_gives_train_both_its_labels_and_its_negatives(put):
    simulated = support.micrograph(0)
    support.save_micrograph("a.mrc", simulated.image)
    for name in ("both/a.star", "labels/a.star"):
        support.save_labels(Path(name), simulated.particles.xy[5:])
    for name in ("both/a_junk.star", "negatives/a.star"):
        support.save_labels(Path(name), simulated.particles.xy[:5])
    for labels, negatives in (("both", "both"), ("labels", "negatives")):
        call = f"train a.mrc --labels {labels} --negatives {negatives} --out {labels}.npz"
        result = run(*call.split(), "--diameter", "150A", "--trees", 6, "--features", 100)
        assert result.exit_code == 0
    assert Path("both.npz").read_bytes() == Path("labels.npz").read_bytes()
