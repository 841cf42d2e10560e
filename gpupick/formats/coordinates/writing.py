"""Writes picks in any format, each in its own frame."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpupick.errors import UsageError
from gpupick.formats.coordinates import box, cryosparc, filaments, relion, table
from gpupick.formats.filaments import are_filaments
from gpupick.formats.images import TIFF, image_extension, open_image
from gpupick.formats.micrograph import Micrograph, without_extension
from gpupick.formats.output import write_bytes
from gpupick.formats.picks import Picks, flipped

SUFFIXES = {"star": "_autopick.star", "box": ".box", "cbox": ".cbox", "topaz": ".txt", "cs": ".cs"}
FILAMENT_SUFFIXES = {"start-end": filaments.START_END_SUFFIX, "helicon": "_helicon.box"}
PICK_FORMATS = tuple(SUFFIXES)  # those that can hold particles
SUFFIXES |= FILAMENT_SUFFIXES
COMBINED_FORMATS = ("topaz", "cs")  # their rows name their micrograph

Entry = tuple[Micrograph, Picks, tuple[int, int] | None]


def picks_path(out_dir: str | Path, micrograph: Micrograph, format: str = "star") -> Path:
    _check_format(format)
    return Path(out_dir, micrograph.name + SUFFIXES[format])


def write_picks(
    path: str | Path,
    picks: Picks,
    micrograph: Micrograph,
    format: str = "star",
    *,
    shape_yx: tuple[int, int] | None = None,
    box_px: int | None = None,
) -> None:
    """Write one micrograph's picks. All but star, topaz and cs need `box_px`.

    Without `shape_yx`, the image's header is read if the format needs it.
    """
    write_bytes(path, picks_bytes(picks, micrograph, format, shape_yx=shape_yx, box_px=box_px))


def picks_bytes(
    picks: Picks,
    micrograph: Micrograph,
    format: str,
    *,
    shape_yx: tuple[int, int] | None = None,
    box_px: int | None = None,
) -> bytes:
    """Return the file that `write_picks` writes."""
    _check_format(format)
    if format in COMBINED_FORMATS:
        return combined_picks_bytes([(micrograph, picks, shape_yx)], format)
    if len(picks):
        check_kind(format, are_filaments(picks))
    if format == "star" and are_filaments(picks):
        picks = filaments.as_segments(picks, micrograph.pixel_size_angstrom, None)
    picks, is_relion = _rounded(picks), SUFFIXES[format].endswith(".star")
    if image_extension(micrograph.path.name) in (TIFF if is_relion else box.FLIPPED_FOR):
        picks = flipped(picks, _shape(micrograph, shape_yx)[0])
    if format == "star":
        return relion.picks_text(filaments.with_priors(picks)).encode()
    if box_px is None or box_px < 1:
        raise UsageError(f"a {format} file needs a box size in pixels, but it is {box_px}")
    if format == "start-end":
        return filaments.start_end_text(picks, round(box_px)).encode()
    if format == "helicon":
        text = filaments.helicon_text(picks, round(box_px), micrograph.path.name)
        return text.encode(errors="surrogateescape")
    return (box.box_text if format == "box" else box.cbox_text)(picks, round(box_px)).encode()


def combined_picks_bytes(entries: list[Entry], format: str) -> bytes:
    """Return (micrograph, picks, shape_yx) entries as one table for Topaz or cryoSPARC."""
    check_kind(format, any(are_filaments(picks) for _, picks, _ in entries))
    return _topaz_bytes(entries) if format == "topaz" else _cs_bytes(entries)


def _topaz_bytes(entries: list[Entry]) -> bytes:
    """Topaz goes by a file's base name. Files that share one keep their folders, to stay apart."""
    stems = [without_extension(micrograph.path.name) for micrograph, _, _ in entries]
    count = Counter(stems)
    rows = (
        table.topaz_rows(_rounded(picks), stem if count[stem] == 1 else micrograph.name)
        for stem, (micrograph, picks, _) in zip(stems, entries, strict=True)
    )
    return (table.TOPAZ_HEADER + "".join(rows)).encode(errors="surrogateescape")


def _cs_bytes(entries: list[Entry]) -> bytes:
    tables = [cryosparc.picks_table(Picks.at([]), Micrograph(Path(), "", ""), (1, 1))]
    for micrograph, picks, shape_yx in entries:
        if not micrograph.pixel_size_angstrom and micrograph.path.exists():
            size_angstrom = open_image(micrograph.path).pixel_size_angstrom
            micrograph = replace(micrograph, pixel_size_angstrom=size_angstrom)
        tables.append(cryosparc.picks_table(picks, micrograph, _shape(micrograph, shape_yx)))
    return cryosparc.file_bytes(tables)


def check_kind(format: str, is_of_filaments: bool) -> None:
    if is_of_filaments and format in COMBINED_FORMATS:
        raise UsageError(
            f"a {format} file would lose the filaments' numbers and angles; give `format='star'`"
        )
    if format in FILAMENT_SUFFIXES and not is_of_filaments:
        raise UsageError(f"{format} files are for filaments; give `filament_width_px`")


def _check_format(format: str) -> None:
    if format not in SUFFIXES:
        raise UsageError(f"the format is {format!r}; choose one of {', '.join(SUFFIXES)}")


def _shape(micrograph: Micrograph, shape_yx: tuple[int, int] | None) -> tuple[int, int]:
    return shape_yx or open_image(micrograph.path).shape_yx


def _rounded(picks: Picks) -> Picks:
    """Other programs truncate fractions, which would move every pick by half a pixel."""
    return Picks(np.rint(picks.xy), picks.score, picks.angle_deg, picks.columns)
