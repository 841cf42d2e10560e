"""The mask step: where in a prepared micrograph nothing is picked, and nothing is learned.

It leaves the image alone, so it removes picks and changes no other pick's classifier score.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.compiling import compiled
from gpupick.imaging.film import find_film, find_film_among_filaments
from gpupick.imaging.image import Image
from gpupick.imaging.junk import find_contaminants
from gpupick.imaging.mask_files import MaskFiles
from gpupick.imaging.prepare import Prepared, prepare

AUTO_MASKS = PADDING, THICK, FILM, CONTAMINANTS = ("padding", "thick areas", "film", "contaminants")
FILAMENT_MASKS = PADDING, THICK, FILM  # a filament is a large dark area, as a contaminant is
_FILAMENT_SCALE = 2.5  # at its own scale, a dense filament would be a thick area

_LEAST_LABELS = 3  # fewer may be slips
_DENSITY_SHARE = 0.5  # of the labels' density elsewhere


@dataclass(frozen=True, eq=False)
class Masked:
    """`mask` is (h, w), and True where nothing is picked. `junk` has the cells of each kind."""

    prepared: Prepared
    junk: dict[str, NDArray[np.bool_]]
    mask: NDArray[np.bool_]

    def blanked(self) -> NDArray[np.uint8]:
        """Return the (1, h, w) channels, neutral under the mask."""
        channels = self.prepared.channels.copy()
        np.copyto(channels, NEUTRAL_GREY, where=self.mask)
        return channels


@dataclass(frozen=True)
class Masking:
    """Which of the `AUTO_MASKS` are made, and the user's own.

    `among_filaments`, junk and background are judged as for particles of a few widths.
    """

    kinds: tuple[str, ...] = AUTO_MASKS
    files: MaskFiles | None = None
    among_filaments: bool = False

    def apply(
        self,
        source: Image,
        pixels: NDArray[np.float32],
        step_px: float,
        diameter_px: float,
        bright: bool,
    ) -> Masked:
        """Prepare and mask working `pixels`, each of which is `step_px` of the source's."""
        prepared = prepare(
            pixels,
            diameter_px * (_FILAMENT_SCALE if self.among_filaments else 1),
            bright,
            blank_padding=PADDING in self.kinds,
            blank_thick=THICK in self.kinds,
        )
        junk = {PADDING: prepared.padding, THICK: prepared.junk & ~prepared.padding}
        cells = prepared.junk
        if FILM in self.kinds:
            find = find_film_among_filaments if self.among_filaments else find_film
            junk[FILM] = find(prepared.relief, prepared.background) & ~cells
            cells = cells | junk[FILM]
        if CONTAMINANTS in self.kinds:
            junk[CONTAMINANTS] = find_contaminants(prepared.relief, ~cells) & ~cells
            cells = cells | junk[CONTAMINANTS]
        mask = prepared.as_pixels(cells)
        if self.files:
            mask |= self.files.covered(source, step_px, prepared.shape_yx)
        return Masked(prepared, junk, mask)


def is_masked(mask: NDArray[np.bool_], xy: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Look up (n, 2) points in an (h, w) mask. Those outside it go by the nearest pixel."""
    return _looked_up(np.ascontiguousarray(mask), np.ascontiguousarray(xy, np.float64))


@compiled
def _looked_up(mask: NDArray[np.bool_], xy: NDArray[np.float64]) -> NDArray[np.bool_]:
    out, (height, width) = np.empty(len(xy), np.bool_), mask.shape
    for i in range(len(xy)):
        x, y = round(xy[i, 0]), round(xy[i, 1])
        out[i] = mask[min(max(y, 0), height - 1), min(max(x, 0), width - 1)]
    return out


def kinds_with_labels(
    labelled: Sequence[tuple[Masked, NDArray[np.float64]]], kinds: Iterable[str]
) -> list[str]:
    """Return the kinds of junk on which the (n, 2) labels lie about as densely as on the ice."""

    def count(areas: Iterable[NDArray[np.bool_]]) -> NDArray[np.int64]:
        pairs = zip(areas, labelled, strict=True)
        return np.sum([(is_masked(area, xy).sum(), area.sum()) for area, (_, xy) in pairs], axis=0)

    n_on_ice, ice_px = count(~masked.mask for masked, _ in labelled)
    wanted = []
    for kind in kinds:
        n_on_junk, junk_px = count(m.prepared.as_pixels(m.junk[kind]) for m, _ in labelled)
        if n_on_junk >= _LEAST_LABELS and n_on_junk * ice_px >= _DENSITY_SHARE * n_on_ice * junk_px:
            wanted.append(kind)
    return wanted
