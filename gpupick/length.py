"""A length as a user gives it."""

from typing import NamedTuple

from gpupick.errors import UsageError


class Length(NamedTuple):
    """In Å or in stored pixels. At most one of the two is set."""

    angstrom: float | None = None
    px: float | None = None

    def __str__(self) -> str:
        return f"{self.px:.10g}px" if self.angstrom is None else f"{self.angstrom:.10g}A"

    def in_px(self, name: str, pixel_size_angstrom: float | None) -> float:
        """Return the length in pixels. `name` names the micrograph in an error."""
        if not self.angstrom:
            return self.px or 0.0
        if pixel_size_angstrom is None:
            raise UsageError(
                f"{name}: its pixel size is unknown, so {self.angstrom:g} Å cannot be turned into "
                "pixels; give `pixel_size_angstrom`, or the length in pixels"
            )
        return self.angstrom / pixel_size_angstrom
