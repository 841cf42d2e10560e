"""What training sees: tiles of working images, with a target and a weight for each pixel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.formats import Picks
from gpupick.imaging.scale import to_working, working_share
from gpupick.sections.labels import Marks
from gpupick.sections.tiles import Tile, tiles_of, trimmed

MARGIN_PX = 64  # no classifier looks farther
_TILE_PX = 256
_MAX_PATCHES = 96  # bounds training's time and memory
_LOOK_ALIKE_WEIGHT = 30


@dataclass(frozen=True, eq=False)
class Patch:
    """`target` is (h, w) in 0..1. `weight` is 0 where nothing is known, and above 1 on look-alikes.

    `grey` has a margin of MARGIN_PX.
    """

    grey: NDArray[np.uint8]
    target: NDArray[np.float32]
    weight: NDArray[np.float32]

    def grey_with_margin(self, margin_px: int) -> NDArray[np.uint8]:
        return trimmed(self.grey, MARGIN_PX - margin_px)


@dataclass(frozen=True, eq=False)
class Lesson:
    """One section on the working grid. `target` is in 0..255."""

    grey: NDArray[np.uint8]
    target: NDArray[np.uint8]
    is_known: NDArray[np.bool_]
    is_look_alike: NDArray[np.bool_]

    def patch(self, tile: Tile) -> Patch:
        weight = np.where(self.is_look_alike[tile], _LOOK_ALIKE_WEIGHT, self.is_known[tile])
        grey = tile.with_margin(self.grey, MARGIN_PX)
        return Patch(
            grey, np.divide(self.target[tile], 255, dtype=np.float32), weight.astype(np.float32)
        )


def choose_patches(lessons: Sequence[Lesson], rng: np.random.Generator) -> list[Patch]:
    """Return the labelled tiles in random order. Of too many, those with marks mostly stay."""
    marked, unmarked = [], []
    for lesson in lessons:
        for tile in tiles_of(lesson.grey.shape, _TILE_PX):
            is_known = lesson.is_known[tile]
            if lesson.is_look_alike[tile].any() or (lesson.target[tile][is_known] > 127).any():
                marked.append((lesson, tile))
            elif is_known.any():
                unmarked.append((lesson, tile))
    n_marked = min(len(marked), _MAX_PATCHES - min(len(unmarked), _MAX_PATCHES // 4))
    chosen = [marked[i] for i in rng.permutation(len(marked))[:n_marked]]
    chosen += [unmarked[i] for i in rng.permutation(len(unmarked))[: _MAX_PATCHES - n_marked]]
    return [lesson.patch(tile) for lesson, tile in chosen]


def within(
    marks: Marks, reach_px: float, step_px: float, shape_yx: tuple[int, ...]
) -> NDArray[np.bool_]:
    """Return the working pixels that are no farther from a mark than the reach, in those pixels."""
    from scipy.ndimage import distance_transform_edt

    if isinstance(marks, Picks):
        marked = np.zeros(shape_yx, np.bool_)
        x, y = np.rint(to_working(marks.xy, step_px)).astype(int).T
        marked[y.clip(0, shape_yx[0] - 1), x.clip(0, shape_yx[1] - 1)] = True
    else:
        marked = working_share(marks, step_px) > 127
    near, margin_px = np.zeros_like(marked), int(reach_px) + 1
    for tile in tiles_of(shape_yx):
        if (around := tile.with_margin(marked, margin_px)).any():
            near[tile] = trimmed(distance_transform_edt(~around), margin_px) <= reach_px
    return near


def shares_of(count: int, masses: Sequence[float]) -> list[int]:
    """Split a count in proportion to the masses."""
    running = np.cumsum([0.0, *masses])
    return np.diff(np.rint(running * count / max(running[-1], 1e-30))).astype(int).tolist()
