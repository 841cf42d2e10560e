"""Writes labels again in another format, without replacing any file."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from gpupick.errors import InputError, UsageError
from gpupick.formats.coordinates.writing import (
    COMBINED_FORMATS,
    combined_picks_bytes,
    picks_bytes,
    picks_path,
)
from gpupick.formats.images import open_image
from gpupick.formats.micrograph import Micrograph
from gpupick.formats.output import atomic_output
from gpupick.formats.picks import Picks
from gpupick.formats.reading import reading

FORMAT_OF_EXTENSION = {
    ".star": "star",
    ".box": "box",
    ".cbox": "cbox",
    ".txt": "topaz",
    ".cs": "cs",
}


def convert(
    picks: Mapping[Micrograph, Picks], out: Path, format: str | None, box_px: int | None = None
) -> int:
    """Write one file if `out` ends like one, or else a file a micrograph. Return how many."""
    named_format = None if out.is_dir() else FORMAT_OF_EXTENSION.get(out.suffix.lower())
    if named_format and format not in (None, named_format):
        raise UsageError(f"{out}: is the name of a {named_format} file, but --format is {format}")
    if not named_format and out.suffix.lower() in (".csv", ".tsv") and not out.is_dir():
        raise UsageError(f"{out}: tables are written as Topaz's; name it .txt")
    chosen = named_format or format or "star"
    if chosen in ("box", "cbox") and box_px is None:
        raise UsageError(f"a {chosen} file needs the boxes' size; give --box-size in pixels")
    if named_format and named_format not in COMBINED_FORMATS and len(picks) != 1:
        raise UsageError(
            f"{out}: a {chosen} file holds one micrograph, not {len(picks)}; give a folder"
        )

    def files() -> Iterator[tuple[Path, bytes]]:
        if named_format in COMBINED_FORMATS:
            yield out, combined_picks_bytes(((m, own, None) for m, own in picks.items()), chosen)
            return
        for micrograph, own in picks.items():
            path = out if named_format else picks_path(out, micrograph, chosen)
            yield path, picks_bytes(own, micrograph, chosen, box_px=box_px)

    return _write_new(files)


def warn_of_picks_outside(picks: Mapping[Micrograph, Picks]) -> None:
    n_outside, example = 0, ""
    for micrograph, own in picks.items():
        try:
            height, width = open_image(micrograph.path).shape_yx
        except InputError:  # a list may name files that are elsewhere; most formats need none
            continue
        outside = own.xy[((own.xy < -1) | (own.xy > (width, height))).any(axis=1)]
        n_outside += len(outside)
        if len(outside) and not example:
            x, y = outside[0]
            example = f"x = {x:g}, y = {y:g} in {micrograph.path} ({width} x {height} pixels)"
    if n_outside:
        logging.getLogger(__name__).warning(
            "%d of %d picks lie outside their micrographs, such as %s; they are kept, "
            "but check --binning and --micrographs",
            *(n_outside, sum(map(len, picks.values())), example),
        )


def _write_new(files: Callable[[], Iterator[tuple[Path, bytes]]]) -> int:
    """Every file is made twice, so that a fault in any shows before the first is written."""
    count = 0
    for path, data in files():
        count += 1
        with reading(path, "output"):
            if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == data):
                raise InputError(f"{path}: exists, with other contents; give another --out")
    for path, data in files():
        if not path.exists():
            with atomic_output(path) as file:
                file.write(data)
    return count
