"""The mask step: where in a prepared micrograph nothing is picked, and nothing is learned.

Padding, thick areas and film are blanked too. Other masks only remove picks.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.network import ACTIVATION_ONE
from gpupick.backends.protocol import Backend
from gpupick.compiling import compiled
from gpupick.general.junk import Junk, junk_log_odds
from gpupick.imaging.image import Image
from gpupick.imaging.mask_files import MaskFiles
from gpupick.imaging.prepare import Prepared, cell_px_for, prepare

AUTO_MASKS = PADDING, THICK, FILM, CONTAMINANTS = ("padding", "thick areas", "film", "contaminants")
FILAMENT_MASKS = PADDING, THICK, FILM  # filaments that cross or bundle look like contaminants
_JUNK = {
    THICK: [Junk.THICK],
    FILM: [Junk.FILM],
    CONTAMINANTS: [Junk.CONTAMINANT, Junk.CRYSTALLINE, Junk.AGGREGATE, Junk.FILAMENT],
}
# A bad row of the detector would be traced as a filament, but hides no particle.
_JUNK_AMONG_FILAMENTS = {PADDING: [Junk.DEFECT]} | _JUNK
# Most junk that is missed is still left to the classifier. Film is not, and one missed cell of a
# thick area would bend the background far around it.
_LEAST_LOG_ODDS = np.full((len(Junk), 1, 1), ACTIVATION_ONE // 2, np.int16)
_LEAST_LOG_ODDS[Junk.FILM], _LEAST_LOG_ODDS[Junk.THICK] = 0, -ACTIVATION_ONE
_FILAMENT_SCALE = 2.5  # filaments are judged as particles of so many widths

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
    """Which of the `AUTO_MASKS` are made, and the user's own."""

    kinds: tuple[str, ...] = AUTO_MASKS
    files: MaskFiles | None = None
    among_filaments: bool = False

    def apply(
        self,
        backend: Backend,
        source: Image,
        pixels: NDArray[np.float32],
        step_px: float,
        diameter_px: float,
        bright: bool,
    ) -> Masked:
        """Prepare and mask working `pixels`, each of which is `step_px` of the source's."""
        masked = self.automatic(backend, pixels, diameter_px, bright)
        if self.files:
            masked.mask[self.files.covered(source, step_px, masked.prepared.shape_yx)] = True
        return masked

    def automatic(
        self, backend: Backend, pixels: NDArray[np.float32], diameter_px: float, bright: bool
    ) -> Masked:
        """As `apply`, without the user's masks."""
        diameter_px *= _FILAMENT_SCALE if self.among_filaments else 1
        outputs = _JUNK_AMONG_FILAMENTS if self.among_filaments else _JUNK
        junk: dict[str, Any] = {}
        if learned := [kind for kind in outputs if kind in self.kinds]:
            cell_px = cell_px_for(diameter_px, pixels.shape)
            log_odds = junk_log_odds(backend, pixels, cell_px, bright)
            is_junk = np.ascontiguousarray(log_odds.transpose(2, 0, 1)) > _LEAST_LOG_ODDS
            junk = {kind: is_junk[outputs[kind]].any(axis=0) for kind in learned}
        # Of dark foil, some cells may count only as film. Left in, they would bend the background.
        blanked = [junk[kind] for kind in (PADDING, THICK, FILM) if kind in junk]
        thick = functools.reduce(np.logical_or, blanked) if blanked else None
        prepared = prepare(
            pixels, diameter_px, bright, blank_padding=PADDING in self.kinds, thick=thick
        )
        cells = prepared.padding | junk.pop(PADDING, False)
        by_kind = {PADDING: cells}
        for kind, own in junk.items():  # a cell counts as the first of its kinds
            by_kind[kind], cells = own & ~cells, cells | own
        return Masked(prepared, by_kind, prepared.as_pixels(cells))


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
