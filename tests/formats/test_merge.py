from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpupick.formats import Picks, read_labels
from gpupick.formats.coordinates.merging import merged
from tests import support
from tests.support import run


@pytest.mark.parametrize("seed", range(5))
def test_each_object_gets_one_place_and_its_votes(seed):
    rng = np.random.default_rng(seed)
    objects, is_seen = 50.0 * np.argwhere(np.ones((7, 9))), rng.random((3, 63)) < 0.6
    each = [Picks.at(rng.permutation(objects[own]) + rng.uniform(-3, 3, 2)) for own in is_seen]
    for need in (1, 2, 3):
        found, expected = merged(each, 10, need), is_seen.sum(axis=0) >= need
        order = np.lexsort(np.rint(found.xy / 50).T[::-1])
        assert_allclose(found.xy[order], objects[expected], atol=3)
        assert_allclose(found.score[order], is_seen.mean(axis=0)[expected])


def test_one_picker_cannot_agree_with_itself():
    assert not len(merged([Picks.at([[0, 0], [1, 1]]), Picks.at([[90, 9]])], 10, 2))


def counts(folder):
    return {m.name: len(picks) for m, picks in read_labels(folder, None).picks.items()}


def test_formats_and_names_differ_and_a_micrograph_may_be_missing(project):
    support.save_labels(Path("ours/m0_autopick.star"), [(100, 50), (200, 80)])
    Path("theirs.txt").write_text("image_name\tx_coord\ty_coord\nm0_DW\t104\t52\nm1\t9\t9\n")
    call = "merge", "ours", "theirs.txt", "--distance"
    assert "lacks 1 micrographs" in run(*call, "10px", "--out", "both").stdout
    assert counts("both") == {"m0": 2, "m1": 1}
    run(*call, "50A", "--micrographs", "mics", "--need", 2, "--out", "agreed")
    assert [p.xy.tolist() for p in read_labels("agreed", None).picks.values()] == [[[102, 51]], []]
    assert "give --distance" in run(*call[:-1], "--out", "x").stderr
    assert "at least 3" in run(*call, "9px", "--need", 3, "--out", "x").stderr


def test_output_folder_gives_the_distance(project, small_model):
    small_model.save("model.npz")
    run("pick", "mics", "--model", "model.npz", "--backend", "cpu", "--out", "ours")
    assert run("merge", "labels", "ours", "--need", 2, "--out", "agreed").exit_code == 0
    assert [40 <= count <= 45 for count in counts("agreed").values()] == [True] * 3
    run("curate", "ours", "--reject", "m1")
    assert "1 micrographs that curate" in run("merge", "labels", "ours", "--out", "agreed").stdout
    assert [bool(count) for count in counts("agreed").values()] == [True, False, True]
