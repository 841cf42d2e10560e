"""Training data: tiles of working images, with a target and a weight for each pixel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.sections.tiles import Tile, tiles_of, trimmed

MARGIN_PX = 64  # no classifier looks farther
_TILE_PX = 256
_MAX_TILES = 96  # bounds training's time and memory
_LOOK_ALIKE_WEIGHT = 30


@dataclass(frozen=True, eq=False)
class LabelledTile:
    """`target` is (h, w) in 0..1. `weight` is 0 where nothing is known, and above 1 on look-alikes.

    `grey` has a margin of MARGIN_PX.
    """

    grey: NDArray[np.uint8]
    target: NDArray[np.float32]
    weight: NDArray[np.float32]

    def grey_with_margin(self, margin_px: int) -> NDArray[np.uint8]:
        return trimmed(self.grey, MARGIN_PX - margin_px)


@dataclass(frozen=True, eq=False)
class LabelledSection:
    """One section on the working grid. `target` is in 0..255."""

    grey: NDArray[np.uint8]
    target: NDArray[np.uint8]
    is_known: NDArray[np.bool_]
    is_look_alike: NDArray[np.bool_]

    def cut(self, tile: Tile) -> LabelledTile:
        weight = np.where(self.is_look_alike[tile], _LOOK_ALIKE_WEIGHT, self.is_known[tile])
        grey = tile.with_margin(self.grey, MARGIN_PX)
        return LabelledTile(
            grey, np.divide(self.target[tile], 255, dtype=np.float32), weight.astype(np.float32)
        )


def choose_tiles(
    sections: Sequence[LabelledSection], rng: np.random.Generator
) -> list[LabelledTile]:
    """Return the labelled tiles in random order. If there are too many, prefer those with marks."""
    marked, unmarked = [], []
    for section in sections:
        for tile in tiles_of(section.grey.shape, _TILE_PX):
            is_known = section.is_known[tile]
            if section.is_look_alike[tile].any() or (section.target[tile][is_known] > 127).any():
                marked.append((section, tile))
            elif is_known.any():
                unmarked.append((section, tile))
    n_marked = min(len(marked), _MAX_TILES - min(len(unmarked), _MAX_TILES // 4))
    chosen = [marked[i] for i in rng.permutation(len(marked))[:n_marked]]
    chosen += [unmarked[i] for i in rng.permutation(len(unmarked))[: _MAX_TILES - n_marked]]
    return [section.cut(tile) for section, tile in chosen]


def shares_of(count: int, masses: Sequence[float]) -> list[int]:
    """Split a count in proportion to the masses."""
    running = np.cumsum([0.0, *masses])
    return np.diff(np.rint(running * count / max(running[-1], 1e-30))).astype(int).tolist()
