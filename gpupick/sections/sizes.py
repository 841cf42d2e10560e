"""How large membranes and synapses are, in stored pixels. Every other length follows from that."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from gpupick.formats import Picks
from gpupick.imaging.grey_levels import working_grey
from gpupick.imaging.image import Image
from gpupick.sections.labels import Marks, Mask
from gpupick.sections.tiles import Tile, tiles_of

_SIGMAS_PX = 0.7 * 2 ** (np.arange(19) / 4)
_WIDTH_PER_SIGMA = 4.5
_CROP_PX, _N_CROPS = 384, 4
_BLOB_REACH_PX, _MAX_BLOBS = 128, 200
_SIZE_PER_SIGMA = 2.1


def drawn_width_px(masks: Iterable[Mask]) -> float:
    """Return the mean width of strokes: twice their area over the length of their outline."""
    area = steps = 0
    for mask in masks:
        area += int(np.count_nonzero(mask))
        steps += int(np.count_nonzero(mask[1:] != mask[:-1]))
        steps += int(np.count_nonzero(mask[:, 1:] != mask[:, :-1]))
    return 2 * area / max(steps * math.pi / 4, 1)  # steps overstate a slanting outline


def ridge_width_px(section: Image, contrast: str = "dark") -> float:
    """Return the width of a section's dark lines, from the scale at which detail is most skewed.

    Noise is as often bright as dark, so it adds nothing to the third moment.
    """
    from scipy.ndimage import gaussian_filter

    grey = working_grey(section, 1, contrast)
    tiles = tiles_of(grey.shape, _CROP_PX)
    tiles = tiles[:: len(tiles) // (8 * _N_CROPS) | 1]
    textured = [tile for tile in tiles if grey[tile].std() > 10] or tiles
    skew = np.zeros(len(_SIGMAS_PX) - 2)
    for tile in textured[:: -(-len(textured) // _N_CROPS)]:
        levels = [gaussian_filter(grey[tile], sigma, output=np.float32) for sigma in _SIGMAS_PX]
        details = (coarse - fine for fine, coarse in zip(levels, levels[2:], strict=False))
        skew += [(detail * detail * detail).sum(dtype=np.float64) for detail in details]
    return _WIDTH_PER_SIGMA * float(_SIGMAS_PX[np.argmax(skew / np.sqrt(_SIGMAS_PX[:-2]))])


def synapse_size_px(marks: Mapping[Image, Marks]) -> float:
    """Return the root of a typical synapse's area."""
    from scipy.ndimage import label

    masks = [mask for mask in marks.values() if not isinstance(mask, Picks) and mask.any()]
    if masks:
        areas = np.concatenate([np.bincount(label(mask)[0][mask])[1:] for mask in masks])
        # Weighting by size keeps stray pixels from counting as synapses.
        size = np.sqrt(areas)
        return float(np.quantile(size, 0.5, weights=size, method="inverted_cdf"))
    return _blob_size_px({s: points for s, points in marks.items() if isinstance(points, Picks)})


def dots_as_points(marks: Marks) -> Marks:
    """Return a mask of single pixels as the points that they are."""
    if isinstance(marks, Picks) or (marks[1:] & marks[:-1]).any():
        return marks
    return marks if (marks[:, 1:] & marks[:, :-1]).any() else Picks.at(np.argwhere(marks)[:, ::-1])


def _blob_size_px(points: Mapping[Image, Picks]) -> float:
    """Return the size of the blob whose Laplacian of Gaussian responds most at the points."""
    total: NDArray[np.float64] = np.zeros((2 * _BLOB_REACH_PX + 1,) * 2)
    for section, picks in points.items():
        grey = working_grey(section, 1)
        pixels = np.rint(picks.xy[:_MAX_BLOBS]).astype(int).clip(0, np.array(grey.shape[::-1]) - 1)
        for x, y in pixels:
            total += Tile(slice(y, y + 1), slice(x, x + 1)).with_margin(grey, _BLOB_REACH_PX)
    squared = ((np.indices(total.shape) - _BLOB_REACH_PX) ** 2).sum(axis=0)
    sigmas = 2 ** (np.arange(4, 43) / 8)
    total -= total.mean()
    halves = (squared / (2 * sigma**2) for sigma in sigmas)
    response = [abs((total * (1 - half) * np.exp(-half)).sum()) for half in halves] / sigmas**2
    return _SIZE_PER_SIGMA * float(sigmas[np.argmax(response)])
