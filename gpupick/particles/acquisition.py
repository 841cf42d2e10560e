"""What a RELION micrographs STAR says of how each micrograph was taken: its optics and its CTF."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gpupick.errors import InputError
from gpupick.formats.coordinates.relion import GROUP, NAME, PIXEL_SIZE, with_optics

VOLTAGE, ABERRATION, AMPLITUDE_CONTRAST = (
    "rlnVoltage",
    "rlnSphericalAberration",
    "rlnAmplitudeContrast",
)
_OPTICS_BEFORE_3_1 = (VOLTAGE, ABERRATION, AMPLITUDE_CONTRAST, PIXEL_SIZE)
_DROPPED_IN_3_1 = ("rlnMagnification", "rlnDetectorPixelSize")
# Columns that name a file, such as rlnCtfImage, describe the micrograph and no particle.
_CTF = re.compile(r"rln(defocus|ctf|phaseshift).*(?<!image)(?<!spectrum)", re.IGNORECASE)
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
    return {name: one for path in lists if path.is_file() for name, one in _read(path)}


def _read(path: Path) -> Iterator[tuple[str, Acquisition]]:
    for rows, groups in with_optics(path):
        if NAME not in rows:
            continue
        for number, row in zip(
            rows.numbers(GROUP, 1), map(_respelled, rows.records()), strict=True
        ):
            if groups and number not in groups:
                raise InputError(
                    f"{path}: {row[NAME]} is in optics group {number:g}, which data_optics lacks; "
                    "add the group"
                )
            optics = _respelled(groups[number].columns) if groups else {}
            optics |= {column: row[column] for column in _OPTICS_BEFORE_3_1 if column in row}
            optics = {c: text for c, text in optics.items() if c not in _DROPPED_IN_3_1}
            ctf = {column: text for column, text in row.items() if _CTF.fullmatch(column)}
            for column in (*ctf, *optics.keys() & _OPTICS_BEFORE_3_1):
                _require_number(path, column, (optics | ctf)[column])
            yield row[NAME], Acquisition(optics, ctf)


def _respelled(row: dict[str, str]) -> dict[str, str]:
    return {_SPELLING.get(column.lower(), column): text for column, text in row.items()}


def _require_number(path: Path, column: str, text: str) -> None:
    try:
        float(text)
    except ValueError:
        raise InputError(f"{path}: {column} holds {text!r}; give a number") from None


def wavelength_angstrom(voltage_kv: float) -> float:
    volts = 1e3 * voltage_kv
    return 12.2643 / math.sqrt(volts * (1 + 0.978466e-6 * volts))
