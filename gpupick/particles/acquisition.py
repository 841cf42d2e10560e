"""What a RELION micrographs STAR says of how each micrograph was taken: its optics and its CTF."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from gpupick.errors import InputError
from gpupick.formats import read_star
from gpupick.formats.coordinates.relion import GROUP, NAME, PIXEL_SIZE

VOLTAGE, ABERRATION, AMPLITUDE_CONTRAST = (
    "rlnVoltage",
    "rlnSphericalAberration",
    "rlnAmplitudeContrast",
)
_OPTICS_BEFORE_3_1 = (VOLTAGE, ABERRATION, AMPLITUDE_CONTRAST, PIXEL_SIZE)
_DROPPED_IN_3_1 = ("rlnMagnification", "rlnDetectorPixelSize")
_CTF_PREFIXES = ("rlndefocus", "rlnctf", "rlnphaseshift")
_DEFOCUS_AXES = ("rlnDefocusU", "rlnDefocusV")
_SPELLING = {
    name.lower(): name
    for name in (NAME, GROUP, *_OPTICS_BEFORE_3_1, *_DEFOCUS_AXES, "rlnDefocusAngle")
}


@dataclass(frozen=True)
class Acquisition:
    """The columns of a micrograph's optics group, and its own CTF columns, as they were written."""

    optics: dict[str, str] = field(default_factory=dict)
    ctf: dict[str, str] = field(default_factory=dict)

    @property
    def voltage_kv(self) -> float | None:
        return float(self.optics[VOLTAGE]) if VOLTAGE in self.optics else None

    @property
    def defocus_um(self) -> float | None:
        """The larger of the two axes."""
        axes = [float(self.ctf[c]) for c in _DEFOCUS_AXES if c in self.ctf]
        return max(axes) / 1e4 if axes else None


def read_acquisitions(inputs: Iterable[str]) -> dict[str, Acquisition]:
    """Return, by listed name, the micrographs of those inputs that are STAR files."""
    lists = (Path(item) for item in inputs if item.lower().endswith(".star"))
    return {name: one for path in lists if path.is_file() for name, one in _read(path).items()}


def _read(path: Path) -> dict[str, Acquisition]:
    blocks = {
        block.lower(): {_SPELLING.get(name.lower(), name): cells for name, cells in table.items()}
        for block, table in read_star(path).items()
    }
    groups = {_number(path, row, GROUP): row for row in _rows(blocks.pop("optics", {}))}
    found = {}
    for row in (row for table in blocks.values() if NAME in table for row in _rows(table)):
        number = _number(path, row, GROUP)
        if groups and number not in groups:
            raise InputError(
                f"{path}: {row[NAME]} is in optics group {number:g}, which data_optics lacks; "
                "add the group"
            )
        own = {column: row[column] for column in _OPTICS_BEFORE_3_1 if column in row}
        optics = {
            c: v for c, v in (groups.get(number, {}) | own).items() if c not in _DROPPED_IN_3_1
        }
        # Columns that name a file, such as rlnCtfImage, describe the micrograph and no particle.
        ctf = {
            column: value
            for column, value in row.items()
            if column.lower().startswith(_CTF_PREFIXES)
            and not column.lower().endswith(("image", "spectrum"))
        }
        for column in (*ctf, *optics.keys() & _OPTICS_BEFORE_3_1):
            _number(path, optics | ctf, column)
        found[row[NAME]] = Acquisition(optics, ctf)
    return found


def _rows(table: dict[str, list[str]]) -> list[dict[str, str]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def _number(path: Path, row: dict[str, str], column: str) -> float:
    try:
        return float(row.get(column, 1))
    except ValueError:
        raise InputError(f"{path}: {column} holds {row[column]!r}; give a number") from None


def wavelength_angstrom(voltage_kv: float) -> float:
    volts = 1e3 * voltage_kv
    return 12.2643 / math.sqrt(volts * (1 + 0.978466e-6 * volts))
