"""cryoSPARC .cs files: NumPy structured arrays of exposures or of particles."""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.coordinates.label_set import NO_SCORE, LabelSet, check_label_count, picks_from
from gpupick.formats.coordinates.rows import NotCoordinatesError
from gpupick.formats.micrograph import Micrograph, project_root, relion_name
from gpupick.formats.picks import Picks
from gpupick.formats.reading import reading

EXPOSURE_PATH = "micrograph_blob/path"
PATH, UID, SHAPE = (f"location/micrograph_{field}" for field in ("path", "uid", "shape"))
X, Y = "location/center_x_frac", "location/center_y_frac"
SCORE, ANGLE = "pick_stats/ncc_score", "pick_stats/angle_rad"
COMPRESSED = b"\x95CSDAT"
_LEADING_UID = re.compile(r"\d{18,21}(?=_)")  # cryoSPARC starts a micrograph's name with it
_RELION_COLUMNS = {
    "ctf/accel_kv": "rlnVoltage",
    "ctf/cs_mm": "rlnSphericalAberration",
    "ctf/amp_contrast": "rlnAmplitudeContrast",
    "ctf/df1_A": "rlnDefocusU",
    "ctf/df2_A": "rlnDefocusV",
    "ctf/df_angle_rad": "rlnDefocusAngle",
    "ctf/phase_shift_rad": "rlnPhaseShift",
    "ctf/ctf_fit_to_A": "rlnCtfMaxResolution",
}
Fields = dict[str, NDArray[Any]]


def _load(path: Path) -> Fields:
    with reading(path, "cryoSPARC .cs", ValueError, MemoryError), path.open("rb") as file:
        if file.peek().startswith(COMPRESSED):
            raise InputError(
                f"{path}: is in cryoSPARC's compressed format; save it plain with cryosparc-tools: "
                f"cryosparc.dataset.Dataset.load({str(path)!r}).save('plain.cs')"
            )
        table = np.lib.format.read_array(file)
    if table.ndim != 1 or "uid" not in (table.dtype.names or ()):
        raise NotCoordinatesError(f"{path}: has no field uid, so it is no cryoSPARC data set")
    return {field: table[field] for field in table.dtype.names or ()}


def _load_with(path: Path, needed: str, remedy: str) -> Fields:
    """Return a file's fields; if `needed` is missing, add those of the job's passthrough file."""
    fields = _load(path)
    if needed in fields:
        return fields
    for passthrough in sorted(path.parent.glob("*passthrough*.cs")):
        inherited = _load(passthrough)
        if needed in inherited and np.isin(fields["uid"], inherited["uid"]).all():
            order = np.argsort(inherited["uid"])
            rows = order[np.searchsorted(inherited["uid"], fields["uid"], sorter=order)]
            return {field: values[rows] for field, values in inherited.items()} | fields
    raise NotCoordinatesError(
        f"{path}: has no field {needed}, nor has a passthrough file beside it; {remedy}"
    )


def _path_text(stored: bytes | str) -> str:
    return os.fsdecode(stored).removeprefix(">")  # marks a path in an exported data set


def read_micrograph_list(path: Path) -> list[Micrograph]:
    fields = _load_with(path, EXPOSURE_PATH, "give motion-corrected exposures")
    names = [_path_text(stored) for stored in fields[EXPOSURE_PATH].tolist()]
    zeros = np.zeros(len(names), int)
    sizes = fields.get("micrograph_blob/psize_A", zeros).tolist()
    groups = fields.get("mscope_params/exp_group_id", fields.get("ctf/exp_group_id", zeros))
    root = project_root(path, names)
    return [
        Micrograph(root / name, name, relion_name(name), _known(size), uid, group)
        for name, size, uid, group in zip(
            names, sizes, fields["uid"].tolist(), groups.tolist(), strict=True
        )
    ]


def read_ctf(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each exposure's name, with its optics and its CTF as RELION's columns."""
    fields = _load_with(path, EXPOSURE_PATH, "give motion-corrected exposures")
    with suppress(NotCoordinatesError):
        fields = _load_with(path, "ctf/df1_A", "") | fields
    known = {column: fields[field] for field, column in _RELION_COLUMNS.items() if field in fields}
    for column in known.keys() & {"rlnDefocusAngle", "rlnPhaseShift"}:
        known[column] = np.degrees(known[column])
    for i, stored in enumerate(fields[EXPOSURE_PATH].tolist()):
        yield _path_text(stored), {column: f"{values[i]:.6g}" for column, values in known.items()}


def _known(pixel_size_angstrom: float) -> float | None:
    """Return a float32 size as it was typed, or None if it is not set."""
    return float(f"{pixel_size_angstrom:.6g}") if 0 < pixel_size_angstrom < np.inf else None


def read_labels(path: Path) -> Iterator[LabelSet]:
    fields = _load_with(path, X, "export the particles with their locations")
    if missing := [field for field in (Y, PATH, SHAPE) if field not in fields]:
        raise InputError(f"{path}: has no field {missing[0]}; export the whole location group")
    if "filament/filament_uid" in fields:
        raise NotCoordinatesError(
            f"{path}: holds cryoSPARC's filaments; export them as RELION's segments, in a STAR file"
        )
    n_picks = len(fields["uid"])
    check_label_count(path, n_picks)
    if n_picks == 0:
        yield LabelSet(path, None, Picks.at([]))
        return
    score = fields.get(SCORE, np.full(n_picks, NO_SCORE))
    angle_deg = np.degrees(fields.get(ANGLE, np.full(n_picks, np.nan)), dtype=np.float64) % 360
    picks = picks_from(np.column_stack((fields[X], fields[Y], score, angle_deg)))
    if len(bad := np.flatnonzero(~np.isfinite(picks.xy).all(axis=1))):
        raise InputError(
            f"{path}, row {bad[0] + 1}: the location is {picks.xy[bad[0]]}, not finite numbers; "
            "remove the particle"
        )
    keys = fields[UID] if UID in fields and fields[UID].all() else fields[PATH]
    order = np.argsort(keys, kind="stable")
    for rows in np.split(order, np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1):
        ny, nx = fields[SHAPE][rows[0]].tolist()
        uid = int(fields[UID][rows[0]]) if UID in fields else 0
        name = _path_text(fields[PATH][rows[0]])
        yield LabelSet(path, name, picks[rows], fraction_of_yx=(ny, nx), micrograph_uid=uid or None)


def picks_table(picks: Picks, micrograph: Micrograph, shape_yx: tuple[int, int]) -> NDArray[Any]:
    """Return the records of a particles file. A uid depends on the micrograph and the place."""
    listed_name = os.fsencode(micrograph.listed_name)
    named_uid = int(found[0]) if (found := _LEADING_UID.match(micrograph.path.name)) else 1 << 64
    seed = hashlib.shake_128(b"%d %s" % (micrograph.uid or 0, listed_name))
    own_uid = np.frombuffer(seed.digest(8), "<u8")[0]
    uid = micrograph.uid if micrograph.uid is not None or named_uid >> 64 else named_uid
    fields = [
        ("uid", "<u8", _place_uids(own_uid, picks.xy)),
        (UID, "<u8", own_uid if uid is None else uid),
        ("location/exp_group_id", "<u4", micrograph.exposure_group_id or 0),
        (PATH, f"S{len(listed_name) + 1}", listed_name),
        (SHAPE, "(2,)<u4", shape_yx),
        ("location/micrograph_psize_A", "<f4", micrograph.pixel_size_angstrom or 0),
        (X, "<f4", picks.xy[:, 0] / shape_yx[1]),
        (Y, "<f4", picks.xy[:, 1] / shape_yx[0]),
        ("location/min_dist_A", "<f4", 0),
        (SCORE, "<f4", picks.score),
        ("pick_stats/power", "<f4", picks.score),  # Inspect Particle Picks filters on both
        ("pick_stats/template_idx", "<u4", 0),
        (ANGLE, "<f4", np.radians(np.nan_to_num(picks.angle_deg))),
    ]
    table = np.empty(len(picks), [(field, dtype) for field, dtype, _ in fields])
    for field, _, values in fields:
        table[field] = values
    return table


def _place_uids(seed: np.uint64, xy: NDArray[np.float64]) -> NDArray[np.uint64]:
    """Mix each place, in sixteenths of a pixel, by SplitMix64's finaliser, which is one to one."""
    x, y = (np.rint(16 * xy).astype(np.int64) & 0x3FFFFF).astype(np.uint64).T
    place = x << 42 | y << 20
    order = np.argsort(place, kind="stable")  # labels may repeat a place
    place[order] += (np.arange(len(xy)) - place[order].searchsorted(place[order])).astype(np.uint64)
    mixed = place + seed
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> shift) * np.uint64(factor)
    return mixed ^ mixed >> 31


def file_bytes(tables: Iterable[NDArray[Any]]) -> bytes:
    # Straight to a file, NumPy writes through C and can lose the reason for a failure.
    buffer = io.BytesIO()
    np.save(buffer, np.concatenate(list(tables)))
    return buffer.getvalue()


def joined_bytes(paths: list[Path]) -> bytes:
    """Return one file with the records of all those that `picks_table` made."""
    with reading(paths[0].parent, "cryoSPARC .cs", ValueError, TypeError, EOFError):
        return file_bytes(map(np.load, paths))
