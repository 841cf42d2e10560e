"""Words for a micrograph whose picks should not be taken on trust."""

import math

import numpy as np
from numpy.typing import NDArray

from gpupick.formats import Picks
from gpupick.formats.micrograph import SAME_PIXEL_SIZE
from gpupick.imaging.image import Image
from gpupick.particles.model import Model
from gpupick.particles.selection import BORDER_DIAMETERS, Selection

_THINNED_OCCUPANCY = 0.25
_EMPTY_SHARE, _UNLIKE_FACTOR = 0.1, 3.0  # of the picks that the training images would give
_CHANCE_SD = 3.0
_ALL_MASKED = "judged empty: all of it is masked"


def remark_on(
    model: Model,
    source: Image,
    diameter_px: float,
    peaks: Picks,
    occupancy: float,
    mask: NDArray[np.bool_],
) -> str:
    """Say if a micrograph was judged empty or is unlike the training images; else return ""."""
    if (n_masked := np.count_nonzero(mask)) == mask.size:
        return _ALL_MASKED
    inner = (max(side / diameter_px - 2 * BORDER_DIAMETERS, 0) for side in source.shape_yx)
    area = math.prod(inner) * (1 - int(n_masked) / mask.size)
    usual = model.training["picks_per_square_diameter"] * area
    count = Selection(model.threshold).n_accepted(peaks, source.shape_yx, diameter_px)
    is_chance = abs(count - usual) <= _CHANCE_SD * math.sqrt(usual + 1)
    cause = _likely_cause(model, source)
    is_usual = is_chance or usual / _UNLIKE_FACTOR <= count <= usual * _UNLIKE_FACTOR
    is_thinned = occupancy < _THINNED_OCCUPANCY
    if count < _EMPTY_SHARE * usual and (is_thinned or not is_chance):
        verdict = "judged empty"
    elif is_thinned or not is_usual or (cause and not count):  # a wrong scale may expect next to 0
        verdict = "unlike the training images"
    else:
        return ""
    return f"{verdict}: {count} particles where {usual:.0f} are usual{cause}"


def remark_on_filaments(model: Model, source: Image, axes: Picks, mask: NDArray[np.bool_]) -> str:
    """Filaments lie unevenly, so only a micrograph with none is remarked on."""
    if mask.all():
        return _ALL_MASKED
    if (axes.score >= model.threshold).any():
        return ""
    return f"judged empty: no filaments{_likely_cause(model, source)}"


def _likely_cause(model: Model, source: Image) -> str:
    own_angstrom, trained = source.pixel_size_angstrom, model.training["pixel_sizes_angstrom"]
    if not (own_angstrom and trained):
        return ""
    trained_angstrom = min(trained, key=lambda size: abs(size - own_angstrom))
    if math.isclose(own_angstrom, trained_angstrom, rel_tol=SAME_PIXEL_SIZE):
        return ""
    return (
        f"; check its pixel size, {own_angstrom:.4g} Å from "
        f"{source.pixel_size_from}, as training had {trained_angstrom:.4g} Å"
    )
