"""Small micrographs of filaments, and a model of them."""

import functools
from dataclasses import replace

import numpy as np

import gpupick
from gpupick.formats import Micrograph, write_picks
from gpupick.formats.filaments import resampled
from gpupick.formats.images.mrc import write_mrc
from gpupick.scoring.filaments import filament_scores, match_filaments
from gpupick.simulation import FilamentSpecimen, simulate_filaments

PIXEL_ANGSTROM, WIDTH_PX = 5.0, 16.0
SPECIMEN = FilamentSpecimen((521, 613), PIXEL_ANGSTROM, count=3, snr=0.15)


@functools.cache
def micrograph(seed, **changes):
    return simulate_filaments(replace(SPECIMEN, **changes), seed)


def drawn(*lines, seed=5, **changes):
    """Return a micrograph whose filaments follow these vertices."""
    axes = [resampled(np.array(line, float), 1) for line in lines]
    return simulate_filaments(replace(SPECIMEN, **changes), seed, axes)


def train_on(simulated, labels=None, backend="cpu", width=80, **options):
    scale = {"filament_width_angstrom": width, "pixel_size_angstrom": PIXEL_ANGSTROM}
    images = [one.image for one in simulated]
    return gpupick.train(images, labels, backend=backend, **scale | options)


@functools.cache
def model():
    return train_on([micrograph(seed, ice_chains=1, particles=3) for seed in (0, 1)])


def pick(model, simulated, backend="cpu", **options):
    return gpupick.Picker(model, backend, **options).pick(simulated.image, PIXEL_ANGSTROM)


def scores(model, *simulated):
    return filament_scores(
        [
            match_filaments(pick(model, one), one.axes, one.image.shape, model.diameter_px)
            for one in simulated
        ]
    )


def save(folder, name, simulated, pixel_size_angstrom=PIXEL_ANGSTROM):
    path = folder / "mics" / f"{name}.mrc"
    write_mrc(path, simulated.image, pixel_size_angstrom)
    listed = Micrograph(path, str(path), name, pixel_size_angstrom)
    write_picks(folder / "true" / f"{name}.star", simulated.axes[::8], listed)
