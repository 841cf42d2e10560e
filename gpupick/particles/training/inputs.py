"""Pairs micrographs with their labels, and draws a bounded sample across all of them."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Backend
from gpupick.errors import InputError, UsageError
from gpupick.formats import Labels, Micrograph, Picks, find_micrographs, read_labels
from gpupick.imaging.image import Image, MicrographLike, open_micrograph
from gpupick.imaging.scale import MIN_DIAMETER_PX, shrunk
from gpupick.particles.training.options import TrainingOptions

ENOUGH_MICROGRAPHS = 24
ENOUGH_LABELS = 2000
MAX_MICROGRAPHS = 128

_log = logging.getLogger(__name__)

LabelsLike = Any  # a path, or for each micrograph a path, Picks or (n, 2) x, y
Points = dict[int, NDArray[np.float64]]  # by the micrograph's place in the list


@dataclass(frozen=True, eq=False)
class Exposure:
    """One training micrograph, with its labels and marked mistakes in stored pixels."""

    source: Image
    diameter_px: float
    label_xy: NDArray[np.float64]
    mistake_xy: NDArray[np.float64]


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def listed_micrographs(micrographs: Any) -> list[MicrographLike]:
    """Expand folders, globs and lists; pass arrays and listed micrographs through."""
    if (
        is_path(micrographs)
        or isinstance(micrographs, Micrograph)
        or getattr(micrographs, "ndim", 0) == 2
    ):
        micrographs = [micrographs]
    items = list(micrographs)
    if not items:
        raise UsageError("there are no micrographs to train on")
    return find_micrographs(items).micrographs if all(map(is_path, items)) else items


def points_for(
    labels: LabelsLike,
    micrographs: list[MicrographLike],
    options: TrainingOptions,
    negatives: bool = False,
) -> Points:
    """Return the centres that belong to each micrograph that has any."""
    if labels is None:
        return {}
    if is_path(labels):
        if not all(isinstance(micrograph, Micrograph) for micrograph in micrographs):
            raise UsageError(
                "arrays have no names to find in a label file; give (n, 2) x, y for each"
            )
        read = _read(labels, micrographs, options, negatives)
        read.report()
        labels = read.picks
    if isinstance(labels, Mapping):
        by_path = {os.path.realpath(key): value for key, value in labels.items() if is_path(key)}
        labels = [
            labels.get(m, by_path.get(os.path.realpath(m.path)) if by_path else None)
            for m in micrographs
        ]
    elif len(micrographs) == 1 and (isinstance(labels, Picks) or _is_one_table(labels)):
        labels = [labels]
    if len(labels) != len(micrographs):
        raise UsageError(
            f"there are {len(micrographs)} micrographs but {len(labels)} sets of labels"
        )
    points = (_centres(*pair, options) for pair in zip(labels, micrographs, strict=True))
    return {i: xy for i, xy in enumerate(points) if len(xy)}


def _read(
    path: Any,
    micrographs: list[Micrograph] | None,
    options: TrainingOptions,
    negatives: bool = False,
) -> Labels:
    return read_labels(
        path,
        micrographs,
        flip_y=options.flip_y,
        binning=options.binning,
        negatives=negatives,
        pixel_size_angstrom=options.pixel_size_angstrom,
    )


def _is_one_table(labels: Sequence[Any]) -> bool:
    return len(labels) > 0 and not isinstance(labels[0], Picks) and np.ndim(labels[0]) == 1


def _centres(
    labels: Any, micrograph: MicrographLike, options: TrainingOptions
) -> NDArray[np.float64]:
    if is_path(labels):
        listed = [micrograph] if isinstance(micrograph, Micrograph) else None
        found = list(_read(labels, listed, options).picks.values())
        if len(found) != 1:
            raise InputError(f"{labels}: does not hold the labels of just this one micrograph")
        labels = found[0]
    if labels is None or not len(labels):
        return np.empty((0, 2))
    xy = labels.xy if isinstance(labels, Picks) else np.asarray(labels, np.float64)
    if xy.ndim != 2 or xy.shape[1] != 2:
        raise InputError(f"labels must be (n, 2) x, y centres; one set has shape {xy.shape}")
    if not np.isfinite(xy).all():
        raise InputError(f"labels must be finite; one is {xy[~np.isfinite(xy).all(axis=1)][0]}")
    return xy


def draw_exposures(
    backend: Backend,
    micrographs: list[MicrographLike],
    labels: Points | None,
    mistakes: Points,
    options: TrainingOptions,
    rng: np.random.Generator,
) -> list[Exposure]:
    """Open a seeded sample: enough micrographs for variety, and more while labels are few."""
    usable = np.arange(len(micrographs)) if labels is None else np.array(sorted(labels))
    order = _spread_order(usable, rng)
    chosen = order[:ENOUGH_MICROGRAPHS]
    if labels is not None:
        running = np.cumsum([len(labels[i]) for i in order[:MAX_MICROGRAPHS]])
        chosen = order[
            : max(
                ENOUGH_MICROGRAPHS,
                min(np.searchsorted(running, ENOUGH_LABELS) + 1, MAX_MICROGRAPHS),
            )
        ]
    with_mistakes = _spread_order(np.array(sorted(mistakes), int), rng)[:ENOUGH_MICROGRAPHS]
    nothing = np.empty((0, 2))

    def expose(i: int) -> Exposure | None:
        try:
            source = open_micrograph(micrographs[i], options.pixel_size_angstrom)
            size_px = options.diameter_px or source.diameter_px(options.diameter_angstrom or 0)
            if labels is None:
                shrunk(backend, source, size_px, MIN_DIAMETER_PX)  # finds bad pixels
        except InputError as error:
            if labels is not None or len(chosen) == 1:
                raise
            _log.warning("Not training on %s", error)  # nobody chose this file; others will do
            return None
        return Exposure(source, size_px, (labels or {}).get(i, nothing), mistakes.get(i, nothing))

    opened = backend.workers.map(expose, np.union1d(chosen, with_mistakes).tolist())
    exposures = [exposure for exposure in opened if exposure]
    if not exposures:
        raise InputError("none of the micrographs drawn for training can be read")
    if len(chosen) < len(usable):
        _log.info("Training on %d of %d micrographs, drawn across all", len(exposures), len(usable))
    return exposures


def diameter_angstrom_of(exposures: list[Exposure]) -> float | None:
    """Return the diameter in Å if the pixel sizes give one. They must not give several."""
    sizes = [e.diameter_px * size for e in exposures if (size := e.source.pixel_size_angstrom)]
    if sizes and max(sizes) > 1.05 * min(sizes):
        raise UsageError(
            "the micrographs' pixel sizes differ, so give the diameter in Å, not pixels"
        )
    return sizes[0] if sizes else None


def _spread_order(indices: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
    """Order a list so that every beginning is spread evenly over the whole of it."""
    golden = (np.sqrt(5) - 1) / 2
    places = (rng.random() + golden * np.arange(len(indices))) % 1
    return indices[np.argsort(np.argsort(places))]
