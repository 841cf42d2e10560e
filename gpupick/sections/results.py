"""What detection finds in a section, and the files that hold it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.formats.output import atomic_output, atomic_path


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
    """(n, 2) `xy`, column and row from 0, by falling `score`. From `threshold` they are likely."""

    xy: NDArray[np.float64]
    score: NDArray[np.float64]
    threshold: float

    @property
    def likely_xy(self) -> NDArray[np.float64]:
        return self.xy[self.score >= self.threshold]

    def summary(self) -> str:
        return f"{len(self.xy)} points, {len(self.likely_xy)} scoring {self.threshold:.2f} or more"

    def save(self, folder: str | Path, name: str) -> None:
        """Write NAME_synapses.csv."""
        with atomic_output(Path(folder, f"{name}_synapses.csv")) as file:
            table = np.c_[self.xy, self.score]
            np.savetxt(file, table, "%.1f,%.1f,%.7f", header="x,y,score", comments="")
