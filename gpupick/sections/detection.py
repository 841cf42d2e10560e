"""Applying a model to a section, tile by tile, and from its scores to a mask or to points."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import open_backend
from gpupick.backends.protocol import Backend
from gpupick.engine.suppression import suppress
from gpupick.errors import InputError, UsageError
from gpupick.formats import Picks
from gpupick.formats.reading import MAX_IMAGE_PIXELS
from gpupick.imaging.grey_levels import working_grey
from gpupick.imaging.image import Image
from gpupick.imaging.scale import enlarged, to_bytes, to_stored
from gpupick.progress import Progress, silent
from gpupick.sections.model import MAX_STEP_PX, MIN_STEP_PX, Model
from gpupick.sections.opening import ImageLike, one_section
from gpupick.sections.results import Membranes, Synapses
from gpupick.sections.tiles import TILE_PX, Tile, tiles_of, trimmed

MIN_TILE_PX, MAX_TILE_PX = 16, 4096
_LEAST_SCORE = 0.05
_JOINING_RADII = 2.7  # how many suppression radii a long synapse may span
_JOINING_SHARE = 0.3  # two peaks are one synapse if the line between stays above this share
_LINE_SAMPLES = 24


def detect(
    image: ImageLike,
    model: Model | str | Path,
    *,
    threshold: float | None = None,
    pixel_size_angstrom: float | None = None,
    contrast: str | None = None,
    tile_px: int = TILE_PX,
    backend: str | Backend = "auto",
    threads: int | None = None,
    progress: Progress = silent,
) -> Membranes | Synapses:
    """Detect membranes or synapses in a section. `contrast` and `threshold` override the model's.

    A threshold of 0 keeps every candidate synapse. `tile_px` is in working pixels, and changes
    nothing that the default preset finds.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise UsageError(f"the threshold is {threshold}; give one from 0 to 1")
    if not MIN_TILE_PX <= tile_px <= MAX_TILE_PX:
        raise UsageError(f"the tile is {tile_px} px; give {MIN_TILE_PX} to {MAX_TILE_PX}")
    model = model if isinstance(model, Model) else Model.load(model)
    section, engine = one_section(image), open_backend(backend, threads=threads)
    step_px = _step_px(model, section, pixel_size_angstrom)
    grey = working_grey(section, step_px, contrast or model.contrast)
    levels, maxima = _scan(engine, model, grey, tile_px, progress)
    del grey
    cut = model.threshold if threshold is None else threshold
    if model.kind == "membranes":
        return Membranes(enlarged(levels, step_px, section.shape_yx), cut)
    found = merge_synapse_peaks(maxima, levels, model.suppression_working_px)
    found = found[found.score >= cut]
    xy = to_stored(found.xy, step_px).clip(0, np.array(section.shape_yx[::-1]) - 1)
    return Synapses(xy, found.score, cut)


def _scan(
    backend: Backend, model: Model, grey: NDArray[np.uint8], tile_px: int, progress: Progress
) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    """Return the working map of scores in 0..255 and, for synapses, its exact local maxima."""
    levels, tiles = np.empty_like(grey), tiles_of(grey.shape, tile_px)

    def scan_tile(tile: Tile) -> NDArray[np.float64]:
        scores = model.scores(backend, tile.with_margin(grey, model.margin_px + 1))
        levels[tile] = to_bytes(255 * trimmed(scores, 1))
        if model.kind == "membranes":
            return np.empty((0, 3))
        # Past the image's edge lies its mirror image, which must not beat a peak on the edge.
        for side, size, lines in zip(tile, grey.shape, (scores, scores.T), strict=True):
            lines[0] *= side.start > 0
            lines[-1] *= side.stop < size
        return local_maxima(scores) + np.array([*tile.corner_xy, 0])

    maxima = []
    run = backend.workers.stream if len(tiles) > 1 else map  # a lone tile is threaded by rows
    for found in run(scan_tile, tiles):
        maxima.append(found)
        progress(f"Finding {model.kind}", len(maxima) / len(tiles))
    return levels, np.concatenate(maxima)


def _step_px(model: Model, section: Image, given_angstrom: float | None) -> float:
    """Return a working pixel's side. If either pixel size is unknown, assume they are equal."""
    if given_angstrom is not None and not 0 < given_angstrom < math.inf:
        raise UsageError(f"the pixel size is {given_angstrom} Å; it must be above 0")
    if given_angstrom and model.pixel_size_angstrom is None:
        raise UsageError(
            "the model does not know its own pixel size, so it cannot be rescaled; "
            "train it with `pixel_size_angstrom`, or leave that out here"
        )
    step_px, own_angstrom = model.step_px, given_angstrom or section.pixel_size_angstrom
    if own_angstrom and model.pixel_size_angstrom:
        step_px *= model.pixel_size_angstrom / own_angstrom
        if not MIN_STEP_PX <= step_px <= MAX_STEP_PX:
            raise InputError(
                f"{section.title}: its pixel size of {own_angstrom:g} Å is too far from the "
                f"model's {model.pixel_size_angstrom:g} Å; check `pixel_size_angstrom`, "
                "or train again"
            )
    if math.prod(section.shape_yx) > MAX_IMAGE_PIXELS * step_px**2:
        raise InputError(
            f"{section.title}: enlarged to the model's scale it passes the limit of "
            f"{MAX_IMAGE_PIXELS:,} pixels; crop it, or train at its own pixel size"
        )
    return step_px


def local_maxima(scores: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return rows of x, y, score, inside a margin of one pixel. The first wins a tie."""
    inner, (height, width) = scores[1:-1, 1:-1], scores.shape
    is_peak = inner >= _LEAST_SCORE
    for place, (dy, dx) in enumerate(np.ndindex(3, 3)):
        beside = scores[dy : height - 2 + dy, dx : width - 2 + dx]
        is_peak &= inner > beside if place < 4 else inner >= beside
    y, x = np.nonzero(is_peak)
    return np.c_[x, y, inner[y, x]]


def merge_synapse_peaks(
    maxima: NDArray[np.float64], levels: NDArray[np.uint8], suppression_px: float
) -> Picks:
    """Drop peaks near a stronger one, or joined to it by a ridge in `levels`, the 0..255 map."""
    from scipy.spatial import cKDTree

    maxima = maxima[np.lexsort(maxima.T[:2])]  # so that ties do not depend on the tiling
    peaks = Picks(maxima[:, :2], maxima[:, 2], np.full(len(maxima), np.nan))
    peaks = suppress(peaks, suppression_px)
    pairs = cKDTree(peaks.xy).query_pairs(_JOINING_RADII * suppression_px, output_type="ndarray")
    stronger, weaker = pairs.T
    lowest = np.full(len(pairs), 255, np.uint8)
    for along in np.linspace(0, 1, _LINE_SAMPLES):
        x, y = np.rint(peaks.xy[weaker] * (1 - along) + peaks.xy[stronger] * along).astype(int).T
        lowest = np.minimum(lowest, levels[y, x])
    is_kept = np.ones(len(peaks), np.bool_)
    is_kept[weaker[lowest > 255 * _JOINING_SHARE * peaks.score[weaker]]] = False
    return peaks[is_kept]
