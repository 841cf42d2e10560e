"""Writes picks in any format, each in its own frame."""

import io
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import UsageError
from gpupick.formats.coordinates import box, cryosparc, relion, table
from gpupick.formats.images import TIFF, image_extension, open_image
from gpupick.formats.micrograph import Micrograph
from gpupick.formats.output import atomic_output
from gpupick.formats.picks import Picks, flipped

SUFFIXES = {"star": "_autopick.star", "box": ".box", "cbox": ".cbox", "topaz": ".txt", "cs": ".cs"}
PICK_FORMATS = tuple(SUFFIXES)
COMBINED_FORMATS = ("topaz", "cs")  # their rows name their micrograph

Entry = tuple[Micrograph, Picks, tuple[int, int] | None]


def picks_path(out_dir: str | Path, micrograph: Micrograph, format: str = "star") -> Path:
    _check_format(format, PICK_FORMATS)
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
    """Write one micrograph's picks. box and cbox need `box_px`.

    Without `shape_yx`, the image's header is read if the format needs it.
    """
    data = picks_bytes(picks, micrograph, format, shape_yx=shape_yx, box_px=box_px)
    with atomic_output(path) as file:
        file.write(data)


def picks_bytes(
    picks: Picks,
    micrograph: Micrograph,
    format: str,
    *,
    shape_yx: tuple[int, int] | None = None,
    box_px: int | None = None,
) -> bytes:
    """Return the file that `write_picks` writes."""
    _check_format(format, PICK_FORMATS)
    if format == "cs":
        return _npy(cryosparc.picks_table(picks, micrograph, _shape(micrograph, shape_yx)))
    if format == "topaz":
        return table.TOPAZ_HEADER.encode() + _topaz_rows(picks, micrograph)
    picks = _rounded(picks)
    if image_extension(micrograph.path.name) in TIFF:
        picks = flipped(picks, _shape(micrograph, shape_yx)[0])
    if format == "star":
        return relion.picks_text(picks).encode()
    if box_px is None or box_px < 1:
        raise UsageError(f"a {format} file needs a box size in pixels, but it is {box_px}")
    return (box.box_text if format == "box" else box.cbox_text)(picks, round(box_px)).encode()


def write_combined_picks(path: str | Path, entries: Iterable[Entry], format: str) -> None:
    """Write (micrograph, picks, shape_yx) entries as one table for Topaz or cryoSPARC."""
    data = combined_picks_bytes(entries, format)
    with atomic_output(path) as file:
        file.write(data)


def combined_picks_bytes(entries: Iterable[Entry], format: str) -> bytes:
    _check_format(format, COMBINED_FORMATS)
    if format == "topaz":
        rows = (_topaz_rows(picks, micrograph) for micrograph, picks, _ in entries)
        return b"".join([table.TOPAZ_HEADER.encode(), *rows])
    tables = [
        cryosparc.picks_table(picks, micrograph, _shape(micrograph, shape_yx))
        for micrograph, picks, shape_yx in entries
    ]
    no_rows = cryosparc.picks_table(Picks.at([]), Micrograph(Path(), "", ""), (1, 1))
    return _npy(np.concatenate([no_rows, *tables]))


def _check_format(format: str, known: tuple[str, ...]) -> None:
    if format not in known:
        raise UsageError(f"the format is {format!r}; choose one of {', '.join(known)}")


def _shape(micrograph: Micrograph, shape_yx: tuple[int, int] | None) -> tuple[int, int]:
    return shape_yx or open_image(micrograph.path).shape_yx


def _rounded(picks: Picks) -> Picks:
    """Other programs truncate fractions, which would move every pick by half a pixel."""
    return replace(picks, xy=np.rint(picks.xy))


def _topaz_rows(picks: Picks, micrograph: Micrograph) -> bytes:
    return table.topaz_rows(_rounded(picks), micrograph.name).encode(errors="surrogateescape")


def _npy(records: NDArray[Any]) -> bytes:
    # Straight to a file, NumPy writes through C and can lose the reason for a failure.
    buffer = io.BytesIO()
    np.save(buffer, records)
    return buffer.getvalue()
