import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpupick.errors import InputError, UsageError
from gpupick.formats import find_micrographs, read_labels, write_star

STAR = "data_\nloop_\n_rlnCoordinateX #1\n_rlnCoordinateY #2\n"
CBOX = "data_cryolo\nloop_\n_CoordinateX\n_CoordinateY\n_Width\n_Height\n_Confidence\n_Angle\n"
TOPAZ = "image_name\tx_coord\ty_coord\n"
CENTRES = [[80.5, 20], [30, 41]]
SAME_LABELS = {
    "a.star": STAR + "80.5 20\n30 41\n",
    "a.STAR": "Title\n" + STAR.upper() + "\n80,5\t20\n# note\n3e1 41",
    "a.box": "75.5\t15\t11\t11\n25 36 11 11\n",
    "a_titled.box": "Grid 7\n\n75,5;15;11;11;;\n;;;\n25;36;11;11\n",
    "a_headed.box": "x,y,w,h\n75.5,15,11,11\n25,36,11,11\n",
    "a.cbox": CBOX + "75.5 15 10 10 0.9 <NA>\n1 1 10 10 0.1 <NA>\n25 36 10 10 0.3 <NA>\n",
    "a_old.cbox": "75.5 15 10 10 0.9 12 13\n25 36 10 10 0.8 12 13\n",
    "topaz.txt": TOPAZ + "a\t80.5\t20\n" + TOPAZ + "a\t30\t41",
    "a.txt": "80.5, 20\n30, 41\n",
    "a_numpy.txt": "# y x score\n20 80.5 1\n41 30 1\n",
    "a_commented.txt": "# x and y in pixels\n80.5 20\n30 41\n",
    "a.csv": 'Session 12 2024\nList of x and y\n"Y (px)";"X (px)"\n20;80,5\n;\n41;30\n',
    "total.csv": "image,x,y\na,80.5,20\na,30,41\nTotal,110.5,61\nMean:,55.25,30.5\n",
    "a_numbered.csv": "id,x,y\n-,px,px\n1,80.5,20\n2,30,41\nTOTAL,110.5,61\n",
    "a_summed.csv": "x,y\n80.5,20\n30,41\nSum,61\n",
    "a_remarks.csv": 'x,y,remark\n80.5,20,"two\nlines"\n30,41,average\n',
    "a_spaced.csv": '"X (px)" | "Y (px)"\n"80.5" | "20" \n"30" | "41"',
    "a_dated.txt": "Session 12, Monday\n80.5\t20\n30\t41\n",
    "a_pasted.csv": "```csv\nx,y\n80.500,20.000\n30.000,41.000\n```\n",
    "all.csv": ',Micrograph,x,y,\n0,C:\\data\\a.eer,"80,5",20,\n1,C:\\data\\a.eer,30,41,\n',
}


def only(labels):
    (picks,) = labels.picks.values()
    return picks


@pytest.mark.parametrize("name", SAME_LABELS)
@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_every_format_gives_the_same_centres_however_saved(put, micrographs, name, mark, line_end):
    put(f"labels/{name}", mark + SAME_LABELS[name].replace("\n", line_end))
    labels = read_labels("labels", micrographs("a.mrc", "b.mrc"))
    assert {m.name: picks.xy.tolist() for m, picks in labels.picks.items()} == {"a": CENTRES}


@pytest.mark.parametrize(
    ("name", "text", "flipped_for"),
    [
        ("a.star", STAR + "80 20", ["a.tif"]),
        ("a.box", "75 15 10 10", ["a.tif", "a.jpg", "a.png"]),
        ("a.cbox", CBOX + "75 15 10 10 1 <NA>", ["a.tif", "a.jpg", "a.png"]),
        ("a.txt", "image_name x_coord y_coord\na 80 20", []),
        ("a.csv", "x,y\n80,20", []),
        ("a.csv", "X-Coordinate,Y-Coordinate,Diameter\n80,20,9", ["a.mrc"]),
    ],
)
@pytest.mark.parametrize("image", ["a.mrc", "a.tif", "a.jpg", "a.png"])
@pytest.mark.parametrize("flip_y", [False, True])
def test_rows_count_as_each_format_does(put, micrographs, name, text, flipped_for, image, flip_y):
    picks = only(read_labels(put(name, text), micrographs(image), flip_y=flip_y))
    assert picks.xy.tolist() == [[80, 46 if (image in flipped_for) != flip_y else 20]]


@pytest.mark.parametrize(
    ("rows", "x"),
    [
        ("1,280.5;7", 1280.5),
        ("1.280,5;7", 1280.5),
        ("1\xa0280,5;7", 1280.5),
        ("1'280;7", 1280),
        ("1,280;7.5", 1280),
        ("1.280;7,5", 1280),
        ("14.010;7\n3;0,9", 14010),
        ("1.280;7.5", 1.28),
        ("1,280;700,125", 1.28),
        ("80.125;20.500", 80.125),
    ],
)
def test_thousands_are_told_from_decimals_by_the_other_numbers(put, rows, x):
    assert only(read_labels(put("a.csv", f"x;y\n{rows}\n"), None)).xy[0, 0] == x


def test_a_total_is_left_out_of_a_long_table_but_a_micrograph_called_sum_is_not(put):
    rows = "a\t1\t2\n" * 1997 + "sum\t1\t2\n" * 2
    labels = read_labels(put("all.txt", TOPAZ + rows + "Total\t1999\t3998\n"), None)
    assert {m.name: len(picks) for m, picks in labels.picks.items()} == {"a": 1997, "sum": 2}


@pytest.mark.parametrize(("column", "scores"), [((-3, -3), [1, 1]), ((-1, -2.5), [-1, -2.5])])
def test_emans_particle_tag_is_no_score(put, column, scores):
    path = put("a.box", "".join(f"1 2 10 10 {value}\n" for value in column))
    assert only(read_labels(path, None)).score.tolist() == scores


def test_a_compressed_cs_file_comes_with_advice(put):
    put("a.cs").write_bytes(b"\x95CSDAT" + bytes(64))
    with pytest.raises(InputError, match=r"compressed.*Dataset\.load\('a\.cs'\)\.save"):
        read_labels("a.cs", None)


def test_filaments_in_a_cs_file_are_no_particles(put):
    fields = ["uid", "filament/filament_uid", "location/micrograph_path"]
    fields += [
        f"location/{name}" for name in ("center_x_frac", "center_y_frac", "micrograph_shape")
    ]
    with put("a.cs").open("wb") as file:
        np.save(file, np.ones(2, [(field, "u8") for field in fields]))
    with pytest.raises(InputError, match="filaments"):
        read_labels("a.cs", None)


def test_binned_labels_are_scaled_before_they_are_flipped(put, micrographs):
    labels = read_labels(put("a.box", "18 3 4 4"), micrographs("a.mrc"), binning=4, flip_y=True)
    assert only(labels).xy.tolist() == [[80, 46]]
    with pytest.raises(UsageError, match="binning"):
        read_labels("a.box", None, binning=0)


@pytest.mark.parametrize(("image", "angle_deg"), [("a.mrc", 330), ("a.tif", 30)])
def test_scores_and_angles_are_kept_unless_not_set(put, micrographs, image, angle_deg):
    text = STAR + "_rlnAutopickFigureOfMerit\n_rlnAnglePsi\n1 2 0.25 30\n3 4 -999 -999.0\n"
    picks = only(read_labels(put("a.star", text), micrographs(image)))
    assert_allclose([picks.score, picks.angle_deg], [[0.25, 1], [angle_deg, np.nan]])


def particles(optics=None, **columns):
    table = {"rlnMicrographName": "M/job002/a.mrc", "rlnCoordinateX": 80, "rlnCoordinateY": 20}
    blocks = {"optics": optics, "particles": table | columns}
    write_star(
        "particles.star",
        {block: {k: [str(v)] for k, v in row.items()} for block, row in blocks.items() if row},
    )
    return "particles.star"


def test_refined_shifts_use_the_micrographs_own_pixel_size(micrographs):
    optics = {"rlnOpticsGroup": 1, "rlnMicrographOriginalPixelSize": 0.5, "rlnImagePixelSize": 3}
    path = particles(optics, rlnOpticsGroup=1, rlnOriginXAngst=6, rlnOriginYAngst=-12)
    with_header = micrographs("a.mrc", pixel_size_angstrom=2)
    assert only(read_labels(path, with_header)).xy.tolist() == [[77, 26]]
    assert only(read_labels(path, with_header, pixel_size_angstrom=6)).xy.tolist() == [[79, 22]]
    tiff = micrographs("a.tif")
    assert only(read_labels(path, tiff, pixel_size_angstrom=2)).xy.tolist() == [[77, 40]]
    with pytest.raises(InputError, match="`pixel_size_angstrom`"):
        read_labels(path, tiff)


def test_shifts_before_relion_3_1_are_in_particle_pixels(micrographs):
    found = micrographs("a.mrc", pixel_size_angstrom=2)
    path = particles(rlnOriginX=2, rlnOriginY=-4, rlnDetectorPixelSize=15, rlnMagnification=50_000)
    assert only(read_labels(path, found)).xy.tolist() == [[77, 26]]
    with pytest.raises(InputError, match="rlnMagnification"):
        read_labels(particles(rlnOriginX=2, rlnOriginY=-4), found)


def test_rows_of_a_long_table_reach_their_micrographs_in_order_with_no_image_opened(put):
    rows = "".join(f"{n} 1 m{n % 3}.mrc\n" for n in range(12_001))
    found = find_micrographs(["m2.mrc", "m0.mrc"]).micrographs
    labels = read_labels(put("all.star", STAR + "_rlnMicrographName\n" + rows), found)
    assert [picks.xy[:, 0].tolist() for picks in labels.picks.values()] == [
        list(range(2, 12_001, 3)),
        list(range(0, 12_001, 3)),
    ]
    assert [name.split()[0] for name in labels.unmatched] == ["m1.mrc"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.star", STAR), ("a.star", "data_\n"), ("a.box", ""), ("a.cbox", CBOX), ("a.csv", "x,y\n")],
)
def test_an_empty_label_file_differs_from_none(put, micrographs, name, text):
    put(f"labels/{name}", text)
    labels = read_labels("labels", micrographs("a.mrc", "b.mrc"))
    assert {m.name: picks.xy.shape for m, picks in labels.picks.items()} == {"a": (0, 2)}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.star", STAR + "1 2\n\n3 nan\n", "line 7: rlnCoordinateY is 'nan'"),
        ("a.star", STAR + "1 2\n3\n", "line 6: has 1 values"),
        ("a.star", "data_\nloop_\n_rlnCoordinateX\n1\n", "0 columns for rlnCoordinateY"),
        ("a.star", STAR + "_rlnCoordinateZ\n1 2 3\n", "3-D"),
        ("a.txt", "x_coord\ty_coord\tz_coord\n1\t2\t3\n", "3-D"),
        ("a.box", "oops 2 10 10\n1 2 10 10\n", "line 1: x is 'oops'"),
        ("a.box", "1 2\n", "a box needs"),
        ("a.csv", "x,y\n1,inf\n", "line 2: y is 'inf'"),
        ("a.csv", "x,y\n1,\n", "line 2: y is ''"),
        ("a.csv", "x,y\n1,5,2,5\n", "line 2: has 4 values"),
        ("a.csv", "x;y\n1,234;5\n", "line 2: .*decimals or thousands"),
        ("a.csv", "x;y\n30;5\n1.280;5\n", "line 3: .*decimals or thousands"),
        ("a.csv", "x;y\n30;5\n2.000;5\n", "line 3: x is '2.000', whose mark"),
        ("a.csv", "x;y\n30;5\n45.123;5\n", "line 3: x is '45.123', whose mark"),
        ("a.csv", "x;y\n100,5;200.25\n1.010;340\n", "line 3: x is '1.010', whose mark"),
        ("a.csv", 'x,y,note\n1,2,"open\n3,4,\n', "line 3: .*quotes"),
        ("a.csv", "row,column\n1,2\n", "add a header"),
        ("a.csv", "x (nm)\ty (nm)\n1\t2\n", "in pixels"),
        ("a.csv", "name,x,y\na,1,2\n,1,2\n", "line 3: names no micrograph"),
        ("a.csv", "x,y,X\n1,2,3\n", "2 columns for x"),
        ("a.csv", "1,2,3\n", "add a header"),
        ("a.csv", "x\0,\0y\0", "UTF-8"),
    ],
)
def test_a_faulty_file_is_refused_even_among_sound_ones(put, micrographs, name, text, message):
    put(f"labels/{name}", text)
    put("labels/b.star", STAR + "1 2\n")
    with pytest.raises(InputError, match=f"labels/{name}.*{message}"):
        read_labels("labels", micrographs("a.mrc", "b.mrc"))


def test_too_many_labels_are_refused(put, monkeypatch):
    monkeypatch.setattr("gpupick.formats.coordinates.label_set.MAX_LABELS", 1)
    with pytest.raises(InputError, match="limit of 1 labels"):
        read_labels(put("a.star", SAME_LABELS["a.star"]), None)


@pytest.mark.parametrize("given", ["", "autopick.star", "coords_suffix_autopick.star"])
def test_a_job_is_read_from_its_folder_list_or_pointer_even_once_moved(put, micrographs, given):
    found = micrographs("MotionCorr/job002/Movies/a.mrc", "MotionCorr/job002/Movies/b.mrc")
    put("moved/Movies/a_autopick.star", SAME_LABELS["a.star"])
    put("moved/coords_suffix_autopick.star", "CtfFind/job003/micrographs_ctf.star\n")
    put("moved/note.txt", "relion_autopick --x 1 --y 2\nand more\n")
    put("moved/counts.csv", "name,count,seconds\na,2,0.1\n")
    files = ["AutoPick/job006/Movies/a_autopick.star"]
    table = {"rlnMicrographName": [found[0].listed_name], "rlnMicrographCoordinates": files}
    write_star("moved/autopick.star", {"coordinate_files": table})
    labels = read_labels(f"moved/{given}", found)
    assert (only(labels).xy.tolist(), labels.unmatched) == (CENTRES, [])


def test_without_micrographs_they_are_named_after_the_labels(put):
    put("labels/grid/a_autopick.star", SAME_LABELS["a.star"])
    put("labels/table.txt", "image_name x y\nb 1 2\n")
    assert [m.listed_name for m in read_labels("labels", None).picks] == ["grid/a.mrc", "b.mrc"]


def test_labels_of_several_paths_all_count_and_none_twice(put, micrographs):
    put("first/b.csv", "x,y,score\n1,2,0.5\n3,4,0.6\n")
    put("first/stray.csv", "x,y\n1,2\n")
    put("second/a.star", STAR + "7 8\n")
    put("second/b.star", STAR + "3.2 4\n5 6\n")
    labels = read_labels(["first", "second", "second/a.star"], micrographs("a.mrc", "b.mrc"))
    assert [(m.name, p.xy.tolist(), p.score.tolist()) for m, p in labels.picks.items()] == [
        ("a", [[7, 8]], [1]),
        ("b", [[1, 2], [3, 4], [5, 6]], [0.5, 0.6, 1]),
    ]
    assert labels.unmatched == ["first/stray.csv"]


@pytest.mark.parametrize(
    "text", ['"12" "34"\n"56" "78"\n', "12 34 0.9\n56 78 0.2\n", '"12","34",a\n"56","78",b\n']
)
def test_coord_file_may_be_quoted_or_have_further_columns(tmp_path, text):
    (tmp_path / "a.coord").write_text(text)
    (picks,) = read_labels(tmp_path / "a.coord", None).picks.values()
    assert picks.xy.tolist() == [[12, 34], [56, 78]]
