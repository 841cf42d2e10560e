"""Counting faint particles from their scores."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import skewnorm

import gpupick
from gpupick.particles.probability import Calibration
from gpupick.particles.training.calibration import Fit
from gpupick.particles.training.counting import mixture_probability, with_mixture_count
from gpupick.simulation import Specimen, simulate


def fit_of(n_noise, n_particles, apart_sd, even_score):
    """Return a fit whose labels have even odds at the given score."""
    rng = np.random.default_rng(0)
    score = np.r_[rng.normal(0, 1, n_noise), rng.normal(apart_sd, 1, n_particles)]
    return fit_to(score, even_score)


def fit_to(score, even_score):
    calibration, distance = Calibration(1.5, -1.5 * even_score, 0.7), np.ones(len(score))
    weight = calibration.probability(score, distance)
    return Fit(calibration, 1.0, score, distance, weight, [len(score)], weight.sum())


def test_a_mixture_finds_the_number_of_particles_from_a_poor_start():
    fit = fit_of(8000, 2000, apart_sd=3, even_score=3.5)
    count = mixture_probability(fit.score, np.ones(10_000), fit.probability).sum()
    assert count == pytest.approx(2000, rel=0.05)


def test_faint_particles_of_which_half_were_labelled_are_all_counted():
    fit = fit_of(6000, 6000, apart_sd=2, even_score=2.4)
    assert fit.n_particles < 3500
    assert with_mixture_count(fit).n_particles == pytest.approx(6000, rel=0.2)
    assert sum(with_mixture_count(fit).n_picks) > 1.5 * sum(fit.n_picks)
    assert not with_mixture_count(fit).is_count_a_guess


def test_a_few_very_clear_objects_do_not_change_the_count():
    fit = fit_of(6000, 1500, apart_sd=2.5, even_score=2.4)
    with_clear = fit_to(np.r_[fit.score, np.linspace(14, 16, 30)], even_score=2.4)
    count = with_mixture_count(fit).n_particles
    assert with_mixture_count(with_clear).n_particles == pytest.approx(count, rel=0.25)


def test_a_skewed_tail_raises_only_the_count_of_unlikely_labels_and_that_as_a_guess():
    fit = fit_to(skewnorm.rvs(4, scale=2.2, size=5000, random_state=0), even_score=4.5)
    likely, unlikely = (
        replace(fit, label_weight=weight * (fit.score > 4.5)) for weight in (0.6, 0.4)
    )
    assert with_mixture_count(likely) is likely
    assert with_mixture_count(unlikely).n_particles > 2 * unlikely.n_particles
    assert with_mixture_count(unlikely).is_count_a_guess


@pytest.mark.parametrize(("n_noise", "n_particles", "apart_sd"), [(6000, 2000, 7), (60, 20, 2)])
def test_the_labels_count_stands_for_clear_or_few_particles(n_noise, n_particles, apart_sd):
    fit = fit_of(n_noise, n_particles, apart_sd, even_score=0.7 * apart_sd + 1)
    assert with_mixture_count(fit) is fit


def faint_barrels(snr):
    junk = {"contaminants": 6, "large_contaminants": 1}
    specimen = Specimen((800, 1000), 4.4, 175, "barrel", count=70, snr=snr, **junk)
    each = enumerate((0.7, 1.2, 1.8, 2.5), 771)
    return [simulate(replace(specimen, defocus_um=um), seed) for seed, um in each]


def test_faint_sparse_particles_are_not_overpicked():
    made = faint_barrels(snr=0.04)
    picker = gpupick.Picker(gpupick.train([one.image for one in made], backend="cpu"), "cpu")
    n_picks = sum(len(picker.pick(one.image)) for one in made)
    assert n_picks == pytest.approx(4 * 70, rel=0.3)


def test_the_model_says_when_its_count_is_a_guess():
    model = gpupick.train([one.image for one in faint_barrels(snr=0.022)], backend="cpu")
    assert any("too faint to tell" in doubt for doubt in model.doubts)
