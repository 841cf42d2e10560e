"""Reads and writes the optics and CTF parameters in a list of micrographs."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpupick.errors import InputError
from gpupick.formats.coordinates import cryosparc
from gpupick.formats.coordinates.relion import GROUP, NAME, PIXEL_SIZE, with_optics
from gpupick.formats.coordinates.star import star_lines

VOLTAGE, ABERRATION, AMPLITUDE_CONTRAST = (
    "rlnVoltage",
    "rlnSphericalAberration",
    "rlnAmplitudeContrast",
)
_OPTICS_BEFORE_3_1 = (VOLTAGE, ABERRATION, AMPLITUDE_CONTRAST, PIXEL_SIZE)
_DROPPED_IN_3_1 = ("rlnMagnification", "rlnDetectorPixelSize")
_NOT_OWN = (NAME, GROUP, *_OPTICS_BEFORE_3_1, *_DROPPED_IN_3_1)
_GROUP_NAME = "rlnOpticsGroupName"
ASSUMED_OPTICS = {VOLTAGE: "300", ABERRATION: "2.7", AMPLITUDE_CONTRAST: "0.1"}
# Columns that name a file, such as rlnCtfImage, describe the micrograph and no particle.
_CTF = re.compile(r"rln(defocus|ctf|phaseshift).*(?<!image)(?<!spectrum)", re.IGNORECASE)
_DEFOCUS_AXES = ("rlnDefocusU", "rlnDefocusV")
_SPELLING = {
    name.lower(): name
    for name in (NAME, GROUP, *_OPTICS_BEFORE_3_1, *_DEFOCUS_AXES, "rlnDefocusAngle")
}


@dataclass(frozen=True)
class Acquisition:
    """The columns of a micrograph's optics group and of its own row, as unparsed text."""

    optics: dict[str, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)

    @property
    def ctf(self) -> dict[str, str]:
        return {column: text for column, text in self.columns.items() if _CTF.fullmatch(column)}

    @property
    def voltage_kv(self) -> float | None:
        return float(self.optics[VOLTAGE]) if VOLTAGE in self.optics else None

    @property
    def defocus_um(self) -> float | None:
        """The larger of the two axes."""
        axes = [float(self.columns[c]) for c in _DEFOCUS_AXES if c in self.columns]
        return max(axes) / 1e4 if axes else None

    @property
    def fit_angstrom(self) -> float | None:
        """The resolution up to which the CTF was fitted."""
        fits = (text for c, text in self.columns.items() if c.lower() == "rlnctfmaxresolution")
        return next(map(float, fits), None)


def read_acquisitions(inputs: Iterable[str | Path]) -> dict[str, Acquisition]:
    """Return the acquisitions in the .star and .cs inputs, keyed by micrograph name as listed."""
    readers = {".star": _read_star, ".cs": _read_exposures}
    lists = (path for path in map(Path, inputs) if path.suffix.lower() in readers)
    each = (readers[path.suffix.lower()](path) for path in lists if path.is_file())
    return {name: one for pairs in each for name, one in pairs}


def _read_exposures(path: Path) -> Iterator[tuple[str, Acquisition]]:
    for name, row in cryosparc.read_ctf(path):
        optics = {column: row.pop(column) for column in _OPTICS_BEFORE_3_1 if column in row}
        yield name, Acquisition(optics, row)


def _read_star(path: Path) -> Iterator[tuple[str, Acquisition]]:
    for rows, groups in with_optics(path, growing=True):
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
            own = {column: text for column, text in row.items() if column not in _NOT_OWN}
            acquisition = Acquisition(optics, own)
            for column in (*acquisition.ctf, *optics.keys() & _OPTICS_BEFORE_3_1):
                _require_number(path, column, (optics | own)[column])
            yield row[NAME], acquisition


def optics_groups(optics: Sequence[dict[str, str]]) -> tuple[list[dict[str, str]], list[str]]:
    """Return the rows of an optics block, and each micrograph's number in it.

    Micrographs whose optics agree in all columns share a group.
    """
    distinct = {frozenset(one.items()): one for one in optics}
    in_order = sorted(distinct, key=lambda key: float(distinct[key].get(GROUP, 1)))
    number_of = {key: str(number) for number, key in enumerate(in_order, 1)}
    groups: list[dict[str, str]] = []
    for key, number in number_of.items():
        name = distinct[key].get(_GROUP_NAME, f"opticsGroup{number}")
        if any(group[_GROUP_NAME] == name for group in groups):
            name += f"_{number}"
        own = {_GROUP_NAME: name, GROUP: number}
        groups.append(own | distinct[key] | own)
    return groups, [number_of[frozenset(one.items())] for one in optics]


def micrographs_star(acquisitions: Mapping[str, Acquisition]) -> bytes:
    """Return a RELION 3.1 micrographs STAR file. A missing value is written as 0."""

    def table(rows: Sequence[Mapping[str, str]], *first: str) -> dict[str, list[str]]:
        columns = dict.fromkeys([*first, *(column for row in rows for column in row)])
        return {column: [row.get(column, "0") for row in rows] for column in columns}

    groups, numbers = optics_groups([one.optics for one in acquisitions.values()])
    each = zip(acquisitions.items(), numbers, strict=True)
    rows = [{NAME: name, GROUP: number} | one.columns for (name, one), number in each]
    blocks = {"optics": table(groups, _GROUP_NAME, GROUP), "micrographs": table(rows, NAME, GROUP)}
    return b"".join(star_lines(blocks))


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
