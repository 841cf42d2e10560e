"""The micrographs of a training, each read and prepared once. It holds no labels."""

import logging
import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpupick.backends.frames import placements
from gpupick.backends.protocol import Backend, to_host
from gpupick.errors import GpupickError, InputError, UsageError
from gpupick.formats import Micrograph, Picks, find_micrographs
from gpupick.formats.filaments import are_filaments, lines_of, resampled
from gpupick.formats.micrograph import SAME_PIXEL_SIZE
from gpupick.imaging.image import Image, MicrographLike, open_micrograph
from gpupick.imaging.mask_files import MaskFiles
from gpupick.imaging.scale import border_distance_px, shrunk, to_working
from gpupick.particles.masks import Masked, Masking, kinds_with_labels
from gpupick.particles.selection import BORDER_DIAMETERS
from gpupick.particles.training.labels import Marks, Points, is_path
from gpupick.particles.training.options import TrainingOptions

ENOUGH_MICROGRAPHS = 24  # to show the variety of a set that has no labels
LEAST_LABEL_WEIGHT = 0.05  # a less likely peak is not worth taking as a label
SCAN_BUDGET_PX = 4_000_000  # working pixels that training scans, unless the marks span more
_MIN_BAND_DIAMETERS = 8
_MARK_MARGIN_DIAMETERS = 2  # holds the window around a mark, at any angle

_log = logging.getLogger(__name__)


def random_stream(seed: int, purpose: str, number: int = 0) -> np.random.Generator:
    """Return an independent stream, so that changing one image leaves the others' draws alone."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), number])


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """A prepared micrograph, or a band of its rows. All lengths are working pixels.

    `number` is its index in the list. `usable` is (h, w): where picks are selected.
    `label_angle_deg` is NaN until the labels are aligned. `label_weight` is the probability that a
    label is a particle, which is below 1 for pseudo-labels. `mistake_xy` holds the negatives.
    """

    backend: Backend
    number: int
    channels: NDArray[np.uint8]
    usable: NDArray[np.bool_]
    share_of_micrograph: float = 1.0
    label_xy: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 2)))
    label_angle_deg: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    label_weight: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    mistake_xy: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 2)))

    @property
    def shape_yx(self) -> tuple[int, int]:
        return self.usable.shape[0], self.usable.shape[1]

    def windows(
        self, xy: NDArray[np.float64], angle_deg: ArrayLike, side_px: int
    ) -> NDArray[np.uint8]:
        """Return (n, channels, side, side) windows whose +x axis lies at the given angles."""
        at = placements(xy, np.broadcast_to(angle_deg, len(xy)), (side_px, side_px))
        return to_host(self.backend, self.backend.windows(self.channels, at, side_px))

    def is_usable(self, xy: NDArray[np.float64]) -> NDArray[np.bool_]:
        x, y = np.clip(np.rint(xy), 0, np.array(self.shape_yx[::-1]) - 1).astype(np.int64).T
        return self.usable[y, x] & (border_distance_px(xy, self.shape_yx) >= 0)

    def random_places(self, count: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """Return up to `count` usable points."""
        xy = rng.uniform(0, np.array(self.shape_yx[::-1]) - 1, (count, 2))
        return xy[self.is_usable(xy)]

    def with_labels(self, xy: NDArray[np.float64], weight: ArrayLike = 1.0) -> Self:
        """Return the image with those of the labels that lie where it is usable."""
        usable = self.is_usable(xy)
        return replace(
            self,
            label_xy=xy[usable],
            label_angle_deg=np.full(usable.sum(), np.nan),
            label_weight=np.broadcast_to(weight, len(usable))[usable],
        )


@dataclass(frozen=True, eq=False)
class Exposure:
    """One micrograph of a dataset, with its whole, unlabelled `image`.

    `diameter_px` is in stored pixels. One pixel of `image` is `step_px` stored pixels.
    """

    source: Image
    diameter_px: float
    step_px: float
    image: TrainingImage
    masked: Masked

    def own(self, points: Points) -> NDArray[np.float64]:
        """Return this micrograph's (n, 2) points, in working pixels."""
        return to_working(points.get(self.image.number, np.empty((0, 2))), self.step_px)


class Dataset:
    """`micrographs` are paths (files, folders, globs, a STAR list) or 2-D arrays.

    `masking` is that of the latest sample. Any prefix of `order` is spread evenly over the list.
    """

    def __init__(self, micrographs: Any, options: TrainingOptions, backend: Backend) -> None:
        files = MaskFiles(options.mask) if options.mask else None
        self.micrographs = _listed(micrographs, files)
        self._full_masking = Masking(options.auto_masks, files, options.traces_filaments)
        self.masking = self._full_masking
        self.options, self.backend = options, backend
        self.order = spread_order(len(self.micrographs), options.seed)
        self._exposures: dict[tuple[int, Masking], Exposure] = {}

    def sample(self, marks: Marks, others: Iterable[int]) -> list[Exposure]:
        """Return every marked micrograph and the `others`. Skip broken ones that have no labels."""
        numbers = sorted({*marks.micrographs, *others})
        labels = {number: _places(own) for number, own in marks.labels.items()}

        faults: dict[int, GpupickError] = {}

        def load(number: int) -> Exposure | None:
            try:
                return self._exposure(number)
            except (InputError, UsageError) as error:
                if number in labels or len(numbers) == 1:
                    raise
                faults[number] = error
                _log.warning("Not training on %s", error)  # nobody chose this file; others will do
                return None

        self.masking = self._full_masking
        while True:
            exposures = [found for found in self.backend.workers.map(load, numbers) if found]
            if not exposures:
                fault = faults[numbers[0]]
                if isinstance(fault, UsageError):
                    raise fault
                raise InputError(f"none of the micrographs drawn for training can be read: {fault}")
            if not self._unmask_labelled(exposures, labels):
                return exposures

    def diameter_angstrom(self, exposures: list[Exposure]) -> float | None:
        """Return the diameter in Å if it was given, or else if the pixel sizes give just one."""
        if self.options.diameter_angstrom:
            return self.options.diameter_angstrom
        sizes = [e.diameter_px * size for e in exposures if (size := e.source.pixel_size_angstrom)]
        if sizes and max(sizes) > 1.05 * min(sizes):
            raise UsageError(
                "the micrographs' pixel sizes differ, so give the diameter in Å, not pixels"
            )
        return sizes[0] if sizes else None

    def forget(self, number: int) -> None:
        """Read a micrograph again when it is next needed, as its mask has changed."""
        self._exposures = {key: e for key, e in self._exposures.items() if key[0] != number}

    def labelled_images(
        self, exposures: list[Exposure], labels: Points, negatives: Points
    ) -> list[TrainingImage]:
        """Put the marks on the exposures. In a large set, each is cut down to a band of rows."""
        require_unmasked(exposures)
        share = SCAN_BUDGET_PX / sum(exposure.image.usable.size for exposure in exposures)
        images = []
        for exposure in exposures:
            whole, label_xy, mistake_xy = exposure.image, *map(exposure.own, (labels, negatives))
            rows = self._band(whole, share, np.r_[label_xy[:, 1], mistake_xy[:, 1]])
            usable, origin_xy = whole.usable[rows], (0, rows.start)
            band = TrainingImage(
                self.backend,
                whole.number,
                whole.channels[:, rows],
                usable,
                share_of_micrograph=len(usable) / len(whole.usable),
                mistake_xy=mistake_xy - origin_xy,
            )
            images.append(band.with_labels(label_xy - origin_xy))
        return images

    def _band(self, image: TrainingImage, share: float, mark_y: NDArray[np.float64]) -> slice:
        """Return a random run of rows that holds every mark, and at least a share of the image."""
        height, diameter_px = image.shape_yx[0], self.options.working_diameter_px
        margin_px = _MARK_MARGIN_DIAMETERS * diameter_px
        first = max(int(np.floor(mark_y - margin_px).min(initial=height)), 0)
        end = min(int(np.ceil(mark_y + margin_px).max(initial=0)), height)
        n_rows = round(max(share * height, _MIN_BAND_DIAMETERS * diameter_px, end - first))
        n_rows = min(n_rows, height)
        least_top, most_top = max(end - n_rows, 0), min(first, height - n_rows)
        place = random_stream(self.options.seed, "band", image.number).random()
        top = least_top + round(place * (most_top - least_top))
        return slice(top, top + n_rows)

    def _unmask_labelled(self, exposures: list[Exposure], labels: Points) -> bool:
        """Stop masking the kinds of junk that hold labels. Return whether there were any."""
        labelled = [(e.masked, e.own(labels)) for e in exposures if e.image.number in labels]
        wanted = kinds_with_labels(labelled, self.masking.kinds) if labelled else []
        for kind in wanted:
            _log.info("Not masking %s, as the labels lie there about as densely as elsewhere", kind)
        kinds = tuple(kind for kind in self.masking.kinds if kind not in wanted)
        self.masking = replace(self.masking, kinds=kinds)
        return bool(wanted)

    def _exposure(self, number: int) -> Exposure:
        if (key := (number, self.masking)) not in self._exposures:
            options, working_px = self.options, self.options.working_diameter_px
            source = open_micrograph(self.micrographs[number], options.pixel_size_angstrom)
            diameter_px = options.diameter_px or source.diameter_px(options.diameter_angstrom or 0)
            pixels = shrunk(self.backend, source, diameter_px, working_px)
            step_px = diameter_px / working_px
            masked = self.masking.apply(
                self.backend, source, pixels, step_px, working_px, options.bright
            )
            border_px = int(BORDER_DIAMETERS * working_px)
            inner = (slice(border_px, -border_px),) * 2
            usable = np.zeros_like(masked.mask)
            usable[inner] = ~masked.mask[inner]
            image = TrainingImage(self.backend, number, masked.channels, usable)
            self._exposures[key] = Exposure(source, diameter_px, step_px, image, masked)
        return self._exposures[key]


def typical(exposures: list[Exposure]) -> Exposure:
    """Return the exposure of median scale, so that one wrong header does not matter."""
    return sorted(exposures, key=lambda exposure: exposure.diameter_px)[(len(exposures) - 1) // 2]


def describe_scale(exposures: list[Exposure]) -> None:
    usual = typical(exposures)
    _log.info("%s", usual.source.describe_scale(usual.diameter_px))
    for exposure in exposures:
        if math.isclose(exposure.diameter_px, 10 * usual.diameter_px, rel_tol=SAME_PIXEL_SIZE):
            _log.warning(
                "%s: its pixel size is a tenth of the others', so its header may be in nm; if so, "
                "give `pixel_size_angstrom`",
                exposure.source.title,
            )


def count_labels(images: list[TrainingImage]) -> int:
    return sum(len(image.label_xy) for image in images)


def require_unmasked(exposures: list[Exposure]) -> None:
    if not any(exposure.image.usable.any() for exposure in exposures):
        raise InputError(
            "the micrographs drawn for training are blank or masked wherever a particle would "
            "fit; check the diameter, and that any `mask` is 0 where picks are wanted"
        )


def _places(labels: Picks) -> NDArray[np.float64]:
    """Return the (n, 2) centres of particles, or points all along filaments."""
    if not are_filaments(labels):
        return labels.xy
    return np.concatenate([resampled(line, np.ptp(line) / 16 + 1) for line in lines_of(labels)])


def _listed(micrographs: Any, masks: MaskFiles | None) -> list[MicrographLike]:
    """Expand folders, globs and lists; pass arrays and listed micrographs through."""
    if (
        is_path(micrographs)
        or isinstance(micrographs, Micrograph)
        or getattr(micrographs, "ndim", 0) == 2
    ):
        micrographs = [micrographs]
    items = list(micrographs)
    if items and all(map(is_path, items)):
        items = find_micrographs(items).micrographs
    if masks and all(isinstance(item, Micrograph) for item in items):
        items = masks.micrographs_among(items)
        masks.warn_if_none_fits(items)
    if not items:
        raise UsageError("there are no micrographs to train on")
    return items


def spread_order(count: int, seed: int) -> list[int]:
    """Order range(count) so that every prefix is spread evenly over the whole range."""
    golden = (np.sqrt(5) - 1) / 2
    places = (random_stream(seed, "order").random() + golden * np.arange(count)) % 1
    return np.argsort(np.argsort(places)).tolist()
