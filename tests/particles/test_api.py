"""What a script may hand to a Picker, and what it gets back."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import gpupick
from tests.facility.helpers import write_list
from tests.support import assert_same_picks, micrograph, pick

IMAGE = micrograph(7).image


def test_model_may_be_a_path(small_model, tmp_path):
    small_model.save(tmp_path / "model.npz")
    assert_same_picks(pick(str(tmp_path / "model.npz"), IMAGE), pick(small_model, IMAGE))
    assert not len(pick(small_model, IMAGE, exclude=tmp_path / "model.npz"))
    with pytest.raises(gpupick.UsageError, match="found a ndarray"):
        gpupick.Picker(IMAGE)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float64])
def test_mask_may_be_an_array_of_any_scale(small_model, dtype):
    every = pick(small_model, IMAGE)
    masked = pick(small_model, IMAGE, mask=(np.indices((42, 52))[0] < 21).astype(dtype))
    assert masked.xy[:, 1].min() > 205 and len(masked) >= (every.xy[:, 1] > 215).sum() > 5
    with pytest.raises(gpupick.InputError, match="not the shape"):
        pick(small_model, IMAGE, mask=np.ones((9, 99), dtype))


def test_training_asks_for_the_path_of_a_mask():
    with pytest.raises(gpupick.UsageError, match="give the path"):
        gpupick.train([IMAGE], mask=np.zeros((4, 5)))


def test_picker_can_be_sent_to_another_process(small_model):
    picker = gpupick.Picker(small_model, "cpu", threshold=0.9, border_px=60)
    assert_same_picks(pickle.loads(pickle.dumps(picker)).pick(IMAGE, 5), picker.pick(IMAGE, 5))


def test_border_and_least_distance(small_model):
    assert (
        pick(small_model, IMAGE, border_angstrom=400).xy.min()
        > 79
        > pick(small_model, IMAGE).xy.min()
    )
    assert pdist(pick(small_model, IMAGE, min_distance_px=90).xy).min() >= 90
    with pytest.raises(gpupick.UsageError, match="border_px"):
        gpupick.Picker(small_model, border_px=-1)


@pytest.mark.parametrize("source", ["mics", Path("mics"), "mics/*.mrc", "list.star", ["list.star"]])
def test_many_may_be_a_folder_a_glob_or_a_list(small_model, project, source):
    names = [f"mics/m{i}.mrc" for i in range(3)]
    write_list("list.star", names)
    picker = gpupick.Picker(small_model, "cpu")
    picked = dict(picker.pick_many(source))
    assert list(picked) == list(map(Path, names))
    assert_same_picks(picked[Path(names[1])], picker.pick(names[1]))


def test_picks_carry_their_micrographs_remark(small_model):
    empty = pick(small_model, micrograph(3, count=0).image)
    assert empty.remark.startswith("judged empty") and empty[:1].remark == empty.remark
    assert pick(small_model, IMAGE).remark == ""
