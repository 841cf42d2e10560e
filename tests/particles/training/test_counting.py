"""Counting faint particles from their scores."""

import numpy as np
import pytest

from gpupick.particles.probability import Calibration
from gpupick.particles.training.calibration import Fit
from gpupick.particles.training.counting import mixture_count, with_mixture_count


def fit_of(n_noise, n_particles, apart_sd, even_score):
    """Return a fit whose labels have even odds at the given score."""
    rng = np.random.default_rng(0)
    score = np.r_[rng.normal(0, 1, n_noise), rng.normal(apart_sd, 1, n_particles)]
    calibration, distance = Calibration(1.5, -1.5 * even_score, 0.7), np.ones(len(score))
    weight = calibration.probability(score, distance)
    return Fit(calibration, 1.0, score, distance, weight, [len(score)], weight.sum())


def test_a_mixture_finds_the_number_of_particles_from_a_poor_start():
    fit = fit_of(8000, 2000, apart_sd=3, even_score=3.5)
    count = mixture_count(fit.score, np.ones(10_000), fit.probability)
    assert count == pytest.approx(2000, rel=0.05)


def test_faint_particles_of_which_half_were_labelled_are_all_counted():
    fit = fit_of(6000, 6000, apart_sd=2, even_score=2.4)
    assert fit.n_particles < 3500
    assert with_mixture_count(fit).n_particles == pytest.approx(6000, rel=0.2)
    assert sum(with_mixture_count(fit).n_picks) > 1.5 * sum(fit.n_picks)


@pytest.mark.parametrize(("n_noise", "n_particles", "apart_sd"), [(6000, 2000, 7), (60, 20, 2)])
def test_the_labels_count_stands_for_clear_or_few_particles(n_noise, n_particles, apart_sd):
    fit = fit_of(n_noise, n_particles, apart_sd, even_score=0.7 * apart_sd + 1)
    assert with_mixture_count(fit) is fit
