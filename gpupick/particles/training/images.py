"""Training micrographs at a working scale, and the windows cut from them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpupick.backends.frames import placements
from gpupick.backends.protocol import Backend
from gpupick.backends.turning import cut_windows
from gpupick.imaging.prepare import prepare
from gpupick.imaging.scale import border_distance_px, shrunk, to_working
from gpupick.particles.training.inputs import ENOUGH_LABELS, Exposure

SCAN_BUDGET_PX = 2_500_000  # working pixels that training scans, unless labels are too few
_MIN_BAND_DIAMETERS = 8
_MAX_BORDER_DIAMETERS = 1.5
_BORDER_LABELS_EXPECTED = 4.0  # a border that should hold fewer may be empty by chance


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """A prepared micrograph, or a band of its rows. All lengths are working pixels.

    `usable` is (h, w): neither junk nor the border that the labels avoid. `label_angle_deg` is
    NaN until the labels are aligned. `label_weight` is below 1 for labels that training added.
    """

    channels: NDArray[np.uint8]
    usable: NDArray[np.bool_]
    label_xy: NDArray[np.float64]
    label_angle_deg: NDArray[np.float64]
    label_weight: NDArray[np.float64]
    mistake_xy: NDArray[np.float64]
    share_of_micrograph: float = 1.0

    @property
    def shape_yx(self) -> tuple[int, int]:
        return self.usable.shape[0], self.usable.shape[1]

    def windows(
        self, xy: NDArray[np.float64], angle_deg: ArrayLike, side_px: int
    ) -> NDArray[np.uint8]:
        """Return (n, channels, side, side) windows whose +x axis lies at the given angles."""
        at = placements(xy, np.broadcast_to(angle_deg, len(xy)), (side_px, side_px))
        return cut_windows(self.channels, at, side_px)

    def is_usable(self, xy: NDArray[np.float64]) -> NDArray[np.bool_]:
        x, y = np.clip(np.rint(xy), 0, np.array(self.shape_yx[::-1]) - 1).astype(np.int64).T
        return self.usable[y, x] & (border_distance_px(xy, self.shape_yx) >= 0)

    def random_places(self, count: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """Return up to `count` usable points."""
        xy = rng.uniform(0, np.array(self.shape_yx[::-1]) - 1, (count, 2))
        return xy[self.is_usable(xy)]

    def with_labels(self, xy: NDArray[np.float64], weight: ArrayLike = 1.0) -> "TrainingImage":
        usable = self.is_usable(xy)
        xy, weight = xy[usable], np.broadcast_to(weight, len(usable))[usable]
        return replace(
            self,
            label_xy=xy,
            label_angle_deg=np.full(len(xy), np.nan),
            label_weight=weight,
        )


def load_images(
    backend: Backend,
    exposures: list[Exposure],
    diameter_px: float,
    bright: bool,
    border_diameters: float = 0.0,
    rng: np.random.Generator | None = None,
) -> list[TrainingImage]:
    """Prepare the exposures. With `rng`, a large set is cut down to a random band of each."""
    area_px = sum(
        np.prod(e.source.shape_yx) * (diameter_px / e.diameter_px) ** 2 for e in exposures
    )
    n_labels = sum(len(exposure.label_xy) for exposure in exposures)
    share = max(SCAN_BUDGET_PX / area_px, ENOUGH_LABELS / n_labels if n_labels else 0) if rng else 1
    places = rng.random(len(exposures)) if rng else np.zeros(len(exposures))

    def load(task: tuple[Exposure, float]) -> TrainingImage:
        exposure, place = task
        step_px = exposure.diameter_px / diameter_px
        prepared = prepare(
            shrunk(backend, exposure.source, exposure.diameter_px, diameter_px), diameter_px, bright
        )
        usable, (height, width) = ~prepared.junk_mask(), prepared.shape_yx
        border_px = int(border_diameters * diameter_px)
        usable[:border_px] = usable[height - border_px :] = False
        usable[:, :border_px] = usable[:, width - border_px :] = False
        n_rows = min(height, round(max(share * height, _MIN_BAND_DIAMETERS * diameter_px)))
        n_rows = height if len(exposure.mistake_xy) else n_rows  # every marked mistake counts
        top = round(place * (height - n_rows))
        label_xy, mistake_xy = (
            to_working(xy, step_px) - (0, top) for xy in (exposure.label_xy, exposure.mistake_xy)
        )
        channels, none = prepared.channels[:, top : top + n_rows].copy(), np.empty(0)
        image = TrainingImage(
            channels,
            usable[top : top + n_rows].copy(),
            none,
            none,
            none,
            mistake_xy,
            n_rows / height,
        )
        return image.with_labels(label_xy)

    return backend.workers.map(load, zip(exposures, places, strict=True))


def labelled_border_diameters(exposures: list[Exposure]) -> float:
    """Return the width of the border in which there are no labels, less what chance explains.

    Many labels leave out particles whose box would cross the edge. Those places say nothing about
    what a particle looks like, and picks there are unwanted.
    """
    labelled = [exposure for exposure in exposures if len(exposure.label_xy)]
    if not labelled:
        return 0.0
    nearest = min(
        border_distance_px(e.label_xy, e.source.shape_yx).min() / e.diameter_px for e in labelled
    )
    if nearest > 2 * _MAX_BORDER_DIAMETERS:  # clicks in the middle say nothing about the edge
        return 0.0
    labels_per_diameter = sum(
        2 * len(e.label_xy) * e.diameter_px * sum(1 / side for side in e.source.shape_yx)
        for e in labelled
    )
    if nearest * labels_per_diameter < _BORDER_LABELS_EXPECTED:
        return 0.0
    return float(np.clip(nearest - 1 / labels_per_diameter, 0, _MAX_BORDER_DIAMETERS))
