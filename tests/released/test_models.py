"""Models saved by earlier releases still open, and find what they found then.

The particle models are of `support.SPECIMEN`, and the sections models of `tissue(0)`.
`sections.json` holds what the release made of `tissue(1)` with them. Format 2 has that in
`found.json`, with every 20th segment that its filament model gave on `specimens.micrograph(10)`.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupick
from gpupick import sections
from gpupick.engine.model_file import FORMAT_VERSION
from gpupick.imaging.scale import border_distance_px
from tests.filaments import specimens
from tests.sections.tissue import detect, tissue
from tests.support import SPECIMEN, assert_same_picks, f1, micrograph, pick

RELEASED = Path(__file__).parent
FORMAT_1, FORMAT_2 = RELEASED / "format_1", RELEASED / "format_2"
FOUND_THEN = json.loads((FORMAT_1 / "sections.json").read_text())
FOUND_THEN |= json.loads((FORMAT_2 / "found.json").read_text())


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_particle_model_of_every_format_version_opens_whole(version):
    model = gpupick.Model.load(RELEASED / f"format_{version}" / "particles.npz")
    assert model.diameter_angstrom == 150
    assert "90 labels" in model.summary()[0]
    assert f1(pick(model, micrograph(7).image), micrograph(7)) > 0.95


def test_model_of_the_papers_preset_keeps_its_scores_and_threshold():
    model = gpupick.Model.load(FORMAT_1 / "particles_paper.npz")
    picks = pick(model, micrograph(7).image)
    assert model.threshold == pytest.approx(0.946522, abs=1e-6)
    assert f1(picks, micrograph(7)) > 0.98
    assert_allclose(picks.score[0], 0.98198, atol=1e-4)
    assert_allclose(picks.xy[0], (109.04, 375.85), atol=0.05)


def test_model_of_format_1_picks_without_its_learned_border(tmp_path):
    arrays = dict(np.load(FORMAT_1 / "particles.npz"))
    header = json.loads(str(arrays["header"]))
    header["settings"]["border_diameters"] = 2.0
    np.savez(tmp_path / "wide.npz", **arrays | {"header": json.dumps(header)})
    wide, plain = (
        pick(gpupick.Model.load(path), micrograph(7).image)
        for path in (tmp_path / "wide.npz", FORMAT_1 / "particles.npz")
    )
    assert_same_picks(wide, plain)
    assert border_distance_px(wide.xy, SPECIMEN.shape_yx).min() < SPECIMEN.diameter_px


def test_model_of_format_1_does_not_rank_the_edge_last():
    picks = pick(gpupick.Model.load(FORMAT_1 / "particles.npz"), micrograph(7).image)
    at_edge = border_distance_px(picks.xy, SPECIMEN.shape_yx) < SPECIMEN.diameter_px
    assert at_edge.sum() > 2
    assert np.median(picks.score[at_edge]) > np.quantile(picks.score[~at_edge], 0.1)


@pytest.mark.parametrize("name", ["membranes_haar", "membranes_discs"])
def test_membrane_model_finds_what_it_found(name):
    model, then = sections.Model.load(FORMAT_1 / f"{name}.npz"), FOUND_THEN[name]
    found = detect(tissue(1).image, model)
    assert model.summary() == then["summary"]
    assert_allclose(found.mask.sum(axis=1)[::32], then["row_counts"], atol=1)
    assert_allclose(found.probability.mean(), then["mean_level"], atol=0.01)


@pytest.mark.parametrize(
    "name", ["format_1/synapses_haar", "format_1/synapses_discs", "format_2/synapses"]
)
def test_synapse_model_finds_what_it_found(name):
    model, then = sections.Model.load(RELEASED / f"{name}.npz"), FOUND_THEN[Path(name).name]
    found = detect(tissue(1).image, model)
    assert model.summary() == then["summary"]
    assert_allclose(np.c_[found.xy, found.score], then["xy_score"], atol=1e-3)


def test_filament_model_traces_what_it_traced():
    model, then = gpupick.Model.load(FORMAT_2 / "filaments.npz"), FOUND_THEN["filaments"]
    segments = specimens.pick(model, specimens.micrograph(10))
    assert model.summary() == [line.replace("seeds", "pseudo-labels") for line in then["summary"]]
    assert len(segments) == then["n_segments"]
    # The release prepared images in floats, and some pixels round to another grey level.
    assert_allclose(segments.xy[::20], np.array(then["xy_score"])[:, :2], atol=0.2)
    assert_allclose(segments.score[::20], np.array(then["xy_score"])[:, 2], atol=1e-3)


@pytest.mark.parametrize("name", ["particles.npz", "filaments.npz", "grid2/work/model.npz"])
def test_model_of_format_2_loses_nothing_when_saved_again(tmp_path, name):
    gpupick.Model.load(FORMAT_2 / name).save(tmp_path / "again.npz")
    then, now = (dict(np.load(path)) for path in (FORMAT_2 / name, tmp_path / "again.npz"))
    settings_then, settings_now = (
        json.loads(str(a.pop("header")))["settings"] for a in (then, now)
    )
    assert {key: settings_now[key] for key in settings_then} == settings_then
    np.testing.assert_equal(now, then)
