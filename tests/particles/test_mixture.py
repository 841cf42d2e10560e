"""Each micrograph is calibrated by its own peaks, and gets a verdict."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit

import gpupick
from gpupick.particles.mixture import Mixture
from gpupick.particles.occupancy import NO_EVIDENCE
from tests import support
from tests.support import micrograph, pick, train_on

WIDE = {"shape_yx": (701, 803), "snr": 0.1}


def peaks(n_false, n_particles, mean, seed):
    """Return the log odds that hold where 4,000 have a mean of -2, and 4,000 one of 2."""
    rng = np.random.default_rng(seed)
    return np.r_[rng.normal(-2, 2, n_false), rng.normal(mean, 2, n_particles)]


@pytest.mark.parametrize(("density", "mean"), [(1, 2), (0.3, 2), (2, 2), (1, 0.5), (0.2, 3.5)])
def test_fit_recovers_the_true_odds_of_two_gaussians(density, mean):
    usual = peaks(40_000, 40_000, 2, 0)
    mixture = Mixture.of(usual, np.ones(len(usual)), 10.0)
    own = peaks(4000, round(4000 * density), mean, 1)
    fit = mixture.adjustment(own, np.ones(len(own)), 1.0, NO_EVIDENCE, None)
    true = np.log(density) + ((own + 2) ** 2 - (own - mean) ** 2) / 8
    factor = fit.factor / 2 if fit.factor < 1 else fit.factor  # half of a fall is forgiven
    error = expit(np.log(factor) + fit.steepness * own) - expit(true)
    assert np.abs(error).mean() < 0.04
    assert fit.density == pytest.approx(density, rel=0.25)


def test_image_without_area_keeps_the_training_calibration():
    usual = peaks(400, 400, 2, 0)
    mixture = Mixture.of(usual, np.ones(len(usual)), 10.0)
    fit = mixture.adjustment(np.empty(0), np.empty(0), 0.0, NO_EVIDENCE, None)
    assert fit == pytest.approx((1, 1, 1), abs=1e-6)


@pytest.fixture(scope="module")
def far_model():
    return train_on([micrograph(seed, **WIDE, count=120, defocus_um=2.5) for seed in range(2)])


def recall(picks, simulated):
    return (cdist(simulated.particles.xy, picks.xy).min(axis=1, initial=99) < 10).mean()


def test_model_from_far_finds_more_of_the_particles_near_focus(far_model):
    near = micrograph(5, **WIDE | {"snr": 0.05}, count=120, defocus_um=0.5)
    unadjusted = replace(far_model, mixture=None, usual_skew=None)
    with_fit, without = (support.f1(pick(m, near.image), near) for m in (far_model, unadjusted))
    assert with_fit > without + 0.1


def test_clear_particles_survive_in_a_sparse_hole(far_model):
    sparse = micrograph(6, **WIDE, count=12, defocus_um=2.5)
    picks = pick(far_model, sparse.image)
    assert recall(picks, sparse) > 0.8 and len(picks) < 16
    assert (picks.verdict, picks.remark) == ("good", "")


def test_model_file_keeps_the_mixture(far_model, tmp_path):
    far_model.save(tmp_path / "model.npz")
    assert gpupick.Model.load(tmp_path / "model.npz").mixture == far_model.mixture


def test_verdicts(far_model):
    empty = micrograph(7, **WIDE, count=0).image
    dirty = micrograph(8, **WIDE, count=0, large_contaminants=12).image
    foil = micrograph(9, **WIDE, count=120).image.copy()
    foil[:, 150:] = 0.3 * foil[:, 150:] - 12 * foil.std()
    found = [pick(far_model, image) for image in (empty, dirty, foil)]
    assert [picks.verdict for picks in found] == ["empty", "contaminated", "film"]
    assert all(picks.remark.startswith(f"judged {picks.verdict}") for picks in found)
    assert len(found[0]) + len(found[1]) < 6


@pytest.mark.shared_data
def test_real_empty_and_crystalline_micrographs_are_bad_among_betagals(shared_data):
    sets = shared_data / "particles"
    model = gpupick.train(sets / "betagal/train", backend="cpu")
    picker = gpupick.Picker(model, "cpu", diameter_px=model.diameter_px)

    def verdicts(pattern):
        return [picks.verdict for _, picks in picker.pick_many(str(sets / pattern))]

    assert verdicts("betagal/test") == ["good"] * 5
    assert "good" not in verdicts("empty") + verdicts("assorted/crystalline*")
