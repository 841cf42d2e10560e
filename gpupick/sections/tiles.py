"""Cutting a working image into tiles, and the filters that consume a tile's margin."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

TILE_PX = 512


class Tile(NamedTuple):
    """A rectangle that indexes an image, as in `image[tile]`."""

    rows: slice
    columns: slice

    @property
    def corner_xy(self) -> tuple[int, int]:
        return self.columns.start, self.rows.start

    def with_margin(self, image: NDArray[Any], margin_px: int) -> NDArray[Any]:
        """Return the tile and its surroundings. Past the image's edge lies its mirror image."""
        spans = [(side.start - margin_px, side.stop + margin_px) for side in self]
        inside = image[tuple(slice(max(start, 0), stop) for start, stop in spans)]
        missing = [
            (max(-start, 0), max(stop - size, 0))
            for (start, stop), size in zip(spans, image.shape, strict=True)
        ]
        return np.pad(inside, missing, "symmetric")


def tiles_of(shape_yx: tuple[int, ...], tile_px: int = TILE_PX) -> list[Tile]:
    """Return tiles of nearly equal size, none much larger than `tile_px`, in reading order."""
    sides = []
    for size in shape_yx:
        count = max(1, round(size / tile_px))
        edges = [size * i // count for i in range(count + 1)]
        sides.append([slice(*pair) for pair in itertools.pairwise(edges)])
    return [Tile(*pair) for pair in itertools.product(*sides)]


def blurred(image: NDArray[np.float32], spacing_px: int = 1) -> NDArray[np.float32]:
    """Smooth with the binomial filter 1 4 6 4 1. Each side loses twice the taps' spacing."""
    for _ in range(2):
        size = len(image) - 4 * spacing_px
        a, b, c, d, e = (image[i * spacing_px :][:size] for i in range(5))
        image = ((a + e + 4 * (b + d) + 6 * c) / 16).T
    return image


def trimmed(image: NDArray[Any], margin_px: int) -> NDArray[Any]:
    """Return (..., h, w) pixels without a margin."""
    height, width = image.shape[-2:]
    return image[..., margin_px : height - margin_px, margin_px : width - margin_px]
