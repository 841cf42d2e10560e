"""What detection finds in a section, and the files and pictures that show it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.drawing import GREEN, Circles
from gpupick.drawing import save_overlay as save_circles
from gpupick.drawing.overlay import save_tinted
from gpupick.formats.output import atomic_output, atomic_path
from gpupick.imaging.grey_levels import working_grey
from gpupick.imaging.scale import to_working, working_share
from gpupick.sections.opening import ImageLike, one_section

_MAX_SIDE_PX = 2048
_CIRCLE_PX = 28


@dataclass(frozen=True, eq=False)
class Membranes:
    """`probability` has the section's shape, with 255 for 1."""

    probability: NDArray[np.uint8]
    threshold: float

    @property
    def mask(self) -> NDArray[np.bool_]:
        return self.probability >= int(np.ceil(255 * self.threshold))

    def summary(self) -> str:
        return f"{np.count_nonzero(self.mask) / self.probability.size:.1%} membrane"

    def save(self, folder: str | Path, name: str) -> None:
        """Write NAME_membranes.png and NAME_probability.tif."""
        import tifffile
        from PIL import Image

        with atomic_path(Path(folder, f"{name}_probability.tif")) as path:
            tifffile.imwrite(path, self.probability, photometric="minisblack")
        bits = np.packbits(self.mask, axis=1).tobytes()
        with atomic_output(Path(folder, f"{name}_membranes.png")) as file:
            Image.frombytes("1", self.probability.shape[::-1], bits).save(file, "png")


@dataclass(frozen=True, eq=False)
class Synapses:
    """`xy` is (n, 2) column and row from 0, by falling `score`. All scores reach `threshold`."""

    xy: NDArray[np.float64]
    score: NDArray[np.float64]
    threshold: float

    def summary(self) -> str:
        return f"{len(self.xy)} synapses scoring {self.threshold:.2f} or more"

    def save(self, folder: str | Path, name: str) -> None:
        """Write NAME_synapses.csv."""
        with atomic_output(Path(folder, f"{name}_synapses.csv")) as file:
            table = np.c_[self.xy, self.score]
            np.savetxt(file, table, "%.1f,%.1f,%.7f", header="x,y,score", comments="")


def save_overlay(path: str | Path, image: ImageLike, found: Membranes | Synapses) -> None:
    """Write a PNG of at most 2,048 px a side, with membranes tinted or synapses circled."""
    section = one_section(image)
    step_px = max(max(section.shape_yx) / _MAX_SIDE_PX, 1)
    grey = working_grey(section, step_px)
    if isinstance(found, Membranes):
        save_tinted(path, grey, working_share(found.mask, step_px), GREEN)
        return
    circles = Circles(f"score from {found.threshold:.2f}", to_working(found.xy, step_px), GREEN)
    save_circles(path, grey, [circles], _CIRCLE_PX, title=section.name, max_side_px=_MAX_SIDE_PX)
