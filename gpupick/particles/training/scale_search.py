"""Runs the particle network on a few micrographs, at any scale and in either contrast."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Backend, BackendArray, to_host
from gpupick.errors import InputError
from gpupick.general.particles import DIAMETER_PX, Prediction, predict
from gpupick.imaging.image import Image, open_micrograph
from gpupick.imaging.scale import MIN_DIAMETER_PX, not_finite, shrunk, to_working
from gpupick.particles.masks import FILM, PADDING, THICK, Masking, is_masked
from gpupick.particles.model import CONTRASTS
from gpupick.particles.training.dataset import Dataset
from gpupick.particles.training.labels import Points

_MICROGRAPHS, _LABELLED_MICROGRAPHS = 8, 3
_MOST_TRIED = 32  # micrographs, of which some may be broken or blank
_LEAST_DIAMETER_PX = 9
_DIAMETERS_ACROSS = (3, 128)  # least and greatest width of a micrograph, in particles
_SCALE_STEP = 2**0.5  # the ratio of neighbouring diameters
_PIXELS_PER_SCALE = 400_000  # that the network sees, in each contrast
_STRAY_BLOBS = 2  # may pass for particles at any coarse scale
_DOUBT_OF_ONE_IMAGE = 0.3  # one micrograph is enough only if its particles are all but certain
_BLANKING = Masking((PADDING, THICK, FILM))


class Population(NamedTuple):
    """What the network sees at one scale. With labels, it is judged at those alone."""

    probability: float
    diameter: float
    contrast: str


@dataclass(frozen=True, eq=False)
class _Sample:
    """A micrograph, binned about as far as the smallest diameter allows, and its labels there."""

    pixels: BackendArray
    pixel_size: float
    label_xy: NDArray[np.float64] | None


class ScaleSearch:
    """Diameters are in Å if `in_angstrom`, and else in stored pixels.

    `scales` holds the diameters worth trying. If no micrograph is usable, `fault` says why.
    """

    def __init__(self, dataset: Dataset, labels: Points | None, needs_scales: bool) -> None:
        self._dataset, self._labels, self._faults = dataset, labels, list[InputError]()
        options, images = dataset.options, self._opened()
        given = options.diameter_px or options.diameter_angstrom
        known = {n: i.pixel_size_angstrom for n, i in images.items() if i.pixel_size_angstrom}
        self.in_angstrom = bool(options.diameter_angstrom) if given else len(known) == len(images)
        pixel_sizes = known if self.in_angstrom else dict.fromkeys(images, 1.0)
        self.scales = _scales_to_try(images, pixel_sizes) if needs_scales and pixel_sizes else []
        finest = min([*self.scales, given or math.inf])

        def read(n: int) -> _Sample | None:
            return self._read(n, images[n], pixel_sizes[n], finest)

        self._unread = iter(pixel_sizes)
        self._read_more = lambda numbers: filter(None, dataset.backend.workers.map(read, numbers))
        self._samples: list[_Sample] = []
        n_wanted = _LABELLED_MICROGRAPHS if labels else _MICROGRAPHS
        while more := list(itertools.islice(self._unread, n_wanted - len(self._samples))):
            self._samples += self._read_more(more)

    def keep_clearest(self, population: Population) -> bool:
        """Read more micrographs, and keep those that show the population best.

        Return whether there were more to read. In a collection, most of the first few may be bad
        holes or exposures near focus.
        """
        if not (more := list(self._read_more(list(self._unread)))):
            return False
        backend, side_px = self._dataset.backend, math.sqrt(_PIXELS_PER_SCALE / _MICROGRAPHS)
        seen = backend.workers.map(
            lambda one: _evaluate(
                backend, population.diameter, one, (population.contrast,), side_px
            ),
            samples := self._samples + more,
        )
        ranked = np.argsort([-probability for ((probability, _, _),) in seen], kind="stable")
        self._samples = [samples[i] for i in ranked[:_MICROGRAPHS]]
        return True

    @property
    def fault(self) -> InputError | None:
        if self._samples:
            return None
        return (
            self._faults[0] if self._faults else InputError("the micrographs are blank or masked")
        )

    def at(
        self, diameters: list[float], contrasts: tuple[str, ...] = CONTRASTS
    ) -> list[Population]:
        """Return what is seen at each of the scales, in each contrast."""
        backend, n_samples = self._dataset.backend, len(self._samples)
        side_px = math.sqrt(_PIXELS_PER_SCALE / n_samples)
        found = backend.workers.map(
            lambda task: _evaluate(backend, *task, contrasts, side_px),
            itertools.product(diameters, self._samples),
        )
        shape = len(diameters), n_samples, len(contrasts), 3
        by_scale = np.reshape(found, shape).transpose(0, 2, 3, 1).reshape(-1, 3, n_samples)
        trials = itertools.product(diameters, contrasts)
        return [_pooled(*trial, *seen) for trial, seen in zip(trials, by_scale, strict=True)]

    def _opened(self) -> dict[int, Image]:
        """Open those with the most labels first, or else some from all over the list."""
        dataset, labels, images = self._dataset, self._labels, {}
        spread = np.linspace(0, len(dataset.micrographs) - 1, _MICROGRAPHS).round().astype(int)
        numbers = list(dict.fromkeys(spread.tolist() + dataset.order[:_MOST_TRIED]))
        if labels:
            numbers = sorted(labels, key=lambda n: -len(labels[n]))
        for n in numbers[:_MOST_TRIED]:
            try:
                images[n] = open_micrograph(
                    dataset.micrographs[n], dataset.options.pixel_size_angstrom
                )
            except InputError as fault:
                self._faults.append(fault)
        return images

    def _read(
        self, n: int, image: Image, pixel_size: float, least_diameter: float
    ) -> _Sample | None:
        """Return None if the image is unusable. What the user's mask covers is blanked."""
        backend, least_px = self._dataset.backend, max(least_diameter / pixel_size, MIN_DIAMETER_PX)
        step_px = max(round(least_px / DIAMETER_PX), 1)  # a whole step keeps the noise white
        label_xy = to_working(self._labels[n], step_px) if self._labels else None
        try:
            if min(image.shape_yx) < least_px:
                raise InputError(f"{image.title}: is too small to hold a particle")
            pixels = to_host(backend, shrunk(backend, image, least_px, least_px / step_px))
            if not np.isfinite(pixels).all():
                raise not_finite(image)
            if files := self._dataset.masking.files:
                covered = files.covered(image, step_px, (len(pixels), pixels.shape[1]))
                pixels[covered] = np.median(pixels)
                if label_xy is not None and not (is_covered := is_masked(covered, label_xy)).all():
                    label_xy = label_xy[~is_covered]
        except InputError as fault:
            self._faults.append(fault)
            return None
        if not np.ptp(pixels):
            return None
        return _Sample(backend.upload(pixels), pixel_size * step_px, label_xy)


def _scales_to_try(images: dict[int, Image], pixel_sizes: dict[int, float]) -> list[float]:
    """Return the diameters that suit the median image, so that an outlier does not matter."""
    ranges, (fewest, most) = [], _DIAMETERS_ACROSS
    for n, pixel_size in pixel_sizes.items():
        least_px = max(_LEAST_DIAMETER_PX, max(images[n].shape_yx) / most)
        ranges.append(pixel_size * np.array([least_px, min(images[n].shape_yx) / fewest]))
    smallest, largest = np.median(ranges, axis=0).tolist()
    n_scales = 1 + max(int(math.log(largest / smallest, _SCALE_STEP)), 0)
    return [smallest * _SCALE_STEP**i for i in range(n_scales)]


def _evaluate(
    backend: Backend, diameter: float, sample: _Sample, contrasts: tuple[str, ...], side_px: float
) -> list[tuple[float, float, float]]:
    """For each contrast: the probability of particles, their number, and log(size / diameter)."""
    step_px = diameter / DIAMETER_PX / sample.pixel_size
    pixels, label_xy = _cropped(sample, round(step_px * side_px))
    if min(pixels.shape) < step_px * DIAMETER_PX:
        return [(0, 0, 0)] * len(contrasts)
    pixels = backend.shrink(pixels, step_px)
    label_xy = None if label_xy is None else to_working(label_xy, step_px)
    batches = [_BLANKING.start(backend, [pixels], DIAMETER_PX, c == "bright") for c in contrasts]
    return [_summarised(predict(backend, one.prepared.channels[0, 0]), label_xy) for one in batches]


def _summarised(
    prediction: Prediction, label_xy: NDArray[np.float64] | None
) -> tuple[float, float, float]:
    xy = prediction.peaks(0.1).xy if label_xy is None else label_xy
    probability = prediction.probability_at(xy)
    count = float((probability**2).sum())
    log_sizes = np.log(prediction.diameter_px_at(xy) / DIAMETER_PX)
    log_size = float((probability**2 * log_sizes).sum() / (count + 1e-30))
    if label_xy is None:
        return prediction.presence, count, log_size
    # The network finds particles of other sizes too, but those belong to another scale.
    nearness = math.exp(-((log_size / math.log(2)) ** 2))
    over_chance = probability.sum() / max(len(xy), 1) - prediction.centre_probability().mean()
    return nearness * max(float(over_chance), 0), count, log_size


def _pooled(
    diameter: float,
    contrast: str,
    probability: NDArray[np.float64],
    count: NDArray[np.float64],
    log_size: NDArray[np.float64],
) -> Population:
    """Pool the micrographs. Only the better half counts, since many collections have bad holes."""
    better_half = np.sort(probability)[len(probability) // 2 :]
    likelihood = max(better_half.mean(), probability.max() - _DOUBT_OF_ONE_IMAGE)
    not_stray = count.sum() / (count.sum() + _STRAY_BLOBS)
    size = diameter * math.exp(np.average(log_size, weights=count * probability + 1e-12))
    return Population(float(likelihood * not_stray), size, contrast)


def _cropped(sample: _Sample, side_px: int) -> tuple[BackendArray, NDArray[np.float64] | None]:
    """Return a square in the middle or around the most central label, and the labels in it."""
    size_xy, xy = np.array(sample.pixels.shape[::-1]), sample.label_xy
    middle = size_xy / 2 if xy is None else xy[np.abs(xy - np.median(xy, 0)).sum(axis=1).argmin()]
    left, top = corner = np.clip(middle - side_px / 2, 0, (size_xy - side_px).clip(0)).astype(int)
    if xy is not None:
        xy = xy[((xy >= corner) & (xy < corner + side_px)).all(axis=1)] - corner
    return sample.pixels[top : top + side_px, left : left + side_px], xy
