"""Labels without clicks: projections of a 3-D map, laid onto the micrographs."""

import warnings
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.protocol import Backend
from gpupick.engine.suppression import suppress
from gpupick.errors import InputError, UsageError
from gpupick.formats import Picks
from gpupick.formats.reading import reading
from gpupick.particles.training.calibration import Fit
from gpupick.particles.training.dataset import LEAST_LABEL_WEIGHT, TrainingImage
from gpupick.particles.training.labels import MIN_LABELS
from gpupick.particles.training.pseudo_labels import pseudo_labelled
from gpupick.simulation import DensityMap, apply_ctf, project_map, view_rotations
from gpupick.simulation.layout import draw_tilts_deg

DEFOCUS_RANGE_UM = (0.8, 2.5)  # where none is given
MAX_MAP_SIDE = 640
_MAX_PROJECTIONS = 1500
_PROJECTIONS_PER_SQUARE_DIAMETER = 0.25
_BOX_DIAMETERS = 1.3
_CONTRAST_RANGE = (0.4, 0.9)  # relative to the confident matches, which are the strongest
_BLUR_DIAMETERS = 0.04  # takes out the detail that particles have and a coarse map lacks
_SURE_QUANTILE = 0.8  # in faint micrographs the other matches are largely noise
_AVERAGED_VIEWS = 60
_VOXELS_PER_PX = 1.5
_PRIOR_ROUNDS = 8


def read_map(path: str | Path, voxel_size_angstrom: float | None) -> DensityMap:
    """Read an MRC map, with its solvent brought to 0. A given voxel size beats the header's."""
    import mrcfile

    with reading(Path(path), "MRC", ValueError, EOFError), warnings.catch_warnings(action="ignore"):
        with mrcfile.open(path, permissive=True, header_only=True) as file:
            sides = [int(file.header[axis]) for axis in ("nx", "ny", "nz")]
            if not 2 <= min(sides) <= max(sides) <= MAX_MAP_SIDE:
                raise InputError(
                    f"{path}: is {' x '.join(map(str, sides))} voxels; give a 3-D map of at most "
                    f"{MAX_MAP_SIDE} a side, binned if need be"
                )
            header_size = float(file.voxel_size.x)
        with mrcfile.open(path, permissive=True) as file:
            if file.data is None:
                raise ValueError("its voxels are missing")
            density = file.data.astype(np.float32)
    if voxel_size_angstrom is None and (header_size == 1 or not header_size > 0):
        raise UsageError(f"{path}: its header gives no voxel size; give `map_voxel_size_angstrom`")
    density -= np.median(density[[0, -1]])
    try:
        return DensityMap(density, voxel_size_angstrom or header_size)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


@dataclass(frozen=True)
class Imaging:
    """The particle's diameter at the working scale and in Å, and the defocus if it is known."""

    diameter_px: float
    diameter_angstrom: float
    defocus_um: float | None

    @property
    def pixel_size_angstrom(self) -> float:
        return self.diameter_angstrom / self.diameter_px

    def views(
        self, density_map: DensityMap, shift_xy: NDArray[np.float64], rng: np.random.Generator
    ) -> NDArray[np.float32]:
        """Return (n, side, side) dark projections in random views. The side is odd."""
        count, size = len(shift_xy), self.pixel_size_angstrom
        box_px, margin_px = ceil(_BOX_DIAMETERS * self.diameter_px) | 1, ceil(self.diameter_px / 2)
        angle_deg, spin_deg = rng.uniform(0, 360, (2, count))
        rotations = view_rotations(angle_deg, draw_tilts_deg(count, None, rng), spin_deg)
        images = np.empty((count, *[box_px + 2 * margin_px] * 2), np.float32)
        for image, rotation, (x, y) in zip(images, rotations, shift_xy, strict=True):
            projection = project_map(density_map, rotation, size, box_px, (x, y))
            defocus_um = self.defocus_um or rng.uniform(*DEFOCUS_RANGE_UM)
            image[:] = apply_ctf(np.pad(projection, margin_px), size, defocus_um)
        return images


def with_projections(
    backend: Backend,
    images: list[TrainingImage],
    density_map: DensityMap,
    imaging: Imaging,
    rng: np.random.Generator,
) -> tuple[list[TrainingImage], float]:
    """Plant projections as labels in the inverted images, and estimate the real particle count.

    An inverted micrograph keeps its noise, but has no dark particles that would go unlabelled. The
    general model's most confident particles set the projections' contrast.
    """
    diameter_px = imaging.diameter_px
    coarse = density_map.coarsened(imaging.pixel_size_angstrom / _VOXELS_PER_PX)
    views = imaging.views(coarse, np.zeros((_AVERAGED_VIEWS, 2)), rng)
    labelled, _ = pseudo_labelled(backend, images, diameter_px)
    area = sum(image.usable.sum() for image in images) / diameter_px**2
    per_px = min(_PROJECTIONS_PER_SQUARE_DIAMETER, _MAX_PROJECTIONS / area) / diameter_px**2
    gain, planted = _gain(labelled, views, diameter_px, rng), []
    for image in images:
        count = ceil(per_px * image.usable.sum())
        xy = suppress(Picks.at(image.random_places(4 * count, rng)), diameter_px).xy[:count]
        contrast = gain * rng.uniform(*_CONTRAST_RANGE, (len(xy), 1, 1))
        planted.append(_planted(image, xy, contrast * imaging.views(coarse, xy - np.rint(xy), rng)))
    # The root undoes the labels' sharpening, which leaves out most faint particles.
    return planted, sum(np.sqrt(image.label_weight).sum() for image in labelled)


def labelled_by(
    planted: Fit,
    images: list[TrainingImage],
    peaks: list[Picks],
    diameter_px: float,
    n_matches: float,
) -> list[TrainingImage]:
    """Label the real images' peaks, by their probabilities under the projections' calibration.

    Real particles may be more or less numerous than the planted ones, so the prior odds are
    re-estimated (Saerens et al. 2002). That undercounts faint particles, so `n_matches` sets a
    lower limit.
    """
    n_planted, prior_odds = planted.probability.sum(), 1.0
    calibration = planted.calibration
    distances = [calibration.distances_diameters(found, diameter_px) for found in peaks]
    for _ in range(_PRIOR_ROUNDS):
        likely = (
            replace(found, score=calibration.probability(found.score, distance, prior_odds))
            for found, distance in zip(peaks, distances, strict=True)
        )
        kept = [found[found.score > LEAST_LABEL_WEIGHT] for found in likely]
        images = [i.with_labels(k.xy, k.score) for i, k in zip(images, kept, strict=True)]
        prior_odds = max(sum(image.label_weight.sum() for image in images), n_matches) / n_planted
    if (count := sum((image.label_weight > 0.5).sum() for image in images)) < MIN_LABELS:
        raise InputError(
            f"only {count} places in these micrographs look like the map; check its voxel size "
            "and the diameter, or label a few particles"
        )
    return images


def _gain(
    labelled: list[TrainingImage],
    views: NDArray[np.float32],
    diameter_px: float,
    rng: np.random.Generator,
) -> float:
    """Return the gain at which a projection on background has the variance of a confident match.

    Fitting the average view to the matches would overrate them, as they were chosen for that fit.
    """
    from scipy.ndimage import gaussian_filter

    side = views.shape[-1]
    disc = np.hypot(*np.indices((side, side)) - side // 2) < 0.55 * diameter_px

    def variance(patches: NDArray[Any]) -> float:
        smooth = gaussian_filter(patches, _BLUR_DIAMETERS * diameter_px, output=float, axes=(1, 2))
        return float(np.median(smooth[:, disc].var(axis=1)))

    def variance_at(places: list[NDArray[np.float64]]) -> float:
        # Whole pixels, as interpolation would lower the variance.
        windows = (i.windows(np.rint(xy), 0, side) for i, xy in zip(labelled, places, strict=True))
        return variance(np.concatenate(list(windows))[:, 0])

    gaps, excess = [_gaps(image, rng) for image in labelled], 0.0
    weights = np.concatenate([image.label_weight for image in labelled])
    if len(weights) and any(map(len, gaps)):
        least = np.quantile(weights, _SURE_QUANTILE)
        sure = [image.label_xy[image.label_weight >= least] for image in labelled]
        excess = variance_at(sure) - variance_at(gaps)
    if not excess > 0:
        raise InputError(
            "nothing like the map is detected in these micrographs; check its voxel size and the "
            "diameter, or label a few particles"
        )
    return float(np.sqrt(excess / variance(views)))


def _gaps(image: TrainingImage, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return some of the places that lie furthest from the labels."""
    from scipy.spatial import cKDTree

    xy = image.random_places(400, rng)
    return xy[np.argsort(-cKDTree(image.label_xy).query(xy)[0], kind="stable")[:100]]


def _planted(
    image: TrainingImage, xy: NDArray[np.float64], views: NDArray[np.float64]
) -> TrainingImage:
    side, (height, width) = views.shape[-1], image.shape_yx
    layer = np.zeros((height + side, width + side))
    for (left, top), view in zip(np.rint(xy).astype(int), views, strict=True):
        layer[top : top + side, left : left + side] += view
    layer -= layer.mean()  # as preparing takes the particles' mean out of a micrograph
    grey = (2.0 * NEUTRAL_GREY - image.channels) + layer[side // 2 :, side // 2 :][:height, :width]
    return replace(image, channels=np.rint(grey).clip(1, 255).astype(np.uint8)).with_labels(xy)
