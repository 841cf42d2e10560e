"""Judges a micrograph by its masks and its picks, and where those leave doubt, by the network."""

import math

import numpy as np

from gpupick.backends.protocol import Backend, BackendArray
from gpupick.formats.verdict import Verdict
from gpupick.general.junk import Junk
from gpupick.general.particles import Prediction, predict
from gpupick.particles.masks import CONTAMINANTS, FILM, THICK, Masked
from gpupick.particles.mixture import Adjustment

_MOSTLY = 2 / 3  # of the area
# Within these limits an image is like the training images, so the network need not run.
_USUAL_DENSITY, _LEAST_STEEPNESS, _USUAL_CONTAMINANTS = (1 / 3, 3.0), 0.5, 0.1
_CROP_PX = 400  # side of the central square that the network sees
_SURE_PRESENCE = 0.7
_CLEAR_ROOT_ODDS = 8.0  # the root of the odds that the network gives clear particles
_CRYSTALLINE_SHARE, _CONTAMINATED_SHARE = 0.035, 0.02  # of the area


def particle_presence(backend: Backend, grey: BackendArray) -> Prediction:
    """Show the particle network the middle of a prepared (h, w) image."""
    top, left = (max(side - _CROP_PX, 0) // 2 for side in grey.shape)
    return predict(backend, grey[top : top + _CROP_PX, left : left + _CROP_PX])


def least_presence(usual: float, density: float = 1.0) -> float:
    """Return the presence under which an image is taken to hold no particles.

    For a clear specimen that is even odds. A faint specimen is barely visible near focus, so its
    limit is lower. The lower the density of picks, the surer the network must be.
    """
    odds = min(math.sqrt(usual / max(1 - usual, 1e-9)) / _CLEAR_ROOT_ODDS, 1)
    odds *= max(math.sqrt(_USUAL_DENSITY[0] / density), 1)
    return odds / (1 + odds)


def verdict_on(
    backend: Backend, masked: Masked, adjustment: Adjustment, usual_presence: float
) -> Verdict:
    """Judge an image of particles. `usual_presence` is the network's for the training images."""
    (least, most), density = _USUAL_DENSITY, adjustment.density
    is_usual = least < density < most and adjustment.steepness > _LEAST_STEEPNESS
    if (is_usual and _share(masked, CONTAMINANTS) < _USUAL_CONTAMINANTS) or not masked.n_unmasked:
        return verdict_by_masks(masked, has_particles=is_usual)
    seen = particle_presence(backend, masked.channels[0])
    is_sure = seen.presence >= _SURE_PRESENCE
    if not is_sure and seen.share_of(Junk.CRYSTALLINE) > _CRYSTALLINE_SHARE:
        return Verdict.CRYSTALLINE
    return verdict_by_masks(masked, seen.presence >= least_presence(usual_presence, density))


def verdict_by_masks(masked: Masked, has_particles: bool) -> Verdict:
    film, contaminants = _share(masked, FILM, THICK), _share(masked, CONTAMINANTS)
    if film + contaminants > _MOSTLY:
        return Verdict.FILM if film > contaminants else Verdict.CONTAMINATED
    if has_particles and masked.n_unmasked:
        return Verdict.GOOD
    return Verdict.CONTAMINATED if contaminants > _CONTAMINATED_SHARE else Verdict.EMPTY


def _share(masked: Masked, *kinds: str) -> float:
    return sum(np.count_nonzero(masked.junk(kind)) for kind in kinds) / masked.cells.size
