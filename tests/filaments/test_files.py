import subprocess
from pathlib import Path

import mrcfile
import numpy as np
import pytest
import starfile
from scipy import ndimage

from gpupick.cli import relion
from gpupick.errors import InputError
from gpupick.formats import Micrograph, read_labels, write_picks, write_star
from gpupick.formats.coordinates.filaments import as_segments, from_start_end
from gpupick.formats.filaments import from_lines, lines_of, resampled, track_px
from tests.facility.helpers import write_list
from tests.filaments.specimens import WIDTH_PX, micrograph, save
from tests.support import run, save_labels

STAR = "data_\nloop_\n_rlnCoordinateX\n_rlnCoordinateY\n"
CBOX = "data_cryolo\nloop_\n_CoordinateX\n_CoordinateY\n_Width\n_Height\n_filamentid\n"
VERTICES = "data_filament_vertices\nloop_\n_CoordinateX\n_CoordinateY\n_filamentid\n"
HELICON = "#micrograph: a.mrc\n#segment length: 40\n#segment width: 40\n"
PRIORS = [
    "rlnHelicalTubeID",
    "rlnAngleTiltPrior",
    "rlnAnglePsiPrior",
    "rlnHelicalTrackLengthAngst",
    "rlnAnglePsiFlipRatio",
]
TWO_LINES = [[[30, 30], [220, 120]], [[50, 70], [60, 90]]]


def ok(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output
    return result.output


def read(path):
    (picks,) = read_labels(path, None).picks.values()
    return picks


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.box", "10 10 40 40 -1\n200 100 40 40 -2\n30 50 40 40 -1\n40 70 40 40 -2\n"),
        (
            "a.box",
            HELICON + "#helix: (0, 0),(1, 1),40\n30\t30\n220\t120\n#helix: (50, 70),(60, 90),40\n",
        ),
        ("a.star", STAR + "_rlnHelicalTubeID\n30 30 4\n50 70 7\n220 120 4\n60 90 7\n"),
        ("a.cbox", CBOX + "10 10 40 40 0.0\n200 100 40 40 0.0\n30 50 40 40 1.0\n40 70 40 40 1.0\n"),
        ("a.cbox", VERTICES + "30 30 0\n220 120 0\n50 70 1\n60 90 1\n"),
        ("a.csv", "x,y,rlnHelicalTubeID\n30,30,1\n220,120,1\n50,70,2\n60,90,2\n"),
    ],
)
def test_files_marked_as_filaments_are_read_as_filaments(tmp_path, name, text, newline):
    (tmp_path / name).write_text(text, newline=newline)
    picks = read(tmp_path / name)
    assert [line.tolist() for line in lines_of(picks)] == TWO_LINES
    assert set(picks.score) == {1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 1 4 4 -1\n2 2 4 4 -2\n3 3 4 4 -1\n", "box 3"),
        ("1 1 4 4 -1\n2 2 4 4 -1\n3 3 4 4 -2\n", "box 2"),
        (HELICON + "30 30\n", "line 4"),
        (HELICON + "#helix: (0, 0),(1, 1),40\n30 30\n40\n", "line 6"),
    ],
)
def test_a_broken_file_of_filaments_is_refused_with_the_place(tmp_path, text, message):
    (tmp_path / "a.box").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.box")


def test_pooled_files_keep_their_filaments_apart(tmp_path):
    for name, line in zip("xy", TWO_LINES, strict=True):
        write_picks(
            tmp_path / name / "a.star", from_lines([line]), Micrograph(Path("a.mrc"), "", "")
        )
    picks = read([tmp_path / "x", tmp_path / "y"])
    assert [line.tolist() for line in lines_of(picks)] == TWO_LINES


@pytest.mark.parametrize("image", ["a.mrc", "a.tif"])
@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("star", "a.star"),
        ("start-end", "a.star"),
        ("box", "a.box"),
        ("helicon", "a.box"),
        ("cbox", "a.cbox"),
    ],
)
def test_every_format_follows_a_curved_filament_and_skips_its_gap(tmp_path, format, name, image):
    import tifffile

    turn = np.linspace(0, 1.2, 200)
    arc = as_segments(from_lines([np.c_[50 + 400 * np.sin(turn), 450 - 400 * np.cos(turn)]]), 2, 10)
    segments = arc[np.abs(np.arange(len(arc)) - 20) > 3]
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((501, 601), np.uint8))
    listed = Micrograph(tmp_path / image, image, "a")
    write_picks(tmp_path / name, segments, listed, format, box_px=20)
    back = read_labels(tmp_path / name, [listed]).picks[listed]
    lines = lines_of(from_start_end(back, name))
    along = np.concatenate([resampled(line, 1) for line in lines])
    apart = np.linalg.norm(arc.xy[:, None] - along, axis=2).min(axis=1)
    assert np.delete(apart, range(17, 24)).max() < 4
    if format == "star":
        np.testing.assert_allclose(back.angle_deg, segments.angle_deg, atol=0.01)
    elif format != "cbox":
        assert apart[20] > 30 and len(lines) <= 8


def test_pick_writes_segments_with_all_their_priors_and_selects_again_without_scanning(folder):
    assert "segments in 2 micrographs" in ok("pick", "mics", "--model", "model.npz", "--out", "o")
    table = starfile.read("o/m10_autopick.star")
    assert set(table.rlnAngleTiltPrior) == {90} and set(table.rlnAnglePsiFlipRatio) == {0.5}
    first = table[table.rlnHelicalTubeID == 1]
    assert np.median(np.diff(first.rlnHelicalTrackLengthAngst)) == pytest.approx(40, abs=0.01)
    dx, dy = (first[f"rlnCoordinate{axis}"].iloc[[0, 8]].diff().iloc[1] for axis in "XY")
    error = (first.rlnAnglePsiPrior.iloc[4] + np.degrees(np.arctan2(dy, dx)) + 180) % 360 - 180
    assert abs(error) < 3
    for change, share in (
        (["--spacing", "80A"], 0.5),
        (["--min-length", "9000px"], 0),
        (["--threshold", 1, "--reset", "min-length"], 0),
        (["--reset", "threshold,spacing"], 1),
    ):
        output = ok("pick", "mics", "--model", "model.npz", "--out", "o", *change)
        assert "0 scanned, 2 from stored peaks" in output
        assert len(read("o/m10_autopick.star")) == pytest.approx(share * len(table), abs=3)
    assert starfile.read("o/m10_autopick.star").equals(table)


def test_convert_and_extract_keep_tube_numbers_and_priors(folder):
    ok("pick", "mics", "--model", "model.npz", "--out", "o")
    ok("convert", "o", "--out", "again")
    ok("extract", "mics/m10.mrc", "--picks", "o/m10_autopick.star", "--box", 48, "--out", "x")
    expected = starfile.read("o/m10_autopick.star")[PRIORS]
    np.testing.assert_allclose(starfile.read("again/m10_autopick.star")[PRIORS], expected)
    np.testing.assert_allclose(starfile.read("x/particles.star")["particles"][PRIORS], expected)


def test_convert_cuts_start_end_pairs_into_segments(tmp_path):
    (tmp_path / "a.star").write_text(STAR + "10 10\n40 50\n")
    ok(
        "convert",
        tmp_path / "a.star",
        "--spacing",
        "50A",
        "--pixel-size",
        2,
        "--out",
        tmp_path / "b.star",
    )
    table = starfile.read(tmp_path / "b.star")
    assert table[["rlnCoordinateX", "rlnCoordinateY", *PRIORS]].values.tolist() == [
        [x, y, 1, 90, 306.87, track, 0.5]
        for x, y, track in ((10, 10, 0), (25, 30, 50), (40, 50, 100))
    ]


def test_a_gap_between_segments_gives_no_angle_and_is_not_filled():
    steps = 10.0 * np.arange(6)
    bent = from_lines([np.r_[np.c_[steps, 0 * steps], np.c_[0 * steps + 100, steps + 50]]])
    assert as_segments(bent, 1, None).angle_deg.tolist() == [0] * 6 + [90] * 6
    x, y = as_segments(bent, 1, 5).xy.T
    assert ((y == 0) | (x == 100)).all() and len(x) == 21


def test_tubes_that_share_an_end_have_one_segment_there():
    tubes = from_lines([[(0, 0), (40, 0)], [(40, 0), (40, 40)]])
    assert len(as_segments(tubes, 1, 10)) == 9


def test_a_model_is_trained_from_start_end_pairs_and_scored(folder):
    ok("convert", "true", "--format", "start-end", "--box-size", 16, "--out", "pairs")
    ok("train", "mics", "--labels", "pairs", "--filament-width", "80A", "--out", "own.npz")
    ok("pick", "mics", "--model", "own.npz", "--format", "cbox", "--overlay", "--out", "o")
    output = ok(
        "evaluate",
        "o",
        "--labels",
        "true",
        "--micrographs",
        "mics",
        "--filament-width",
        "80A",
        "--out",
        "scored",
    )
    precision, recall = (
        float(output.split(word)[1].split()[0]) for word in ("Precision", "recall")
    )
    assert precision > 0.97 and recall > 0.9
    assert Path("scored/m10_overlay.png").exists() and Path("o/m10_overlay.jpg").exists()


def test_the_report_and_the_classes_follow_the_filaments(folder):
    ok("pick", "mics", "--model", "model.npz", "--spacing", "30A", "--out", "o")
    picks = [read(f"o/m{seed}_autopick.star") for seed in (10, 11)]
    ok("report", "o", "--out", "report.html")
    page = Path("report.html").read_text()
    assert f"<b>{sum(map(len, picks))}</b>segments" in page
    assert f"<b>{sum(len(lines_of(own)) for own in picks)}</b>filaments" in page
    assert "--filament-width 80A" in ok("classes", "o", "--classes", 2, "--out", "c")
    assert_is_a_horizontal_filament(mrcfile.read("c/classes.mrcs")[0])
    output = ok(
        "train",
        "mics",
        "--labels",
        "c",
        "--keep-classes",
        "1,2",
        "--filament-width",
        "80A",
        "--out",
        "kept.npz",
    )
    assert "filaments per micrograph" in output


@pytest.mark.parametrize("file_format", ["start-end", "box"])
def test_tubes_given_by_their_ends_are_classified_along_their_length(folder, file_format):
    ok("convert", "true", "--format", file_format, "--box-size", 16, "--out", "ends")
    for path in list(Path("ends").glob("*_startend.star")):  # as RELION names them
        path.rename(str(path).replace("_startend", "_manualpick"))
    size = "--micrographs", "mics", "--filament-width", "80A"
    ok("classes", "ends", *size, "--classes", 2, "--out", "c")
    length_px = sum(track_px(line)[-1] for line in lines_of(micrograph(10).axes))
    assert len(read("c/m10_autopick.star")) == pytest.approx(2 * length_px / WIDTH_PX, rel=0.05)
    assert_is_a_horizontal_filament(mrcfile.read("c/classes.mrcs")[0])


def assert_is_a_horizontal_filament(average):
    side = len(average)
    core = average[side // 4 : -side // 4, side // 4 : -side // 4]
    across, along = core.mean(axis=1), core.mean(axis=0)
    assert across.std() > 4 * along.std()
    assert abs(np.abs(across - np.median(across)).argmax() - len(core) / 2) <= len(core) / 8


def test_the_relion_job_and_watch_trace_from_the_width_alone(folder):
    write_star("list.star", {"": {"rlnMicrographName": ["mics/m10.mrc", "mics/m11.mrc"]}})
    relion.main(["--o", "External/job002/", "--in_mics", "list.star", "--filament_width", "80A"])
    assert Path("External/job002/RELION_JOB_EXIT_SUCCESS").exists()
    model = "External/job002/model.npz"
    ok(
        "watch",
        "mics",
        "--model",
        model,
        "--out",
        "w",
        "--idle-exit",
        0.3,
        "--settle",
        0.01,
        "--poll",
        0.05,
    )
    by_job = Path("External/job002/mics/m10_autopick.star")
    assert len(lines_of(read(by_job))) == len(lines_of(micrograph(10).axes))
    assert by_job.read_text() == Path("w/m10_autopick.star").read_text()


def test_pick_warns_that_track_lengths_are_in_pixels(folder):
    save(folder, "bare", micrograph(10), 0)
    output = ok(
        "pick", "mics/bare.mrc", "--model", "model.npz", "--filament-width", "16px", "--out", "o"
    )
    assert "track lengths are in pixels" in output
    assert np.median(np.diff(starfile.read("o/bare_autopick.star").rlnHelicalTrackLengthAngst)) == 8


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train mics --labels true --out m.npz", "give --filament-width"),
        ("pick mics --labels true --out o", "give --filament-width"),
        ("pick mics --spacing 9A --out o", "no --filament-width"),
        ("pick mics --format helicon --out o", "give --filament-width"),
        ("pick mics --model model.npz --format cs --out o", "give --format star"),
        ("pick mics --model model.npz --spacing 0.5px --out o", "--spacing of 1 px"),
        ("pick mics --filament-width 80A --diameter 80A --out o", "--diameter has no effect"),
        ("evaluate true --labels true --micrographs mics --diameter 80A", "--filament-width"),
        ("train mics --labels m10.star --filament-width 80A --out m.npz", "even count"),
        ("convert m11.box --out b.star", "--spacing"),
        ("convert m11.box --box-size 16 --out b.cbox", "--spacing"),
        ("convert m11.box --format start-end --out b", "filaments' width"),
        ("convert m10.star --format helicon --box-size 16 --out b", "--spacing"),
        ("convert drawn.csv --out b.star", "--spacing"),
        ("extract mics/m10.mrc --picks m10_startend.star --box 48 --out x", "--spacing"),
    ],
)
def test_a_call_that_mixes_particles_and_filaments_says_what_to_give(folder, command, message):
    Path("m10.star").write_text(STAR + "1 1\n200 200\n300 300\n")
    Path("m10_startend.star").write_text(STAR + "50 50\n200 200\n")
    Path("drawn.csv").write_text("x,y,filamentid\n0,0,0\n90,9,0\n300,40,0\n")
    Path("m11.box").write_text("10 10 40 40 -1\n200 100 40 40 -2\n")
    result = run(*command.split())
    assert result.exit_code and message in result.output


def test_the_demo_traces_filaments(tmp_path):
    output = ok("demo", "--filaments", "--backend", "cpu", "--out", tmp_path / "demo")
    precision, recall = (
        float(output.split(w)[1].split()[0].strip(",")) for w in ("Precision", "recall")
    )
    assert precision > 0.97 and recall > 0.9 and (tmp_path / "demo/overlay.png").exists()


@pytest.mark.shared_data
@pytest.mark.parametrize(
    ("format", "suffix"),
    [
        ("star", "_autopick.star"),
        ("start-end", "_startend.star"),
        ("box", ".box"),
        ("helicon", "_helicon.box"),
    ],
)
def test_relion_extracts_segments_that_average_to_a_sharp_horizontal_filament(
    folder, format, suffix
):
    ok("pick", "mics", "--model", "model.npz", "--format", format, "--out", "o/mics")
    optics = {"rlnOpticsGroupName": ["a"], "rlnOpticsGroup": ["1"], "rlnMicrographPixelSize": ["5"]}
    optics |= {
        "rlnVoltage": ["300"],
        "rlnSphericalAberration": ["2.7"],
        "rlnAmplitudeContrast": ["0.1"],
    }
    names = {"rlnMicrographName": ["mics/m10.mrc", "mics/m11.mrc"], "rlnOpticsGroup": ["1", "1"]}
    write_star("list.star", {"optics": optics, "micrographs": names})
    command = f"relion_preprocess --i list.star --coord_dir o/ --coord_suffix {suffix} --extract "
    command += "--part_star x/particles.star --part_dir x/ --extract_size 64 --helix "
    command += "--helical_outer_diameter 100 --helical_bimodal_angular_priors"
    if format in ("start-end", "box"):
        command += (
            " --helical_tubes --helical_cut_into_segments --helical_nr_asu 1 --helical_rise 40"
        )
    subprocess.run(command.split(), check=True, capture_output=True)
    table = starfile.read("x/particles.star")["particles"]
    stacks = {name: mrcfile.read(name) for name in {n.split("@")[1] for n in table.rlnImageName}}
    boxes = [stacks[name.split("@")[1]][int(name.split("@")[0]) - 1] for name in table.rlnImageName]
    assert len(boxes) > 150

    def average(angles_deg):
        turned = map(
            lambda box, a: ndimage.rotate(box, -a, reshape=False, order=1), boxes, angles_deg
        )
        return np.mean(list(turned), axis=0)

    aligned = average(table.rlnAnglePsiPrior)
    assert_is_a_horizontal_filament(aligned)
    profile = aligned[:, 12:-12].mean(axis=1)
    assert np.count_nonzero(profile < (profile.min() + np.median(profile)) / 2) <= 0.8 * WIDTH_PX


@pytest.mark.shared_data
def test_relion_cuts_as_many_segments_from_boxes_as_from_start_end_pairs(folder):
    write_list("list.star", ["mics/m10.mrc", "mics/m11.mrc"])
    counts = []
    for format, suffix in (("start-end", "_startend.star"), ("box", ".box")):
        ok("pick", "mics", "--model", "model.npz", "--format", format, "--out", "o/mics")
        command = (
            f"relion_preprocess --i list.star --coord_dir o/ --coord_suffix {suffix} --extract "
        )
        command += f"--part_star {format}/particles.star --part_dir {format}/ --extract_size 64 "
        command += "--helix --helical_outer_diameter 100 --helical_tubes --helical_nr_asu 1 "
        command += "--helical_cut_into_segments --helical_rise 40"
        subprocess.run(command.split(), check=True, capture_output=True)
        counts.append(len(starfile.read(f"{format}/particles.star")["particles"]))
    assert counts[1] == pytest.approx(counts[0], rel=0.02)


@pytest.mark.parametrize("name", ["m10_startend.STAR", "m10_tubes.star"])
def test_ends_of_tubes_are_not_extracted_as_particles_under_any_name(folder, name):
    ok("convert", "true/m10.star", "--format", "start-end", "--box-size", 16, "--out", "a.star")
    text = Path("a.star").read_text()
    Path(name).write_text(text.partition("\n")[2] if "startend" in name else text)
    result = run("extract", "mics/m10.mrc", "--picks", name, "--box", 48, "--out", "x")
    assert result.exit_code == 1 and "given by their ends" in result.stderr


@pytest.mark.parametrize(("tags", "n_tubes"), [((-1, -2), 1), ((-3, -3), 0)])
def test_tagged_corners_of_eman2_are_read_from_its_txt_file(tmp_path, tags, n_tubes):
    (tmp_path / "a_boxes.txt").write_text(
        "10\t10\t40\t40\t{}\n200\t100\t40\t40\t{}\n".format(*tags)
    )
    picks = read(tmp_path / "a_boxes.txt")
    assert picks.xy.tolist() == [[30, 30], [220, 120]]
    assert picks.column("rlnHelicalTubeID").max() == n_tubes


def test_tube_of_an_impossible_length_is_refused(tmp_path):
    path = save_labels(tmp_path / "a_startend.star", [(1, 1), (1e11, 5)])
    result = run("convert", path, "--spacing", "10px", "--out", tmp_path / "out")
    assert result.exit_code == 1 and "over 1,000,000 segments" in result.stderr
