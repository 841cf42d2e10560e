"""Applying a model to a section, tile by tile."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import open_backend
from gpupick.backends.protocol import Backend
from gpupick.errors import InputError, UsageError
from gpupick.formats.reading import MAX_IMAGE_PIXELS
from gpupick.imaging.grey_levels import working_grey
from gpupick.imaging.image import Image
from gpupick.imaging.scale import enlarged, to_bytes, to_stored
from gpupick.progress import Progress, silent
from gpupick.sections import points
from gpupick.sections.model import MAX_STEP_PX, MIN_STEP_PX, Model
from gpupick.sections.opening import ImageLike, one_section
from gpupick.sections.results import Membranes, Synapses
from gpupick.sections.tiles import TILE_PX, Tile, tiles_of, trimmed

MIN_TILE_PX, MAX_TILE_PX = 16, 4096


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
    """Find what the model knows in one section. `contrast` and `threshold` replace the model's.

    Unless a threshold is given, doubtful synapses are kept too, with their low scores.
    `tile_px` is in working pixels, and changes nothing that the default preset finds.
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
    found = points.one_for_each_synapse(maxima, levels, model.suppression_working_px)
    found = found[found.score >= (threshold or 0)]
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
        return points.local_maxima(scores) + np.array([*tile.corner_xy, 0])

    maxima = []
    run = backend.workers.stream if len(tiles) > 1 else map  # one tile shares out its own rows
    for found in run(scan_tile, tiles):
        maxima.append(found)
        progress(f"Finding {model.kind}", len(maxima) / len(tiles))
    return levels, np.concatenate(maxima)


def _step_px(model: Model, section: Image, given_angstrom: float | None) -> float:
    """Return a working pixel's side. An unknown pixel size is taken to equal the other."""
    if given_angstrom is not None and not 0 < given_angstrom < math.inf:
        raise UsageError(f"the pixel size is {given_angstrom} Å; it must be above 0")
    if given_angstrom and model.pixel_size_angstrom is None:
        raise UsageError(
            "the model does not know its own pixel size, so it cannot be rescaled; "
            "train it with --pixel-size, or leave that out here"
        )
    step_px, own_angstrom = model.step_px, given_angstrom or section.pixel_size_angstrom
    if own_angstrom and model.pixel_size_angstrom:
        step_px *= model.pixel_size_angstrom / own_angstrom
        if not MIN_STEP_PX <= step_px <= MAX_STEP_PX:
            raise InputError(
                f"{section.title}: its pixel size of {own_angstrom:g} Å is too far from the "
                f"model's {model.pixel_size_angstrom:g} Å; check --pixel-size, or train again"
            )
    if math.prod(section.shape_yx) > MAX_IMAGE_PIXELS * step_px**2:
        raise InputError(
            f"{section.title}: enlarged to the model's scale it passes the limit of "
            f"{MAX_IMAGE_PIXELS:,} pixels; crop it, or train at its own pixel size"
        )
    return step_px
