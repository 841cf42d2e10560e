"""What to simulate."""

from dataclasses import dataclass
from math import inf

from gpupick.errors import UsageError

from .density_map import DensityMap
from .shapes import SHAPES


@dataclass(frozen=True)
class Specimen:
    """The settings of a simulated micrograph.

    `particle` is a name in `SHAPES` or a map; `diameter_angstrom` is its largest extent.
    `top_view_share` of None gives uniform views. Otherwise that share of the particles, on average,
    is seen along its z axis and the rest from the side.
    `snr` is the power of one particle's image at 1.5 µm defocus, per area of its disc, over the
    variance of the shot noise in 4 Å pixels. Pixel size and crowding therefore do not change its
    meaning, and as in a microscope a smaller particle or a lower defocus is harder to see.
    `contaminants` are ice blobs of about the particle's size; `large_contaminants` are 2 to 4
    diameters across.
    """

    shape_yx: tuple[int, int] = (1024, 1024)
    pixel_size_angstrom: float = 4.0
    diameter_angstrom: float = 150.0
    particle: str | DensityMap = "globular"
    top_view_share: float | None = None
    count: int = 150
    defocus_um: float = 1.5
    snr: float = 0.2
    contaminants: int = 0
    large_contaminants: int = 0

    def __post_init__(self) -> None:
        for name in ("pixel_size_angstrom", "diameter_angstrom"):
            if not 0 < getattr(self, name) < inf:
                raise UsageError(f"{name} is {getattr(self, name)}; give a number above 0")
        for name in ("count", "defocus_um", "snr", "contaminants", "large_contaminants"):
            if not 0 <= getattr(self, name) < inf:
                raise UsageError(f"{name} is {getattr(self, name)}; give 0 or more")
        if self.top_view_share is not None and not 0 <= self.top_view_share <= 1:
            raise UsageError(f"top_view_share is {self.top_view_share}; give 0 to 1, or None")
        if isinstance(self.particle, str) and self.particle not in SHAPES:
            raise UsageError(f"no particle is named {self.particle!r}; use {', '.join(SHAPES)}")
        if not 2 <= self.diameter_px < min(self.shape_yx) - 1:
            raise UsageError(
                f"the particle is {self.diameter_px:.1f} px across; it must be at least 2 px"
                f" and fit in an image of shape {self.shape_yx}"
            )

    @property
    def diameter_px(self) -> float:
        return self.diameter_angstrom / self.pixel_size_angstrom
