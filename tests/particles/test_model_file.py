import json
import re

import numpy as np
import pytest

import gpupick
from tests.support import assert_same_picks, micrograph, pick


@pytest.fixture
def saved(small_model, tmp_path):
    small_model.save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, header=(), **changes):
    arrays = dict(np.load(path))
    arrays["header"] = json.dumps(json.loads(str(arrays["header"])) | dict(header))
    np.savez(
        path, **{name: changes.get(name, lambda a: a)(array) for name, array in arrays.items()}
    )


def test_saved_model_comes_back_whole(saved, small_model):
    model = gpupick.Model.load(saved)
    assert model.to_bytes() == saved.read_bytes()
    assert_same_picks(pick(model, micrograph(7).image), pick(small_model, micrograph(7).image))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-99]),
        lambda path: path.write_bytes(
            path.read_bytes()[:900] + bytes(64) + path.read_bytes()[964:]
        ),
        lambda path: np.savez(path, other=np.arange(3)),
        lambda path: np.savez(path, header=np.array([{"a": 1}], object)),
        lambda path: rewrite(path, boxes=lambda boxes: boxes + 20),
        lambda path: rewrite(path, tree_feature=lambda feature: feature - 1),
        lambda path: rewrite(path, tree_leaves=lambda leaves: leaves[:, :3]),
        lambda path: rewrite(path, tree_leaves=lambda leaves: leaves * 1.5),
        lambda path: rewrite(path, stage_end=lambda end: end + 1),
        lambda path: rewrite(path, {"settings": {}}),
    ],
)
def test_damaged_model_is_refused_by_name(saved, damage):
    damage(saved)
    with pytest.raises(gpupick.InputError, match=f"{re.escape(str(saved))}: is damaged"):
        gpupick.Model.load(saved)


@pytest.mark.parametrize(
    ("header", "message"),
    [({"format_version": 99}, "upgrade gpupick"), ({"kind": "membranes"}, "model of membranes")],
)
def test_model_of_another_version_or_kind_says_so(saved, header, message):
    rewrite(saved, header)
    with pytest.raises(gpupick.InputError, match=message):
        gpupick.Model.load(saved)


def test_model_replaces_a_model_and_nothing_else(saved, small_model, tmp_path):
    small_model.save(saved)
    (tmp_path / "notes.npz").write_text("precious")
    with pytest.raises(gpupick.InputError, match="gpupick did not write"):
        small_model.save(tmp_path / "notes.npz")
    assert (tmp_path / "notes.npz").read_text() == "precious"
