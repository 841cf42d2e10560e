"""Measuring the labelled objects: their size in stored pixels, and their contrast.

The measurements also reveal labels that are upside down or of the wrong kind.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats import Picks
from gpupick.imaging.grey_levels import GREY_PER_SD, working_grey
from gpupick.imaging.image import Image
from gpupick.imaging.scale import to_working, working_share
from gpupick.sections.labels import Annotation, Mask
from gpupick.sections.tiles import Tile

_BLOB_REACH_PX, _MAX_BLOBS = 128, 200
_SIZE_PER_SIGMA = 2.1
_CLEAR_SD = 0.5  # marks on real objects differ from their image by more than this
_CLEAR_STANDARD_ERRORS = 3.0
_MAX_SYNAPSE_SIZE_WIDTHS = 12  # a stroke of this size is 144 times as long as wide


def drawn_width_px(masks: Iterable[Mask]) -> float:
    """Return the mean width of strokes: twice their area over the length of their outline."""
    area = steps = 0
    for mask in masks:
        area += int(np.count_nonzero(mask))
        steps += int(np.count_nonzero(mask[1:] != mask[:-1]))
        steps += int(np.count_nonzero(mask[:, 1:] != mask[:, :-1]))
    return 2 * area / max(steps * math.pi / 4, 1)  # steps overstate a slanting outline


def synapse_size_px(marks: Mapping[Image, Annotation]) -> float:
    """Return the square root of a typical synapse's area."""
    from scipy.ndimage import label

    masks = [mask for mask in marks.values() if not isinstance(mask, Picks) and mask.any()]
    if masks:
        areas = np.concatenate([np.bincount(label(mask)[0][mask])[1:] for mask in masks])
        # Weighting by size keeps stray pixels from counting as synapses.
        size = np.sqrt(areas)
        return float(np.quantile(size, 0.5, weights=size, method="inverted_cdf"))
    return _blob_size_px({s: points for s, points in marks.items() if isinstance(points, Picks)})


def dots_as_points(marks: Annotation) -> Annotation:
    """Return a mask that holds only single pixels as points."""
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


def require_synapse_shapes(marks: Mapping[Image, Annotation]) -> None:
    """Refuse masks that are networks of thin lines, as those of membranes are."""
    for section, own in marks.items():
        if isinstance(own, Picks) or not own.any():
            continue
        size_px, width_px = synapse_size_px({section: own}), drawn_width_px([own])
        if size_px > _MAX_SYNAPSE_SIZE_WIDTHS * width_px:
            raise InputError(
                f"{section.title}: its mask of synapses is a network of lines {width_px:.0f} px "
                f"wide and {size_px**2 / width_px:,.0f} px long, like membranes; "
                "give it as `membranes`, or give masks of synapses"
            )


def contrast_under(marks: Mapping[Image, Annotation], size_px: float) -> str:
    """Return whether the marked objects are dark or bright. Refuse marks that fit upside down."""
    step_px = max(size_px / 3, 1)
    sums, count, n_independent = np.zeros(2), 0, 0.0
    for section, own in marks.items():
        grey = working_grey(section, step_px)
        height, level = section.shape_yx[0], grey.mean()
        for i, rows in enumerate((slice(None), slice(None, None, -1))):
            if isinstance(own, Picks):
                xy = np.c_[own.xy[:, 0], height - 1 - own.xy[:, 1]] if i else own.xy
                x, y = np.rint(to_working(xy, step_px)).astype(int).T
                under = grey[y.clip(0, len(grey) - 1), x.clip(0, grey.shape[1] - 1)]
            else:
                under = grey[working_share(own[rows], step_px) > 127]
            sums[i] += (under - level).sum()
        count += len(under)
        n_independent += len(under) / (1 if isinstance(own, Picks) else (size_px / step_px) ** 2)
    as_given, upside_down = sums / max(count, 1) / GREY_PER_SD
    clear_sd = max(_CLEAR_SD, _CLEAR_STANDARD_ERRORS / np.sqrt(max(n_independent, 1)))
    if abs(upside_down) > max(clear_sd, 2 * abs(as_given)):
        raise InputError(
            f"the marks of {next(iter(marks)).title} lie on nothing ({abs(as_given):.1f} standard "
            f"deviations from the mean grey) but fit upside down ({abs(upside_down):.1f}); "
            "they count y from the other end, so add or remove `flip_y`"
        )
    return "bright" if as_given > 0 else "dark"
