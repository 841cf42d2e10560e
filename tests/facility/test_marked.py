"""How marks overrule the model's peaks."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import gpupick
from gpupick.facility.mark_files import MarkFiles, marks_at
from gpupick.facility.marked import Marked
from gpupick.formats import Picks, find_micrographs, read_labels
from gpupick.formats.filaments import TRACK_LENGTH, each_filament, lines_of
from gpupick.formats.store.entries import Scan
from gpupick.particles.selection import Selection
from tests.facility.helpers import WATCH
from tests.support import assert_same_picks, micrograph, run, save_micrograph

SCAN = Scan((401, 603), 20.0, 2.0, "", 0.0)
NO_PEAKS = Picks.at([])


def test_marked_particle_replaces_the_peak_under_it_once_and_keeps_its_angle():
    xy = np.array([(50.0, 60), (200, 90), (300, 31)])
    peaks = Picks(xy, np.array([0.9, 0.5, 0.2]), np.array([10.0, 20, 30]))
    marked = Marked(marks_at([(303, 30), (305, 31), (400, 300)]), marks_at([(55, 64)]))
    held = marked.apply(peaks, SCAN)
    assert held.xy.tolist() == [[303, 30], [400, 300], [200, 90]]
    assert held.score.tolist() == [1, 1, 0.5]
    np.testing.assert_array_equal(held.angle_deg, [30, np.nan, 20])
    assert_same_picks(marked.apply(held, SCAN), held)
    assert len(marked.apply(NO_PEAKS, SCAN)) == 2
    assert not len(Marked(mistakes=marked.mistakes).apply(NO_PEAKS, SCAN))


def test_drawn_filament_replaces_the_traced_one_and_a_mistake_cuts_out_its_length():
    traced = Marked((((20, 50), (580, 50)), ((20, 200), (580, 200)))).apply(NO_PEAKS, SCAN)
    marked = Marked((((30, 58), (570, 58)),), (((200, 203), (300, 203)),))
    axes = marked.apply(replace(traced, score=traced.score / 2), SCAN)
    ends = [line[[0, -1]].tolist() for line in lines_of(axes)]
    assert ends == [[[30, 58], [570, 58]], [[20, 200], [180, 200]], [[320, 200], [580, 200]]]
    drawn = each_filament(Selection(0.9).apply(axes, SCAN.shape_yx, SCAN.diameter_px))
    np.testing.assert_allclose(np.diff(drawn[0].column(TRACK_LENGTH)), 20)
    assert len(drawn) == 1 and len(drawn[0]) == 54


def test_lines_leave_whole_the_filaments_that_they_cross_or_follow_in_part():
    lines = ((300, 10), (300, 390)), ((20, 200), (580, 200)), ((100, 10), (160, 390))
    traced = Marked(lines).apply(NO_PEAKS, SCAN)
    traced = replace(traced, score=traced.score * 0.8)
    for drawn in (((250, 203), (420, 202)), ((420, 202), (250, 203)), ((22, 202), (350, 202))):
        axes = Marked((drawn,)).apply(traced, SCAN)
        ends = [sorted(line[[0, -1]].tolist()) for line in lines_of(axes)]
        np.testing.assert_allclose(ends, lines, atol=4)
        steps = np.diff(each_filament(axes)[1].column(TRACK_LENGTH))
        assert steps.min() > 0 and steps.max() < 20.01
        assert len(each_filament(Selection(0.5).apply(axes, SCAN.shape_yx, 20))) == 3
    left = Marked(mistakes=(lines[1],)).apply(traced, SCAN)
    assert [line[[0, -1]].tolist() for line in lines_of(left)] == np.array(lines[::2]).tolist()


def test_kept_class_overrules_nothing_and_other_species_are_mistakes():
    a, b, c, d = (marks_at([(i, i)]) for i in range(4))
    marked = Marked.of({"species/ring": a, "kept": b, "rejected": c, "particles": d})
    assert marked == Marked(d, c + a) and not Marked.of({"kept": b})


def test_folder_without_marks_or_with_the_other_kind_is_refused(project, small_model):
    small_model.save("given.npz")
    call = "pick", "mics", "--model", "given.npz", "--out", "picks", "--marks"
    assert "labels: holds no marks" in run(*call, "labels").stderr
    files = MarkFiles(Path("work/marked_mistakes"), find_micrographs("mics").micrographs)
    files.write(0, (((20, 50), (400, 50)),))
    assert "mix particles and filaments" in run(*call, "work").stderr


def mark_a_mistake(micrograph_path, folder="work"):
    """Cross out the best pick of a micrograph, and return its place."""
    xy = gpupick.Picker("given.npz", "cpu").pick(micrograph_path).xy[0]
    listed = find_micrographs(micrograph_path).micrographs
    MarkFiles(Path(folder, "marked_mistakes"), listed).write(0, marks_at(xy))
    return xy


def is_picked(xy, path, folder):
    (picks,) = read_labels(folder, find_micrographs(path).micrographs).picks.values()
    return np.hypot(*(picks.xy - xy).T).min() < 2


def test_marks_hold_for_a_rerun_and_for_watch(project, small_model):
    small_model.save("given.npz")
    xy = mark_a_mistake("mics/m0.mrc")
    run("pick", "mics", "--model", "given.npz", "--marks", "work", "--out", "work")
    for call in (("pick", "mics", "--border", "1px"), (*WATCH, "--idle-exit", 0.2, "--stride", 2)):
        assert run(*call, "--out", "work").exit_code == 0
        assert not is_picked(xy, "mics/m0.mrc", "work")
    run("pick", "mics", "--out", "work", "--reset", "marks,stride")
    assert is_picked(xy, "mics/m0.mrc", "work")


def test_marks_belong_to_the_micrograph_that_they_were_made_on(project, small_model):
    small_model.save("given.npz")
    for grid, scale in (("g1", 1), ("g2", 2)):  # another file, with the same picks
        save_micrograph(Path(grid, "x.mrc"), scale * micrograph(0).image)
    xy, call = mark_a_mistake("g1/x.mrc"), ("--model", "given.npz", "--marks", "work", "--out")
    refused = run("pick", "g2", *call, "one")
    assert refused.exit_code == 1 and "g2/x.mrc holds another image" in refused.stderr
    Path("g1").rename("moved")
    assert run("pick", "g2", "moved", *call, "both").exit_code == 0
    assert [is_picked(xy, f"{grid}/x.mrc", "both") for grid in ("moved", "g2")] == [False, True]
    mark_a_mistake("g2/x.mrc")
    assert len(list(Path("work/marked_mistakes").iterdir())) == 2
