"""Finds the particles' size and contrast, by trying plain filters over a ladder of diameters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.shrinking import area_taps, shrink_array
from gpupick.backends.workers import Workers
from gpupick.imaging.prepare import prepare
from gpupick.imaging.scale import to_working
from gpupick.particles.blob_filters import FILTERS, Filter, Responses, asymmetry, blob, shell

WORKING_DIAMETER_PX = 12
LEAST_ASYMMETRY = 4.0  # less may be chance, over so many filters and sizes
STEP = 2 ** (1 / 3)  # from one diameter to the next; a shell is missed at wider steps
_LEAST_DIAMETER_PX = 4
_SEARCHED_SQUARE_DIAMETERS = 3000
_SECOND_SIZE_FACTOR, _SECOND_SIZE_SHARE = 2.0, 0.5  # of the first one's diameter and evidence


@dataclass(frozen=True, eq=False)
class Sample:
    """An image to search. Diameters are in a unit of which one pixel is `pixel_size`."""

    pixels: NDArray[np.float32]
    pixel_size: float = 1.0
    label_xy: NDArray[np.float64] | None = None

    def can_show(self, diameter: float) -> bool:
        return _LEAST_DIAMETER_PX <= diameter / self.pixel_size <= min(self.pixels.shape) / 2


@dataclass(frozen=True, eq=False)
class Evidence:
    """`table` is (diameters, filters): positive for dark particles, and negative for bright."""

    diameters: NDArray[np.float64]
    table: NDArray[np.float64]

    def of(self, contrast: str) -> NDArray[np.float64]:
        return self.table if contrast == "dark" else -self.table

    def support(self, contrast: str) -> float:
        """A bright disc in a dark halo also matches a dark shell, so the mass must agree too."""
        table = self.of(contrast).clip(0)
        return float(np.sqrt(table.max() * table[:, FILTERS.index(blob)].max()))

    @property
    def contrast(self) -> str:
        return max(("dark", "bright"), key=self.support)

    def best(self, contrast: str) -> tuple[float, Filter, float]:
        """Return the diameter and the filter that match the best, and their evidence."""
        table = self.of(contrast)
        row, column = np.unravel_index(table.argmax(), table.shape)
        diameter = float(self.diameters[row])
        if 0 < row < len(table) - 1:  # the top of a parabola through three steps
            below, top, above = table[row - 1 : row + 2, column]
            diameter *= STEP ** ((below - above) / min(2 * (below - 2 * top + above), -1e-9))
        return diameter, FILTERS[column], float(table.max())

    def second_diameter(self, contrast: str) -> float | None:
        """Return a size that stands out by itself, far from the best one."""
        merit = self.of(contrast).max(axis=1)
        apart = np.abs(np.log(self.diameters / self.diameters[merit.argmax()]))
        is_top = (merit > np.r_[np.inf, merit[:-1]]) & (merit > np.r_[merit[1:], np.inf])
        rivals = merit * (is_top & (apart > np.log(_SECOND_SIZE_FACTOR)))
        is_clear = rivals.max() >= max(LEAST_ASYMMETRY, _SECOND_SIZE_SHARE * merit.max())
        return float(self.diameters[rivals.argmax()]) if is_clear else None


def diameters_between(least: float, most: float) -> NDArray[np.float64]:
    return least * STEP ** np.arange(1 + max(int(np.log(most / least) / np.log(STEP)), 0))


def diameters_around(diameter: float) -> NDArray[np.float64]:
    return diameter * STEP ** np.arange(-2.0, 3.0)


def search(samples: Sequence[Sample], diameters: NDArray[np.float64], workers: Workers) -> Evidence:
    """Try every filter at every diameter: on the samples' labels if they have any."""

    def row(diameter: float) -> list[float]:
        fitting = [sample for sample in samples if sample.can_show(diameter)]
        if not fitting:
            return [0.0] * len(FILTERS)
        if fitting[0].label_xy is not None:
            return _at_labels(fitting, diameter)
        side_diameters = np.sqrt(_SEARCHED_SQUARE_DIAMETERS / len(fitting))
        images = [_responses(sample, diameter, side_diameters) for sample in fitting]
        return [asymmetry(images, matched) for matched in FILTERS]

    return Evidence(diameters, np.array(workers.map(row, diameters.tolist())))


def _at_labels(samples: Sequence[Sample], diameter: float) -> list[float]:
    """Return how far, in standard deviations, each filter's dark match leads at the labels."""
    from scipy.ndimage import map_coordinates

    leads = []
    for sample in samples:
        assert sample.label_xy is not None
        image = _responses(sample, diameter, np.inf)
        xy = to_working(sample.label_xy, diameter / sample.pixel_size / WORKING_DIAMETER_PX)
        maps = (np.subtract(*image.matches(matched)[:2]) / 2 for matched in FILTERS)
        leads.append([map_coordinates(lead, xy.T[::-1], order=1) for lead in maps])
    lead = dict(zip(FILTERS, np.median(np.concatenate(leads, axis=1), axis=1), strict=True))
    if lead[blob] * np.sign(lead[shell]) > abs(lead[shell]) / 2:
        lead[shell] = 0.0  # the particle is not hollow, and so small a shell lies inside it
    return list(lead.values())


def _responses(sample: Sample, diameter: float, side_diameters: float) -> Responses:
    """Prepare the middle of an image, so many diameters across."""
    diameter_px = diameter / sample.pixel_size
    margins = (int(max(n - side_diameters * diameter_px, 0) / 2) for n in sample.pixels.shape)
    crop = sample.pixels[tuple(slice(margin, -margin or None) for margin in margins)]
    taps = (area_taps(side, diameter_px / WORKING_DIAMETER_PX) for side in crop.shape)
    prepared = prepare(shrink_array(crop, *taps), WORKING_DIAMETER_PX)
    inner = (slice(WORKING_DIAMETER_PX // 2, -WORKING_DIAMETER_PX // 2),) * 2
    usable = np.zeros(prepared.shape_yx, bool)
    usable[inner] = ~prepared.as_pixels(prepared.junk)[inner]
    return Responses(prepared.channels[0], usable, WORKING_DIAMETER_PX)
