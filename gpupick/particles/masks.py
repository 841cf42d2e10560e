"""The mask step: where in a prepared micrograph nothing is picked, and nothing is learned.

Padding, thick areas and film are blanked too. Other masks only remove picks.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import preparation as flags
from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.network import ACTIVATION_ONE
from gpupick.backends.preparation import JunkRule, Preparation, Prepared, cell_px_for
from gpupick.backends.protocol import Backend, BackendArray
from gpupick.compiling import compiled
from gpupick.general import weights
from gpupick.general.junk import Junk
from gpupick.imaging.image import Image
from gpupick.imaging.mask_files import MaskFiles
from gpupick.imaging.scale import not_finite

AUTO_MASKS = PADDING, THICK, FILM, CONTAMINANTS = ("padding", "thick areas", "film", "contaminants")
FILAMENT_MASKS = PADDING, THICK, FILM  # filaments that cross or bundle look like contaminants
_FLAGS = {
    PADDING: flags.PADDING,
    THICK: flags.THICK,
    FILM: flags.FILM,
    CONTAMINANTS: flags.CONTAMINANT,
}
_JUNK = {
    THICK: [Junk.THICK],
    FILM: [Junk.FILM],
    CONTAMINANTS: [Junk.CONTAMINANT, Junk.CRYSTALLINE, Junk.AGGREGATE, Junk.FILAMENT],
}
# A bad row of the detector would be traced as a filament, but hides no particle.
_JUNK_AMONG_FILAMENTS = {PADDING: [Junk.DEFECT]} | _JUNK
# The classifier can still reject most junk that the mask misses, but not film. And one missed cell
# of a thick area would distort the background far around it. So both have lower thresholds.
_LEAST_LOG_ODDS = dict.fromkeys(Junk, ACTIVATION_ONE // 2) | {
    Junk.FILM: 0,
    Junk.THICK: -ACTIVATION_ONE,
}
_FILAMENT_SCALE = 2.5  # filaments are masked as if they were particles this many widths across

_LEAST_LABELS = 3  # fewer labels on junk may be misclicks
_DENSITY_SHARE = 0.5  # of the labels' density elsewhere

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Masked:
    """Prepared (1, h, w) `channels` and their cells' flags. `covered` is the user's (h, w) mask.

    While an image is picked, its channels stay on the backend.
    """

    channels: BackendArray
    cells: NDArray[np.uint8]
    cell_px: int
    covered: Mask | None = None

    @functools.cached_property
    def mask(self) -> Mask:
        """(h, w), and True where nothing is picked."""
        junk = self.as_pixels(self.cells & ~np.uint8(flags.COVERED) > 0)
        return junk if self.covered is None else junk | self.covered

    @functools.cached_property
    def n_unmasked(self) -> int:
        return self.mask.size - int(np.count_nonzero(self.mask))

    @property
    def is_finite(self) -> bool:
        return not self.cells[0, 0] & flags.NOT_FINITE

    def junk(self, kind: str) -> Mask:
        """Return the cells of one of the `AUTO_MASKS`. A cell with several counts as the first."""
        return self.cells & (2 * _FLAGS[kind] - 1) == _FLAGS[kind]

    def kinds_in(self, area: Mask) -> list[str]:
        """Return those of the `AUTO_MASKS` that reach into an (h, w) area."""
        each = ((kind, self.as_pixels(self.cells & flag > 0)) for kind, flag in _FLAGS.items())
        return [kind for kind, pixels in each if pixels[area].any()]

    def as_pixels(self, cells: Mask) -> Mask:
        pixels = np.zeros(self.channels.shape[1:], bool)
        _fill_cells(cells, self.cell_px, pixels)
        return pixels

    def blanked(self) -> NDArray[np.uint8]:
        """Return the channels, neutral under the mask."""
        return np.where(self.mask, np.uint8(NEUTRAL_GREY), self.channels)


@dataclass(frozen=True, eq=False)
class MaskedBatch:
    """Images of one shape that a backend is preparing."""

    prepared: Prepared
    cell_px: int
    covered: Sequence[Mask | None]

    def each(self, channels: BackendArray, cells: NDArray[np.uint8]) -> list[Masked]:
        """Split the batch, once its cells are on the host."""
        return [
            Masked(channels[i], cells[i], self.cell_px, own) for i, own in enumerate(self.covered)
        ]


@dataclass(frozen=True)
class Masking:
    """Which of the `AUTO_MASKS` are made, and the user's own."""

    kinds: tuple[str, ...] = AUTO_MASKS
    files: MaskFiles | None = None
    among_filaments: bool = False

    def covered(self, source: Image, step_px: float, shape_yx: tuple[int, int]) -> Mask | None:
        """Return the user's mask at the working scale, where a pixel is `step_px` stored pixels."""
        return self.files.covered(source, step_px, shape_yx) if self.files else None

    def start(
        self,
        backend: Backend,
        images: Sequence[BackendArray],
        diameter_px: float,
        bright: bool = False,
        covered: Sequence[Mask | None] = (None,),
    ) -> MaskedBatch:
        """Prepare and mask working images of one shape, without waiting for the backend."""
        diameter_px *= _FILAMENT_SCALE if self.among_filaments else 1
        cell_px = cell_px_for(diameter_px, images[0].shape)
        preparation = _preparation(self.kinds, self.among_filaments, cell_px, bright)
        known = None
        if covered[0] is not None:
            rows, columns = preparation.cells_shape(images[0].shape)
            centres = np.array(covered)[:, cell_px // 2 :: cell_px, cell_px // 2 :: cell_px]
            known = centres[:, :rows, :columns] * np.uint8(flags.COVERED)
        return MaskedBatch(backend.prepare(images, preparation, known), cell_px, covered)

    def apply(
        self,
        backend: Backend,
        source: Image,
        pixels: BackendArray,
        step_px: float,
        diameter_px: float,
        bright: bool = False,
    ) -> Masked:
        """Prepare and mask one working image, and bring it to the host."""
        covered = self.covered(source, step_px, pixels.shape)
        batch = self.start(backend, [pixels], diameter_px, bright, [covered])
        (masked,) = batch.each(*backend.download(batch.prepared.channels, batch.prepared.cells))
        if not masked.is_finite:
            raise not_finite(source)
        return masked


PADDING_ALONE = Masking((PADDING,))


@functools.cache
def _preparation(
    kinds: tuple[str, ...], among_filaments: bool, cell_px: int, bright: bool
) -> Preparation:
    rules = tuple(
        JunkRule(output, _LEAST_LOG_ODDS[output], _FLAGS[kind])
        for kind, outputs in (_JUNK_AMONG_FILAMENTS if among_filaments else _JUNK).items()
        for output in outputs
        if kind in kinds
    )
    return Preparation(
        cell_px, bright, PADDING in kinds, weights.load("junk") if rules else None, rules
    )


@compiled
def _fill_cells(cells: Mask, cell_px: int, pixels: Mask) -> None:
    (rows, columns), (height, width) = cells.shape, pixels.shape
    for row in range(rows):
        for column in range(columns):
            if cells[row, column]:
                right = width if column == columns - 1 else (column + 1) * cell_px
                for y in range(row * cell_px, height if row == rows - 1 else (row + 1) * cell_px):
                    for x in range(np.uint64(column * cell_px), np.uint64(right)):
                        pixels[y, x] = True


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
        n_on_junk, junk_px = count(m.as_pixels(m.junk(kind)) for m, _ in labelled)
        if n_on_junk >= _LEAST_LABELS and n_on_junk * ice_px >= _DENSITY_SHARE * n_on_ice * junk_px:
            wanted.append(kind)
    return wanted
