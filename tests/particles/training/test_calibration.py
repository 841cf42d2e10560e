"""The calibration, on mixtures whose answer is known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import expit

from gpupick.engine.suppression import distance_to_better_px
from gpupick.formats import Picks
from gpupick.particles.probability import Calibration, portable_exp
from gpupick.particles.training.calibration import fit_calibration
from gpupick.particles.training.dataset import TrainingImage

DIAMETER_PX, N_PEAKS, N_PARTICLES = 20, 6000, 1500
FAINT, CLEAR = 2.5, 6.0  # how far the particles' scores lie above the noise's, in its deviations
MIXTURES = [(separation, share) for separation in (FAINT, CLEAR) for share in (1, 0.5, 0.1)]
GRID_XY = 30.0 + 25 * np.argwhere(np.ones((100, 60)))  # no peak suppresses another


def image_labelled_at(xy):
    usable = np.ones((1540, 2540), bool)
    return TrainingImage(None, 0, usable[None].view(np.uint8), usable).with_labels(xy)


@cache
def mixture(separation, frequency, has_stray_label=False):
    """Return the fit to two Gaussians of equal spread, the image, and which peaks are particles."""
    rng = np.random.default_rng(0)
    is_particle = np.arange(N_PEAKS) < N_PARTICLES
    score = rng.normal(separation * is_particle)
    is_labelled = np.arange(N_PEAKS) < frequency * N_PARTICLES
    is_labelled[score.argmin()] |= has_stray_label
    order, image = np.argsort(-score), image_labelled_at(GRID_XY[is_labelled])
    peaks = replace(Picks.at(GRID_XY), score=score)[order]
    return fit_calibration([image], [peaks], DIAMETER_PX), image, is_particle[order]


@pytest.mark.parametrize(("separation", "frequency"), MIXTURES)
def test_label_frequency_and_count_are_found(separation, frequency):
    fit, _, _ = mixture(separation, frequency)
    chance = 2 / np.sqrt(frequency * N_PARTICLES)  # two deviations of a count of labels
    assert fit.label_frequency == pytest.approx(frequency, rel=chance)
    assert fit.n_particles == pytest.approx(N_PARTICLES, rel=chance)


@pytest.mark.parametrize(
    ("separation", "frequency"), [(FAINT, 1), (FAINT, 0.5), (FAINT, 0.1), (CLEAR, 1), (CLEAR, 0.5)]
)
def test_each_band_holds_the_share_of_particles_that_it_promises(separation, frequency):
    fit, _, is_particle = mixture(separation, frequency)
    probability = fit.probability
    band = np.minimum(5 * probability, 4).astype(int)
    full = [band == i for i in range(5) if (band == i).sum() >= 30]
    assert len(full) >= 2
    for rows in full:
        assert is_particle[rows].mean() == pytest.approx(probability[rows].mean(), abs=0.15)


@pytest.mark.parametrize(("separation", "frequency"), MIXTURES)
def test_threshold_gives_about_the_best_f1(separation, frequency):
    fit, _, is_particle = mixture(separation, frequency)
    f1 = 2 * is_particle.cumsum() / (np.arange(1, N_PEAKS + 1) + N_PARTICLES)
    assert f1[fit.n_picks[0] - 1] > f1.max() - 0.015
    assert fit.expected_f1 == pytest.approx(f1.max(), abs=0.06)


@pytest.mark.parametrize("separation", [FAINT, CLEAR])
def test_stray_label_on_the_worst_peak_changes_little(separation):
    (clean, _, _), (spoilt, _, _) = (mixture(separation, 0.03, stray) for stray in (False, True))
    assert spoilt.n_picks[0] == pytest.approx(clean.n_picks[0], rel=0.03)
    assert spoilt.calibration.slope == pytest.approx(clean.calibration.slope, rel=0.05)


def test_peak_loses_probability_as_it_nears_a_better_one():
    peaks = Picks(np.c_[[0.0, 10, 100, 104, 115], np.zeros(5)], np.arange(5.0)[::-1], np.zeros(5))
    calibration = Calibration(2, -3, 0.75)
    found = calibration.probability(
        peaks.score, calibration.distances_diameters(peaks, DIAMETER_PX)
    )
    assert_allclose(found, [expit(5), 0.5 * expit(3), expit(1), 0, 0.6 * expit(-3)])


def test_portable_exponential_is_the_exponential():
    x = np.linspace(-40, 40, 1001)
    assert_allclose(portable_exp(x), np.exp(x), rtol=1e-8)
    extremes = portable_exp(np.array([-np.inf, -1e9, 1e9, np.inf]))
    assert_allclose(extremes / (1 + extremes), [0, 0, 1, 1], atol=1e-100)


@pytest.mark.parametrize(("count", "reach_px"), [(0, 9), (1, 9), (400, 3), (400, 25), (30, 900)])
def test_distance_to_a_better_peak_equals_brute_force(count, reach_px):
    xy = np.random.default_rng(count).uniform((-20, 5), (301, 117), (count, 2))
    earlier = np.where(np.tri(count, k=-1, dtype=bool), cdist(xy, xy), np.inf)
    assert_allclose(
        distance_to_better_px(xy, float(reach_px)), earlier.min(axis=1, initial=reach_px)
    )
