"""Marks, paint, class choices and settings are one history, and reach the disk at once."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupick.errors import GpupickError, UsageError
from gpupick.facility import mark_files
from gpupick.facility.mark_files import marks_at
from gpupick.formats import find_micrographs
from gpupick.gui.history import History
from gpupick.gui.marking import Marking, Work
from gpupick.gui.painting import Stroke
from gpupick.gui.targets import WorkOn
from gpupick.imaging.mask_files import MaskFiles
from tests.facility import mixtures
from tests.gui.working import (
    LEFT_THIRD,
    A,
    B,
    C,
    act,
    choose,
    classified,
    distance_px,
    finished,
    labels_in,
    mark,
    marks,
    pick_all,
    picks,
)
from tests.particles.test_masks import outside_hole_px, with_film
from tests.support import micrograph, run, save_labels, save_micrograph

KINDS = "particles", "mistakes", "species/ring"


def test_marks_are_on_disk_at_once_as_labels_and_negatives(open_bench):
    tifffile.imwrite("mics/m3.tif", micrograph(3).image)  # RELION counts its rows from the end
    bench = open_bench(options={"pixel_size": 5})
    mark(bench, 0, particles=(A, B))
    mark(bench, 3, particles=(A,), mistakes=(C,))
    mark(bench, 0, mistakes=(B,))
    assert labels_in("work/marked_particles") == {"m0": [[40, 50]], "m3": [[40, 50]]}
    mistakes = labels_in("work/marked_mistakes", negatives=True)
    assert mistakes == {"m0": [[300, 61]], "m3": [[7, 400]]}
    assert marks(open_bench(), 3, "mistakes") == (C,)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(KINDS), st.sampled_from((A, B, C)), st.booleans())),
    st.lists(st.tuples(st.integers(0, 99), st.booleans()), max_size=6),
)
def test_disk_holds_what_the_acts_that_are_not_undone_make(tmp_path_factory, acts, toggles):
    out, listed = tmp_path_factory.mktemp("marks"), find_micrographs(["a.mrc"]).micrographs
    target, history, undone = WorkOn(Marking(out, listed), 0), History(), set()
    for i, (kind, place, adds) in enumerate(acts):
        both = [{kind: (place,)}, {}][:: 1 if adds else -1]
        for _ in range(2):  # as a request that is sent again
            history.do(str(i), {target: lambda work, both=both: work.edited(*both)})
    for i, is_undone in [(i % len(acts), is_undone) for i, is_undone in toggles if acts]:
        history.set_undone(str(i), is_undone)
        undone = undone | {i} if is_undone else undone - {i}
    expected = {}
    for kind, place, adds in (one for i, one in enumerate(acts) if i not in undone):
        if adds:
            expected[place] = kind
        elif expected.get(place) == kind:
            del expected[place]
    on_disk = Marking(out, listed).read(0).marks
    assert {place: kind for kind, own in on_disk.items() for place in own} == expected


def test_undo_takes_back_a_setting_but_not_what_a_later_call_has_set(open_bench):
    bench = open_bench()
    marked = mark(bench, 0, mistakes=(A,))
    bench.set_undone(act(bench, "diameter", 0, value={"angstrom": 170}), True)
    assert bench.state()["diameter"] is None and marks(bench, 0, "mistakes") == (A,)
    threshold = act(bench, "threshold", value=0.3)
    finished(bench)
    run("pick", "mics", "--threshold", 0.8, "--out", "work")
    with pytest.raises(UsageError, match="another program has changed this"):
        bench.set_undone(threshold, True)
    bench.set_undone(marked, True)
    assert bench.state()["threshold"] == 0.8 and not marks(bench, 0, "mistakes")
    with pytest.raises(UsageError, match="never made"):
        bench.set_undone("another", True)


@pytest.mark.parametrize("blocked", ["marked_mistakes", "marked_particles/m0.star"])
def test_change_that_cannot_be_written_is_refused_whole(open_bench, monkeypatch, blocked):
    def unless_blocked(write):
        def checked(path, *data):
            if blocked in str(path):
                raise GpupickError(f"{path}: cannot be written")
            write(path, *data)

        return checked

    bench = open_bench()
    mark(bench, 0, particles=(A,))
    for name in ("write_bytes", "remove"):
        monkeypatch.setattr(mark_files, name, unless_blocked(getattr(mark_files, name)))
    with pytest.raises(GpupickError, match="cannot be written"):
        mark(bench, 0, mistakes=(A,))
    assert bench.viewer.marks(0)["marks"] == {"particles": (A,)}
    assert [str(path) for path in Path("work").glob("marked_*/*")] == [
        "work/marked_particles/m0.star"
    ]


def test_marks_follow_their_micrograph_when_the_list_changes(open_bench):
    mark(open_bench(), 1, particles=(A,))
    mark(open_bench(["mics/m2.mrc"]), 0, particles=(B,))
    save_micrograph("more/n.mrc", micrograph(0).image)
    bench = open_bench(["more", "mics"])
    assert bench.session.listing[2].name == "mics/m1"
    mark(bench, 2, particles=(C,))
    assert labels_in("work/marked_particles") == {"m1": [[40, 50], [7, 400]], "m2": [[300, 61]]}


def test_marks_that_another_program_deletes_or_whose_image_is_replaced_go(open_bench):
    bench = open_bench()
    content = bench.viewer.header(1)["content"]
    for number in (0, 1):
        mark(bench, number, particles=(A,))
    Path("work/marked_particles/m0.star").unlink()
    save_micrograph("mics/m1.mrc", micrograph(5).image)
    bench.follower.catch_up()
    assert not bench.state()["marks"]["counts"]
    with pytest.raises(UsageError, match="replaced by another image"):
        act(bench, "mark", 1, content=content, add={"particles": [B]})


def test_labels_are_taken_once_however_the_list_grows(open_bench):
    bench = open_bench(["mics/m0.mrc"], labels="labels")
    removed, crossed, *rest = marks(bench, 0, "particles")
    mark(bench, 0, mistakes=(crossed,), remove={"particles": (removed,)})
    bench = open_bench(labels="labels")
    assert marks(bench, 0, "particles") == tuple(rest) and marks(bench, 1, "particles")
    save_labels(Path("labels/m0.star"), [crossed[0], A[0]])
    held = open_bench(labels="labels").viewer.marks(0)["marks"]
    assert held == {"particles": (*rest, A), "mistakes": (crossed,)}


def test_class_choice_can_be_changed_also_after_a_new_start_and_is_no_clicks(open_bench):
    bench = open_bench()
    own = marks_at(picks(bench, 0)[:1])
    mark(bench, 0, particles=own)
    before = [picks(bench, number) for number in range(3)]
    *others, last = classified(bench)
    members = bench.classes.members(last, bench.session.listing)
    n_members = sum(len(one.marks) for one in members)
    assert len(bench.classes.gallery(last, bench.session.listing)["members"]) == n_members
    choose(bench, dict.fromkeys([*others, last], "kept"))
    result = finished(bench, "comparing")["comparing"]["result"]
    assert result["before"] == result["after"] == sum(map(len, before))
    assert labels_in("work/marked_particles") == {"m0": [list(own[0][0])]}

    bench = open_bench()
    finished(bench)
    with pytest.raises(UsageError, match="every class rejected"):
        choose(bench, dict.fromkeys([*others, last], "rejected"))
    rejection = choose(bench, {last: "rejected"})
    result = finished(bench, "comparing")["comparing"]["result"]
    assert result["before"] - result["after"] == pytest.approx(n_members, abs=3)
    pick_all(bench)
    for number, places, _ in members:
        assert all(distance_px(labels_in("work")[f"m{number}"], one) > 14 for one in places)
    assert set(classified(bench)).isdisjoint([last]) and last in str(bench.classes.described())
    bench.set_undone(rejection, True)
    assert bench.state()["classes"]["choices"][last] == "kept"
    np.testing.assert_array_equal(picks(bench, 1), before[1])


def test_later_act_wins_between_classes_marks_and_paint(open_bench):
    bench = open_bench()
    choose(bench, dict.fromkeys(classified(bench), "kept"))
    mark(bench, 0, particles=(A, B))
    act(bench, "paint", 0, **LEFT_THIRD)
    mark(bench, 0, particles=(((100, 300),),))
    pick_all(bench)
    for xy in (picks(bench, 0).tolist(), labels_in("work")["m0"]):
        assert [one for one in xy if one[0] < 165] == [[100, 300]] and list(B[0]) in xy
    assert min(x for ((x, _),) in marks(bench, 0, "kept")) > 165


def test_paint_and_the_clearing_brush_cut_lines_and_take_points():
    line, stroke = (
        ((10, 100), (150, 100), (400, 100), (400, 300)),
        Stroke(((200, 0), (200, 420)), 21),
    )
    work = Work({"particles": (line, ((190, 7), (210, 9))), "mistakes": (((200, 5),), A)})
    pieces = ((10, 100), (150, 100), (178, 100)), ((222, 100), (400, 100), (400, 300))
    assert work.painted(stroke, (421, 517)).marks == work.marks | {"particles": pieces}
    assert work.cleared(stroke).marks == {"particles": pieces, "mistakes": (A,)}
    assert work.cleared(None) == Work()


def test_erasing_and_undoing_paint_bring_the_picks_back(open_bench):
    bench = open_bench()
    before = picks(bench, 0)
    painting = act(bench, "paint", 0, **LEFT_THIRD)
    assert len(picks(bench, 0)) < len(before)
    erasing = act(bench, "erase", 0, **LEFT_THIRD | {"radius": 130})
    np.testing.assert_array_equal(picks(bench, 0), before)
    bench.set_undone(erasing, True)
    assert bench.viewer.marks(0)["paint"]
    bench.set_undone(painting, True)
    np.testing.assert_array_equal(picks(bench, 0), before)
    assert "--marks" not in bench.state()["command"]


def test_automatic_mask_that_is_rubbed_out_stays_so_in_the_files(open_bench):
    save_micrograph("mics/m0.mrc", with_film(micrograph(7).image, outside_hole_px()))
    bench = open_bench()
    pick_all(bench)
    assert picks(bench, 0)[:, 0].max() < 480
    n_before = len(labels_in("work")["m0"])
    act(bench, "erase", 0, points=((470, 0), (470, 420)), radius=90)
    words = pick_all(bench)
    np.testing.assert_allclose(labels_in("work")["m0"], picks(bench, 0), atol=0.6)
    assert len(picks(bench, 0)) > n_before + 2
    run(*words, "--out", "again")
    assert labels_in("again") == labels_in("work")


def test_marked_species_is_left_by_the_model_and_picked_by_the_command(open_bench):
    mixtures.write(2)
    bench = open_bench(["mixed"], model=None, options={"diameter_angstrom": 150})
    with pytest.raises(UsageError, match="no species ring"):
        act(bench, "mark", 0, add={"species/ring": [A]})
    for name in ("../up", "Particles"):
        with pytest.raises(UsageError, match="species"):
            act(bench, "species", name=name)
    act(bench, "species", name="ring")
    act(bench, "mark", 0, add={"species/ring": marks_at(mixtures.mixture(0)[1]["ring"][:25])})
    pick_all(bench)
    assert mixtures.shares_found("work")["ring"] < 0.1
    assert run(*shlex.split(bench.state()["speciesCommand"])[1:]).exit_code == 0
    for folder, own, other in (("particles", "ball", "ring"), ("ring", "ring", "ball")):
        found = mixtures.shares_found(f"work_species/{folder}")
        assert found[own] > 0.85 and found[other] < 0.1
    with pytest.raises(GpupickError, match="holds a mixture"):
        open_bench(out="work_species")


def test_marks_return_with_a_micrograph_that_was_away_for_a_moment(project):
    Path("work").mkdir()
    marking = Marking(Path("work"), find_micrographs("mics").micrographs)
    marking.write(0, Work({"particles": (A, B)}))
    for old, new in ("mics", "away"), ("away", "mics"):
        Path(old).rename(new)
        marking.follow_files()
    assert marking.read(0).marks == {"particles": (A, B)}


def test_paint_stays_with_its_micrograph_when_a_namesake_comes_and_goes(project):
    Path("work").mkdir()
    alone = find_micrographs(
        str(save_micrograph("grids/g1/a.mrc", micrograph(0).image))
    ).micrographs
    marking, work = Marking(Path("work"), alone), Work().painted(Stroke(A, 20), (421, 517))
    marking.write(0, work)
    save_micrograph("grids/g2/a.mrc", micrograph(1).image)
    marking.reread(both := find_micrographs("grids").micrographs)
    assert [marking.read(number) for number in (0, 1)] == [work, Work()]
    assert MaskFiles("work/painted_masks").micrographs_among(both) == both
    assert Marking(Path("work"), alone).read(0) == work


def test_paint_removes_the_marks_of_every_species_but_no_negative():
    work = Work({"particles": (A,), "species/ring": (A, B), "mistakes": (A,)})
    painted = work.painted(Stroke(A, 20), (421, 517))
    assert painted.marks == {"species/ring": (B,), "mistakes": (A,)}
