"""Finds membranes with no model: a thresholded difference of Gaussians, minus small components."""

import math

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.workers import Workers
from gpupick.errors import UsageError
from gpupick.imaging.grey_levels import working_grey
from gpupick.imaging.image import Image
from gpupick.imaging.scale import enlarged, to_bytes
from gpupick.sections.opening import ImageLike, one_section
from gpupick.sections.results import Membranes
from gpupick.sections.tiles import Tile, tiles_of, trimmed

_WORKING_WIDTH_PX = 4.5
_SIGMAS_WIDTHS = 0.155, 1.55  # the two Gaussians, in membrane widths
_CUT_SD = 0.5  # the stretch puts this much darkness at a score of 0.5
_RANGE_SD = 4.0
_AREA_WIDTHS, _LENGTH_WIDTHS = 80, 10  # membranes join up; vesicles and mitochondria do not
_TILE_PX, _CONTEXT_PX = 1024, 192  # a part that runs past a tile's context counts as large
_NO_RESPONSE = 128  # responses are stored as bytes around this
_TRIAL_SIGMAS_PX = 0.7 * 2 ** (np.arange(19) / 4)
_WIDTH_PER_SIGMA = 4.5
_CROP_PX, _N_CROPS = 384, 4


def unlearned_membranes(
    image: ImageLike,
    *,
    width_px: float | None = None,
    min_area_px: float | None = None,
    min_length_px: float | None = None,
    threshold: float | None = None,
    contrast: str | None = None,
    threads: int | None = None,
) -> Membranes:
    """Find dark lines. Their width is measured unless given, and the filters follow from it.

    A connected part is kept if it reaches both the minimum area and the minimum major-axis length.
    The result's `probability` is the stretched response, 0 on the parts that were dropped.
    """
    threshold = 0.5 if threshold is None else threshold
    if not 0 <= threshold <= 1 or not 0 < (1 if width_px is None else width_px) <= 1000:
        raise UsageError("give a threshold from 0 to 1, and a width above 0 and up to 1,000 px")
    section, workers, contrast = one_section(image), Workers(threads), contrast or "dark"
    width_px = width_px or ridge_width_px(section, contrast)
    area_px = _AREA_WIDTHS * width_px**2 if min_area_px is None else min_area_px
    length_px = _LENGTH_WIDTHS * width_px if min_length_px is None else min_length_px
    step_px = max(width_px / _WORKING_WIDTH_PX, 1)
    levels = _stretched_response(
        working_grey(section, step_px, contrast), width_px / step_px, workers
    )
    kept = np.empty_like(levels)

    def clear(tile: Tile) -> None:
        # The image is not mirrored here, as that would double a part at its edge.
        around = Tile(*(slice(max(s.start - _CONTEXT_PX, 0), s.stop + _CONTEXT_PX) for s in tile))
        is_cut = [(s.start > 0, s.stop < size) for s, size in zip(around, kept.shape, strict=True)]
        is_set = levels[around] >= 255 * threshold
        is_small = _small_parts(is_set, is_cut, area_px / step_px**2, length_px / step_px)
        (left, top), (height, width) = (
            np.subtract(tile.corner_xy, around.corner_xy),
            kept[tile].shape,
        )
        kept[tile] = levels[tile] * ~is_small[top : top + height, left : left + width]

    workers.map(clear, tiles_of(levels.shape, _TILE_PX))
    return Membranes(enlarged(kept, step_px, section.shape_yx), threshold)


def ridge_width_px(section: Image, contrast: str = "dark") -> float:
    """Return the width of a section's dark lines, from the scale at which detail is most skewed.

    Noise is as often bright as dark, so it adds nothing to the third moment.
    """
    from scipy.ndimage import gaussian_filter

    grey = working_grey(section, 1, contrast)
    tiles = tiles_of(grey.shape, _CROP_PX)
    tiles = tiles[:: len(tiles) // (8 * _N_CROPS) | 1]
    textured = [tile for tile in tiles if grey[tile].std() > 10] or tiles
    skew = np.zeros(len(_TRIAL_SIGMAS_PX) - 2)
    for tile in textured[:: -(-len(textured) // _N_CROPS)]:
        levels = [
            gaussian_filter(grey[tile], sigma, output=np.float32) for sigma in _TRIAL_SIGMAS_PX
        ]
        details = (coarse - fine for fine, coarse in zip(levels, levels[2:], strict=False))
        skew += [(detail * detail * detail).sum(dtype=np.float64) for detail in details]
    return _WIDTH_PER_SIGMA * float(
        _TRIAL_SIGMAS_PX[np.argmax(skew / np.sqrt(_TRIAL_SIGMAS_PX[:-2]))]
    )


def _stretched_response(
    grey: NDArray[np.uint8], width_px: float, workers: Workers
) -> NDArray[np.uint8]:
    from scipy.ndimage import gaussian_filter

    response, margin_px = np.empty_like(grey), math.ceil(4 * _SIGMAS_WIDTHS[1] * width_px)

    def respond(tile: Tile) -> NDArray[np.intp]:
        pixels = tile.with_margin(grey, margin_px).astype(np.float32)
        fine, coarse = (gaussian_filter(pixels, sigma * width_px) for sigma in _SIGMAS_WIDTHS)
        response[tile] = to_bytes(_NO_RESPONSE + trimmed(coarse - fine, margin_px))
        return np.bincount(response[tile].ravel(), minlength=256)

    tiles = tiles_of(grey.shape, _TILE_PX)
    counts, darkness = np.sum(workers.map(respond, tiles), axis=0), np.arange(256) - _NO_RESPONSE
    counts[_NO_RESPONSE] = 0  # leave out a mosaic's blank fill
    sd = max(np.sqrt((counts * darkness**2).sum() / max(counts.sum(), 1)), 1)
    stretch = to_bytes(255 * (0.5 + (darkness / sd - _CUT_SD) / _RANGE_SD))
    for tile in tiles:
        response[tile] = stretch[response[tile]]
    return response


def _small_parts(
    is_set: NDArray[np.bool_], is_cut: list[tuple[bool, bool]], area_px: float, length_px: float
) -> NDArray[np.bool_]:
    """Return the pixels of parts that are too small or short, and touch no cropped side."""
    from scipy.ndimage import label

    parts, n_parts = label(is_set, np.ones((3, 3)))
    y, x = np.nonzero(parts)
    part = parts[y, x]
    area = np.maximum(np.bincount(part, minlength=n_parts + 1), 1)
    mx, my, mxx, mxy, myy = (
        np.bincount(part, values, n_parts + 1) / area for values in (x, y, x * x, x * y, y * y)
    )
    xx, xy, yy = mxx - mx * mx, mxy - mx * my, myy - my * my
    major_axis = 4 * np.sqrt(np.maximum((xx + yy) / 2 + np.hypot((xx - yy) / 2, xy), 0))
    is_small = (area < area_px) | (major_axis < length_px)
    is_small[0] = False
    for lines, (first, last) in zip((parts, parts.T), is_cut, strict=True):
        is_small[lines[0] * first] = is_small[lines[-1] * last] = False
    return is_small[parts]
