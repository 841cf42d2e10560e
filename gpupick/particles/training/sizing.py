"""Finds the diameter and the contrast that a training was not given, and checks those it was.

The particle network looks at a few micrographs in both contrasts, at a ladder of scales.
"""

import itertools
import logging
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Backend
from gpupick.backends.shrinking import area_taps
from gpupick.errors import InputError
from gpupick.general.particles import DIAMETER_PX, Prediction, predict
from gpupick.imaging.image import Image, open_micrograph
from gpupick.imaging.scale import MIN_DIAMETER_PX, shrunk, to_working
from gpupick.particles.masks import FILM, PADDING, THICK, Masking, is_masked
from gpupick.particles.model import CONTRASTS
from gpupick.particles.training.dataset import Dataset
from gpupick.particles.training.labels import Points
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.projections import read_map

_MICROGRAPHS, _LABELLED_MICROGRAPHS = 8, 3
_LEAST_DIAMETER_PX = 9
_DIAMETERS_ACROSS = (3, 128)  # a micrograph is so many particles wide
_RUNG = 2**0.5  # the ratio of neighbouring diameters
_PIXELS_PER_RUNG = 400_000  # that the network sees, in each contrast
# Probabilities that there are particles. A user who gives a diameter expects some.
_FOUND_AT_GIVEN, _FOUND, _SURE = 0.4, 0.6, 0.8
_SHARES_OF_GIVEN = 0.45, 1.6  # a faint particle may show only its core
_CHANCE_COUNT = 2
_ANOTHER_SIZE = 1.5  # times larger or smaller

_log = logging.getLogger(__name__)


class Sizing(NamedTuple):
    """Options that have a diameter and a contrast, and warnings for the user about them.

    The network sees the particles best at `seen_share` of that diameter.
    """

    options: TrainingOptions
    doubts: list[str]
    is_sure: bool = True
    seen_share: float = 1.0


@dataclass(frozen=True, eq=False)
class _Sample:
    """A micrograph, binned no more than the smallest diameter allows, and its labels there.

    Diameters and `pixel_size` are in Å, or in stored pixels where that is unknown.
    """

    pixels: NDArray[np.float32]
    pixel_size: float
    label_xy: NDArray[np.float64] | None


class _Population(NamedTuple):
    """What the network sees at one scale. With labels, it is judged at those alone."""

    probability: float
    diameter: float
    contrast: str


def estimate_diameter_and_contrast(dataset: Dataset, labels: Points | None) -> Sizing:
    options = _with_size_of_map(dataset.options)
    given = options.diameter_px or options.diameter_angstrom
    faults: list[InputError] = []
    images = _opened(dataset, labels, faults)
    known = {n: i.pixel_size_angstrom for n, i in images.items() if i.pixel_size_angstrom}
    in_angstrom = bool(options.diameter_angstrom) if given else len(known) == len(images)
    pixel_sizes = known if in_angstrom else dict.fromkeys(images, 1.0)
    ladder = [] if given and (labels or options.map) else _ladder(images, pixel_sizes)
    finest = min([*ladder, given or math.inf])

    def read(n: int) -> _Sample | None:
        try:
            label_xy = labels[n] if labels else None
            return _sample(dataset, images[n], pixel_sizes[n], finest, label_xy)
        except InputError as fault:
            faults.append(fault)
            return None

    readable = filter(None, dataset.backend.workers.map(read, pixel_sizes))
    if not (samples := [sample for sample in readable if np.ptp(sample.pixels)]):
        if not given:
            raise faults[0] if faults else InputError("the micrographs are blank or masked")
        return Sizing(replace(options, contrast=options.contrast or "dark"), [])  # it fails later
    search = _Search(dataset.backend, samples)
    seen = search.at(ladder, CONTRASTS)
    at_given = search.at([given], CONTRASTS) if given else []
    contrasts = (options.contrast,) if options.contrast else CONTRASTS
    if given:
        best = max(one for one in at_given if one.contrast in contrasts)._replace(diameter=given)
        low, high = (given * share for share in _SHARES_OF_GIVEN)
        near = [one for one in seen if one.contrast in contrasts and low < one.diameter < high]
        best = best if best.probability >= _SURE else max([best, *near])
    else:
        best = search.refined(max(one for one in seen if one.contrast in contrasts))
    option = "diameter_angstrom" if in_angstrom else "diameter_px"
    hints = _hints(best, seen, at_given, options, option, is_taught=bool(labels or options.map))
    if not (labels or options.map) and best.probability < (_FOUND_AT_GIVEN if given else _FOUND):
        sought = "of this diameter" if given else "of any size"
        size = "check the diameter" if given else f"give `{option}`"
        remedy = "; ".join(hints) or f"if there are some, {size} or label a few"
        raise InputError(f"no particles {sought} were found in these micrographs; {remedy}")
    is_sure = bool(labels or options.map) or best.probability >= _SURE
    unsure = "It is not certain that these are particles. Look at the picture that training saves"
    doubts = [unsure + ", and label a few if it is wrong"] * (not is_sure)
    doubts += [hint[0].upper() + hint[1:] for hint in hints]
    if not given:
        diameter, unit = float(f"{best.diameter:.3g}"), "Å" if in_angstrom else "px"
        _log.info("Found %s particles of about %.0f %s", best.contrast, diameter, unit)
        in_unit = (diameter, None) if in_angstrom else (None, diameter)
        options = replace(options, diameter_angstrom=in_unit[0], diameter_px=in_unit[1])
    seen_share = best.diameter / given if given else 1.0
    return Sizing(replace(options, contrast=best.contrast), doubts, is_sure, seen_share)


def _hints(
    best: _Population,
    ladder: list[_Population],
    at_given: list[_Population],
    options: TrainingOptions,
    option: str,
    is_taught: bool,
) -> list[str]:
    """Say where the micrographs contradict the options, or hold a second kind of particle."""
    hints, likeliest = [], max(ladder + at_given)
    is_clear = likeliest.probability > max(2 * best.probability, 0 if is_taught else _FOUND)
    if options.contrast and likeliest.contrast != options.contrast and is_clear:
        hints.append(
            f"the particles look {likeliest.contrast}, not {options.contrast} as `contrast` says"
        )
    # The network sees one population from several rungs, so only the ladder's maxima count.
    rungs = [one for one in ladder if one.contrast == (options.contrast or best.contrast)]
    others = [
        one
        for i, one in enumerate(rungs)
        if one == max(rungs[max(i - 1, 0) : i + 2])
        and one.probability >= _SURE
        and abs(math.log(one.diameter / best.diameter)) > math.log(_ANOTHER_SIZE)
    ]
    if others and not is_taught:
        size = max(others).diameter
        hints.append(
            f"there are particles of another size; to pick those, give `{option}={size:.0f}`"
        )
    return hints


class _Search:
    def __init__(self, backend: Backend, samples: list[_Sample]) -> None:
        self._backend, self._samples = backend, samples
        self._masking = Masking((PADDING, THICK, FILM))

    def at(self, diameters: list[float], contrasts: tuple[str, ...]) -> list[_Population]:
        """Return what is seen at each of the scales, in each contrast."""
        rungs = list(itertools.product(diameters, contrasts))
        tasks = [(sample, *rung) for rung in rungs for sample in self._samples]
        found = self._backend.workers.map(lambda task: self._look(*task), tasks)
        by_rung = np.reshape(found, (len(rungs), len(self._samples), 3)).transpose(0, 2, 1)
        populations = []
        for (diameter, contrast), (probability, weight, log_size) in zip(
            rungs, by_rung, strict=True
        ):
            # Many a collection has as many bad micrographs as good ones.
            better_half = np.sort(probability)[len(probability) // 2 :]
            size = diameter * math.exp(np.average(log_size, weights=weight * probability + 1e-12))
            # At a coarse scale, one blob may look like a particle. Only many make a population.
            plenty = weight.sum() / (weight.sum() + _CHANCE_COUNT)
            populations.append(_Population(float(better_half.mean() * plenty), size, contrast))
        return populations

    def refined(self, population: _Population) -> _Population:
        """Look again at the scale of its own size, where the network measures best."""
        (again,) = self.at([population.diameter], (population.contrast,))
        return again._replace(probability=max(again.probability, population.probability))

    def _look(self, sample: _Sample, diameter: float, contrast: str) -> tuple[float, float, float]:
        """Return the probability of particles, their number, and log(their size / diameter)."""
        step_px = diameter / DIAMETER_PX / sample.pixel_size
        side_px = round(step_px * math.sqrt(_PIXELS_PER_RUNG / len(self._samples)))
        pixels, label_xy = _cropped(sample, side_px)
        if min(pixels.shape) < step_px * DIAMETER_PX:
            return 0, 0, 0
        pixels = self._backend.shrink(pixels, *(area_taps(side, step_px) for side in pixels.shape))
        masked = self._masking.automatic(self._backend, pixels, DIAMETER_PX, contrast == "bright")
        prediction = predict(self._backend, masked.prepared.channels[0])
        if label_xy is None:
            return prediction.presence, *_mean_log_size(prediction, prediction.peaks(0.1).xy)
        xy = to_working(label_xy, step_px)
        count, log_size = _mean_log_size(prediction, xy)
        # The network finds particles of other sizes too, but those belong to another rung.
        nearness = math.exp(-((log_size / math.log(2)) ** 2))
        return (
            nearness * float(prediction.probability_at(xy).sum()) / max(len(xy), 1),
            count,
            log_size,
        )


def _mean_log_size(prediction: Prediction, xy: NDArray[np.float64]) -> tuple[float, float]:
    """Return the summed weight of the particles at these places, and their mean log size."""
    weight = prediction.probability_at(xy) ** 2
    log_size = np.log(prediction.diameter_px_at(xy) / DIAMETER_PX)
    return float(weight.sum()), float((weight * log_size).sum() / (weight.sum() + 1e-30))


def _cropped(
    sample: _Sample, side_px: int
) -> tuple[NDArray[np.float32], NDArray[np.float64] | None]:
    """Return a square in the middle or around the most central label, and the labels in it."""
    size_xy, xy = np.array(sample.pixels.shape[::-1]), sample.label_xy
    middle = size_xy / 2 if xy is None else xy[np.abs(xy - np.median(xy, 0)).sum(axis=1).argmin()]
    left, top = corner = np.clip(middle - side_px / 2, 0, (size_xy - side_px).clip(0)).astype(int)
    if xy is not None:
        xy = xy[((xy >= corner) & (xy < corner + side_px)).all(axis=1)] - corner
    return sample.pixels[top : top + side_px, left : left + side_px], xy


def _with_size_of_map(options: TrainingOptions) -> TrainingOptions:
    if not options.map or options.diameter_px or options.diameter_angstrom:
        return options
    extent = read_map(options.map, options.map_voxel_size_angstrom).longest_extent_angstrom()
    _log.info("The map is about %.0f Å across", extent)
    return replace(options, diameter_angstrom=float(round(extent)))


def _opened(dataset: Dataset, labels: Points | None, faults: list[InputError]) -> dict[int, Image]:
    """Open a few micrographs: those with the most labels, or else some from all over the list."""
    last, images = len(dataset.micrographs) - 1, {}
    numbers = np.unique(np.linspace(0, last, _MICROGRAPHS).round().astype(int)).tolist()
    if labels:
        numbers = sorted(labels, key=lambda n: -len(labels[n]))[:_LABELLED_MICROGRAPHS]
    for n in numbers:
        try:
            images[n] = open_micrograph(dataset.micrographs[n], dataset.options.pixel_size_angstrom)
        except InputError as fault:
            faults.append(fault)
    return images


def _ladder(images: dict[int, Image], pixel_sizes: dict[int, float]) -> list[float]:
    """Return the diameters that suit the median image, so that an odd one has no say."""
    ranges, (fewest, most) = [], _DIAMETERS_ACROSS
    for n, pixel_size in pixel_sizes.items():
        least_px = max(_LEAST_DIAMETER_PX, max(images[n].shape_yx) / most)
        ranges.append(pixel_size * np.array([least_px, min(images[n].shape_yx) / fewest]))
    if not ranges:
        return []
    smallest, largest = np.median(ranges, axis=0).tolist()
    return [
        smallest * _RUNG**i for i in range(1 + max(int(math.log(largest / smallest, _RUNG)), 0))
    ]


def _sample(
    dataset: Dataset,
    image: Image,
    pixel_size: float,
    least_diameter: float,
    label_xy: NDArray[np.float64] | None,
) -> _Sample:
    """Read an image just finely enough for the least diameter, blank under the user's mask."""
    least_px = max(least_diameter / pixel_size, MIN_DIAMETER_PX)
    step_px = max(least_px // DIAMETER_PX, 1)  # a whole step keeps the noise white
    pixels = shrunk(dataset.backend, image, least_px, least_px / step_px)
    label_xy = None if label_xy is None else to_working(label_xy, step_px)
    if files := dataset.masking.files:
        covered = files.covered(image, step_px, (len(pixels), pixels.shape[1]))
        pixels[covered] = np.median(pixels)
        if label_xy is not None and not (is_covered := is_masked(covered, label_xy)).all():
            label_xy = label_xy[~is_covered]
    return _Sample(pixels, pixel_size * step_px, label_xy)
