"""A model whose header holds impossible values is refused at once, by name."""

import io
import json
import zipfile

import numpy as np
import pytest

import gpupick


@pytest.fixture
def arrays(small_model):
    return dict(np.load(io.BytesIO(small_model.to_bytes())))


def assert_refused(path):
    with pytest.raises(gpupick.InputError, match=f"{path.name}: is damaged"):
        gpupick.Model.load(path)


@pytest.mark.parametrize("count", [10**12, 10**30])
def test_array_that_declares_more_items_than_it_holds(arrays, tmp_path, count):
    del arrays["average"]
    np.savez(path := tmp_path / "model.npz", **arrays)
    with zipfile.ZipFile(path, "a") as archive, archive.open("average.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (count,)}
        np.lib.format.write_array_header_1_0(member, header)
    assert_refused(path)


@pytest.mark.parametrize("window_px", [np.inf, np.nan, 35.5, 10**12, -35])
def test_impossible_window(arrays, tmp_path, window_px):
    np.savez(path := tmp_path / "model.npz", **arrays | {"window_px": window_px})
    assert_refused(path)


@pytest.mark.parametrize(
    "changes",
    [
        {"training": {}},
        {"training": None},
        {"training_shapes": [[np.inf, 517]]},
        {"threshold": np.nan},
        {"calibration": {"slope": -2, "intercept": 0, "spacing_diameters": 0.7}},
        {"usual_skew": {"median": 0.1, "spread": 0}},
        {"mixture": {"false_peaks": [1] * 36, "particles": [-1] * 36}},
        {"mixture": {"false_peaks": [1], "particles": [1]}},
    ],
    ids=str,
)
def test_impossible_setting(arrays, tmp_path, changes):
    header = json.loads(str(arrays["header"]))
    header["settings"] |= changes
    np.savez(path := tmp_path / "model.npz", **arrays | {"header": json.dumps(header)})
    assert_refused(path)
