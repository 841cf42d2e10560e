"""The first look at the training data: checks it, and chooses the scale and the orientations."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import Orientations
from gpupick.backends.protocol import Backend
from gpupick.errors import InputError, UsageError
from gpupick.particles.detector import Detector
from gpupick.particles.training import inputs
from gpupick.particles.training.alignment import Alignment, align
from gpupick.particles.training.examples import Geometry
from gpupick.particles.training.images import TrainingImage, labelled_border_diameters, load_images
from gpupick.particles.training.inputs import Exposure, LabelsLike
from gpupick.particles.training.label_check import MIN_LABELS, LabelCheck
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.projections import Imaging, read_map, with_projections
from gpupick.particles.training.seeds import find_seeds

# A particle with a direction has detail to match, and needs less of its surroundings.
ROUND = Geometry(16.0, 33, Orientations())
DIRECTED = Geometry(20.0, 35, Orientations(per_quarter=6, quarters=2))
PAPER = Geometry(45.0, 50, Orientations(per_quarter=6, quarters=4))  # KLH at its 8.8 Å a pixel

_DIRECTED_OVER_ROUND = 0.7
_LEAST_DIRECTED_SIGNAL = 5.0  # below this, the angles that alignment finds are mostly noise

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Survey:
    """The sampled micrographs, prepared for `geometry`, with aligned labels or seeds."""

    exposures: list[Exposure]
    images: list[TrainingImage]
    geometry: Geometry
    is_labelled: bool
    border_diameters: float
    diameter_angstrom: float | None

    @property
    def n_labels(self) -> int:
        return sum(len(image.label_xy) for image in self.images)

    def average(self) -> NDArray[np.float32]:
        """Return the (side, side) mean of the labelled windows, aligned if they are scanned so."""
        turned, side_px = self.geometry.orientations.count > 1, self.geometry.window_px
        windows = (i.windows(i.label_xy, i.label_angle_deg * turned, side_px) for i in self.images)
        return np.concatenate(list(windows))[:, 0].mean(axis=0).astype(np.float32)


def survey(
    backend: Backend,
    micrographs: Any,
    labels: LabelsLike,
    negatives: LabelsLike,
    options: TrainingOptions,
    rng: np.random.Generator,
) -> Survey:
    if options.map and labels is not None:
        raise UsageError("a map stands in for labels; give --map or --labels, not both")
    density_map = read_map(options.map, options.map_voxel_size_angstrom) if options.map else None
    listed = inputs.listed_micrographs(micrographs)
    labels_name = str(labels) if inputs.is_path(labels) else "the labels"
    points = None if labels is None else inputs.points_for(labels, listed, options)
    if points is not None:
        _require_enough(labels_name, sum(map(len, points.values())), "belong to these micrographs")
    mistakes = inputs.points_for(negatives, listed, options, negatives=True)
    if negatives is not None and not mistakes:
        name = negatives if inputs.is_path(negatives) else "the negatives"
        raise InputError(f"{name}: none belong to these micrographs")
    exposures = inputs.draw_exposures(backend, listed, points, mistakes, options, rng)
    diameter_angstrom = inputs.diameter_angstrom_of(exposures)
    _log.info("%s", exposures[0].source.describe_scale(exposures[0].diameter_px))
    if density_map and not diameter_angstrom:
        raise UsageError("a map needs the micrographs' pixel size; give --pixel-size")
    if points is not None:
        whole = load_images(backend, exposures, ROUND.diameter_px, options.bright)
        check = LabelCheck(labels_name, exposures, whole, ROUND.diameter_px, options, rng)
        check.require_inside(exposures)
        check.require_signal()
    border_diameters = labelled_border_diameters(exposures)

    def aligned(geometry: Geometry) -> Alignment:
        images = load_images(
            backend, exposures, geometry.diameter_px, options.bright, border_diameters, rng
        )
        if density_map and diameter_angstrom:
            imaging = Imaging(geometry.diameter_px, diameter_angstrom, options.defocus_um)
            images = with_projections(backend, images, density_map, imaging, rng)
        elif points is None:
            images = find_seeds(backend, images, geometry.diameter_px)
        _require_enough(labels_name, sum(len(i.label_xy) for i in images), "lie on usable ice")
        return align(images, geometry.diameter_px, rng)

    geometry = PAPER if options.preset == "paper" else ROUND
    alignment = aligned(geometry)
    if geometry is ROUND and alignment.directed_signal > max(
        _DIRECTED_OVER_ROUND * alignment.round_signal, _LEAST_DIRECTED_SIGNAL
    ):
        geometry, alignment = DIRECTED, aligned(DIRECTED)
    return Survey(
        exposures,
        alignment.images,
        geometry,
        points is not None,
        border_diameters,
        diameter_angstrom,
    )


def labelled_by(
    backend: Backend, found: Survey, detector: Detector, bright: bool, rng: np.random.Generator
) -> Survey:
    """Return the survey's micrographs afresh, with a detector's picks as their labels."""
    diameter_px, images = found.geometry.diameter_px, []
    for image in load_images(backend, found.exposures, diameter_px, bright, 0, rng):
        peaks = detector.peaks(backend, detector.scan(backend, image.channels[None]))[0]
        images.append(image.with_labels(peaks.xy[peaks.score >= detector.threshold]))
    if (count := sum(len(image.label_xy) for image in images)) < MIN_LABELS:
        raise InputError(
            f"only {count} places in these micrographs look like the map; check its voxel size "
            "and the diameter, or label a few particles"
        )
    return replace(found, images=align(images, diameter_px, rng).images)


def _require_enough(labels_name: str, count: int, that: str) -> None:
    if count < MIN_LABELS:
        raise InputError(
            f"{labels_name}: {count} labels {that}, and training needs at least {MIN_LABELS}"
        )
