"""RELION's STAR files, versions 3.0 to 5: coordinates, particles and lists of micrographs."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.coordinates.filaments import (
    FLIP_RATIO,
    PSI_PRIOR,
    START_END_MARK,
    START_END_SUFFIX,
    TILT_PRIOR,
    from_start_end,
)
from gpupick.formats.coordinates.label_set import NO_SCORE, LabelSet, by_micrograph, picks_from
from gpupick.formats.coordinates.rows import NotCoordinatesError, Rows, formatted, numbered_lines
from gpupick.formats.coordinates.star import loop_header, star_lines, star_rows
from gpupick.formats.filaments import TRACK_LENGTH, TUBE_ID
from gpupick.formats.images import TIFF
from gpupick.formats.micrograph import Micrograph, project_root, relion_name
from gpupick.formats.picks import CLASS_NUMBER, Picks

NOT_SET = -999.0
NAME = "rlnMicrographName"
GROUP, PIXEL_SIZE = "rlnOpticsGroup", "rlnMicrographPixelSize"
COORDINATE_FILE = "rlnMicrographCoordinates"
X, Y, SCORE, PSI = "rlnCoordinateX", "rlnCoordinateY", "rlnAutopickFigureOfMerit", "rlnAnglePsi"
# `Picks.columns` holds those that any row sets.
FURTHER_COLUMNS = {CLASS_NUMBER: np.int64, TUBE_ID: np.int64}
HELICAL_COLUMNS = (TRACK_LENGTH, TILT_PRIOR, FLIP_RATIO)  # kept if all rows of filaments set them


class CoordinateListError(NotCoordinatesError):
    """The file lists coordinate files, like autopick.star, and holds no coordinates itself."""


class OpticsGroup(NamedTuple):
    columns: dict[str, str]  # as they were written
    pixel_size_angstrom: float  # of the micrographs, or 0


def with_optics(
    path: Path, growing: bool = False
) -> Iterator[tuple[Rows, dict[float, OpticsGroup]]]:
    """Yield every table but the optics, each with the file's optics groups by their numbers."""
    groups: dict[float, OpticsGroup] | None = None
    for rows in star_rows(path, growing):
        if rows.block.lower() == "optics":
            groups = (groups or {}) | _groups([rows])
            continue
        if groups is None and GROUP in rows:  # some programs write the optics last
            groups = _groups(t for t in star_rows(path, growing) if t.block.lower() == "optics")
        yield rows, groups or {}


def _groups(tables: Iterable[Rows]) -> dict[float, OpticsGroup]:
    return {
        number: OpticsGroup(columns, size)
        for rows in tables
        for number, columns, size in zip(
            rows.numbers(GROUP, 1), rows.records(), rows.numbers(PIXEL_SIZE, 0.0), strict=True
        )
    }


def _pixel_sizes(rows: Rows, groups: dict[float, OpticsGroup]) -> NDArray[np.float64]:
    """Return each row's micrograph pixel size in Å, or 0."""
    if (sizes := rows.numbers(PIXEL_SIZE, 0.0)).any() or not groups:
        return sizes
    numbers = rows.numbers(GROUP, 1).tolist()
    return np.array([groups[n].pixel_size_angstrom if n in groups else 0.0 for n in numbers])


def _pixel_size_before_3_1(rows: Rows) -> NDArray[np.float64]:
    """Return the size in Å, or 0. In a particles file it is that of the particle images."""
    detector_um = rows.numbers("rlnDetectorPixelSize", 0.0)
    magnification = rows.numbers("rlnMagnification", 0.0)
    return detector_um * 1e4 / np.where(magnification > 0, magnification, np.inf)


def read_micrograph_list(path: Path, growing: bool = False) -> list[Micrograph]:
    size_of: dict[str, float] = {}
    has_names = False
    for rows, groups in with_optics(path, growing):
        if NAME in rows:
            has_names, sizes = True, _pixel_sizes(rows, groups)
            if not sizes.any() and "rlnImageName" not in rows:
                sizes = _pixel_size_before_3_1(rows)
            size_of.update(zip(rows.texts(NAME), sizes.tolist(), strict=True))
        elif "rlnMicrographMovieName" in rows:
            raise InputError(f"{path}: lists movies; give the motion-corrected micrographs")
    if not has_names:
        raise InputError(f"{path}: has no column {NAME}; give a STAR file that lists micrographs")
    root = project_root(path, list(size_of))
    return [
        Micrograph(root / name, name, relion_name(name), size if size > 0 else None)
        for name, size in size_of.items()
    ]


def read_coordinate_list(path: Path) -> list[tuple[str, Path]]:
    """Return each micrograph's name and coordinate file."""
    tables = [rows for rows in star_rows(path) if COORDINATE_FILE in rows]
    names = [name for rows in tables for name in rows.texts(NAME)]
    files = [file for rows in tables for file in rows.texts(COORDINATE_FILE)]
    root = project_root(path, files)
    entries = []
    for name, file in zip(names, files, strict=True):
        # A job folder that was moved or copied holds its own files, whatever its list says.
        own = relion_name(name) + file[file.rfind("_") :]
        is_own = f"/{file}".endswith(f"/{own}") and (path.parent / own).exists()
        entries.append((name, path.parent / own if is_own else root / file))
    return entries


def read_labels(path: Path) -> Iterator[LabelSet]:
    _, first_line = next(numbered_lines(path), (1, ""))
    are_pairs = path.name.lower().endswith(START_END_SUFFIX) or first_line.startswith(
        START_END_MARK
    )
    for name, values in by_micrograph(path, _coordinate_pieces(path)):
        shift = values[:, 4:6]
        further = zip(FURTHER_COLUMNS.items(), values[:, 7:].T, strict=False)  # none if empty
        columns = {name: column.astype(dtype) for (name, dtype), column in further if column.any()}
        if TUBE_ID in columns:
            helical = zip(HELICAL_COLUMNS, values[:, -len(HELICAL_COLUMNS) :].T, strict=True)
            columns |= {name: column for name, column in helical if np.isfinite(column).all()}
        picks = picks_from(values).with_columns(columns)
        yield LabelSet(
            path,
            name,
            from_start_end(picks, str(path)) if are_pairs else picks,
            flipped_for=TIFF,
            shift_angstrom=shift.copy() if shift.any() else None,
            pixel_size_angstrom=float(values[0, 6]) if len(values) and values[0, 6] > 0 else None,
        )


def _coordinate_pieces(path: Path) -> Iterator[tuple[list[str] | None, list[NDArray[np.float64]]]]:
    has_coordinates = has_other_rows = False
    for rows, groups in with_optics(path):
        if COORDINATE_FILE in rows:
            raise CoordinateListError(f"{path}: lists coordinate files; give the file itself")
        if X not in rows or not rows.cells:
            has_other_rows |= bool(rows.cells)
            has_coordinates |= X in rows
            continue
        has_coordinates = True
        rows.require_2d("rlnCoordinateZ")
        score, psi = rows.numbers(SCORE, NOT_SET), rows.numbers(PSI, NOT_SET)
        if TUBE_ID in rows and PSI_PRIOR in rows:
            psi = np.where(rows.numbers(TUBE_ID, 0.0) > 0, rows.numbers(PSI_PRIOR, NOT_SET), psi)
        columns = [
            rows.numbers(X),
            rows.numbers(Y),
            np.where(score == NOT_SET, NO_SCORE, score),
            np.where(psi == NOT_SET, np.nan, -psi % 360),
            _shift_angstrom(rows, "X"),
            _shift_angstrom(rows, "Y"),
            _pixel_sizes(rows, groups),
            *(rows.numbers(column, 0.0) for column in FURTHER_COLUMNS),
            *(rows.numbers(column, np.nan) for column in HELICAL_COLUMNS),
        ]
        yield rows.texts(NAME) if NAME in rows else None, columns
    if has_other_rows and not has_coordinates:
        raise NotCoordinatesError(f"{path}: has no column {X}; give a file of picks or particles")


def _shift_angstrom(rows: Rows, axis: str) -> NDArray[np.float64]:
    if f"rlnOrigin{axis}Angst" in rows:
        return rows.numbers(f"rlnOrigin{axis}Angst")
    shift_px = rows.numbers(f"rlnOrigin{axis}", 0.0)
    if not shift_px.any():
        return shift_px
    particle_pixel_angstrom = _pixel_size_before_3_1(rows)
    if not particle_pixel_angstrom.all():
        raise InputError(
            f"{rows.path}: has shifts in particle pixels (rlnOrigin{axis}) but not their size; "
            "add rlnDetectorPixelSize and rlnMagnification, or remove the shifts"
        )
    return shift_px * particle_pixel_angstrom


def picks_text(picks: Picks) -> str:
    """Return a coordinate file for picks at whole pixels."""
    psi = np.full(len(picks), NOT_SET)
    if np.count_nonzero(is_set := np.isfinite(picks.angle_deg)):
        psi[is_set] = np.round(-picks.angle_deg[is_set], 2) % 360
    further = {name: values for name, values in picks.columns.items() if name != CLASS_NUMBER}
    header = loop_header("", (X, Y, SCORE, CLASS_NUMBER, PSI, *further))  # JoinStar needs the five
    columns = (picks.xy, picks.score, picks.column(CLASS_NUMBER), psi, *further.values())
    ends = "".join(" %.3f" if values.dtype.kind == "f" else " %d" for values in further.values())
    return header + formatted(f"%d %d %.9f %d %.2f{ends}\n", *columns)


def coordinate_list_bytes(listed_names: list[str], files: list[str]) -> bytes:
    """Return autopick.star, which gives the coordinate file of each micrograph."""
    return b"".join(star_lines({"coordinate_files": {NAME: listed_names, COORDINATE_FILE: files}}))
