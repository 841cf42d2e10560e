"""Marks reach the disk whole and at once, and can be undone."""

from pathlib import Path

import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupick.errors import GpupickError, UsageError
from gpupick.facility.mark_files import marks_at
from gpupick.formats import find_micrographs
from gpupick.gui.marking import KINDS, Marking
from tests.gui.working import A, B, C, finished, labels_in, picks
from tests.support import (
    micrograph,
    save_labels,
    save_micrograph,
)


def test_marks_are_on_disk_at_once_as_labels_and_negatives(open_bench):
    tifffile.imwrite("mics/m3.tif", micrograph(3).image)  # RELION counts its rows from the end
    bench = open_bench(options={"pixel_size": 5})
    bench.mark(0, {"particles": (A, B)}, {})
    bench.mark(3, {"particles": (A,), "mistakes": (C,)}, {})
    bench.mark(0, {"mistakes": (B,)}, {})
    assert labels_in("work/marked_particles") == {"m0": [[40, 50]], "m3": [[40, 50]]}
    assert labels_in("work/marked_mistakes", negatives=True) == {
        "m0": [[300, 61]],
        "m3": [[7, 400]],
    }
    assert open_bench().marks(3)["mistakes"] == (C,)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 1), st.sampled_from(KINDS), st.sampled_from((A, B, C)), st.booleans()
        )
    )
)
def test_history_goes_back_and_forth_through_what_the_disk_held(tmp_path_factory, edits):
    out, micrographs = (
        tmp_path_factory.mktemp("marks"),
        find_micrographs(["a.mrc", "b.mrc"]).micrographs,
    )
    marking = Marking(out, micrographs)

    def on_disk():
        return [Marking(out, micrographs).all_of(kind) for kind in KINDS]

    seen = [on_disk()]
    for number, kind, mark, adds in edits:
        if marking.edit(number, *[{kind: (mark,)}, {}][:: 1 if adds else -1]):
            seen.append(on_disk())
        assert (mark in marking.of(kind, number)) == adds
        assert [marking.all_of(kind) for kind in KINDS] == seen[-1]
    for step, states in ((marking.undo, seen[-2::-1]), (marking.redo, seen[1:])):
        for state in states:
            assert step() and on_disk() == state
        assert not step()


def test_change_that_cannot_be_written_is_refused_whole(open_bench):
    bench = open_bench()
    bench.mark(0, {"particles": (A,)}, {})
    Path("work/marked_mistakes").write_text("in the way")
    with pytest.raises(GpupickError, match="cannot be written"):
        bench.mark(0, {"mistakes": (A,)}, {})
    assert bench.marks(0)["particles"] == (A,)
    assert labels_in("work/marked_particles") == {"m0": [[40, 50]]}


def test_marks_follow_their_micrograph_when_the_list_changes(open_bench):
    open_bench().mark(1, {"particles": (A,)}, {})
    open_bench(["mics/m2.mrc"]).mark(0, {"particles": (B,)}, {})
    save_micrograph("more/n.mrc", micrograph(0).image)
    bench = open_bench(["more", "mics"])
    assert bench.listing()["names"][2:] == ["mics/m1", "mics/m2"]
    bench.mark(2, {"particles": (C,)}, {})
    assert labels_in("work/marked_particles") == {"m1": [[40, 50], [7, 400]], "m2": [[300, 61]]}


def test_labels_are_taken_once_however_the_list_grows_and_are_no_step_to_undo(open_bench):
    bench = open_bench(["mics/m0.mrc"], labels="labels")
    assert not bench.undo()
    removed, crossed, *rest = bench.marks(0)["particles"]
    bench.mark(0, {"mistakes": (crossed,)}, {"particles": (removed,)})
    bench = open_bench(labels="labels")
    assert bench.marks(0)["particles"] == tuple(rest) and bench.marks(1)["particles"]
    save_labels(Path("labels/m0.star"), [crossed[0], A[0]])
    marks = open_bench(labels="labels").marks(0)
    assert (marks["particles"], marks["mistakes"]) == ((*rest, A), (crossed,))


def test_mark_that_cannot_be_removed_is_refused_whole(open_bench):
    bench = open_bench()
    bench.mark(0, {"mistakes": (A,)}, {})
    Path("work/marked_mistakes/m0.star").unlink()
    Path("work/marked_mistakes/m0.star").mkdir()
    with pytest.raises(GpupickError, match="cannot be written"):
        bench.mark(0, {"particles": (A,)}, {})
    assert not bench.marks(0)["particles"] and not Path("work/marked_particles/m0.star").exists()


def test_classes_become_marks_in_one_step_and_leave_the_users_own(open_bench):
    bench = open_bench()
    own = marks_at(picks(bench, 0)[:1])
    bench.mark(0, {"mistakes": own}, {})
    bench.classify()
    assert finished(bench, "classes")["classes"]["isCurrent"]
    shown = bench.classes()
    counts = [one["count"] for one in shown["classes"]]
    with pytest.raises(UsageError, match="classified again"):
        bench.choose_classes("an earlier one", {1}, set())
    bench.choose_classes(shown["id"], set(range(1, len(counts))), {len(counts)})
    marks = bench.state()["marks"]
    assert sum(marks["particles"].values()) == pytest.approx(sum(counts[:-1]), abs=1)
    assert sum(marks["mistakes"].values()) == pytest.approx(counts[-1], abs=1)
    assert own[0] in bench.marks(0)["mistakes"]
    bench.undo()
    assert bench.state()["marks"]["mistakes"] == {0: 1} and not bench.state()["marks"]["particles"]
