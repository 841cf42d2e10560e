"""Micrographs that hold two species, side by side."""

import functools
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from gpupick.formats import read_labels
from tests import support

SPECIES = {"ball": {"particle": "globular"}, "ring": {"particle": "hollow"}}


@functools.cache
def mixture(seed, defocus_um=1.5):
    """Return an image, and each species' centres."""
    halves = [
        support.micrograph(10 * seed + i, **kind, defocus_um=defocus_um, snr=0.5)
        for i, kind in enumerate(SPECIES.values())
    ]
    height = len(halves[0].image)
    centres = (one.particles.xy + np.array([0, i * height]) for i, one in enumerate(halves))
    return np.concatenate([one.image for one in halves]), dict(zip(SPECIES, centres, strict=True))


def write(count, n_clicks=20):
    """Write `mixed`, and a folder of clicks on its first micrograph for each species."""
    for seed in range(count):
        support.save_micrograph(Path(f"mixed/m{seed}.mrc"), mixture(seed)[0])
    for name, xy in mixture(0)[1].items():
        support.save_labels(Path(name, "m0.star"), xy[:n_clicks])


def shares_found(folder):
    """Return the share of each species' particles that have a pick."""
    picks = read_labels(folder, None).picks
    return {
        name: np.mean(
            [
                (cdist(mixture(int(m.name[1:]))[1][name], own.xy).min(1, initial=99) < 10).mean()
                for m, own in picks.items()
            ]
        )
        for name in SPECIES
    }
