"""Writes labels again in another format."""

import logging
from collections.abc import Mapping
from pathlib import Path

from gpupick.errors import InputError, UsageError
from gpupick.formats.coordinates import filaments, writing
from gpupick.formats.filaments import TRACK_LENGTH, TRACKS_IN_PIXELS, are_filaments
from gpupick.formats.images import open_image
from gpupick.formats.micrograph import Micrograph
from gpupick.formats.output import OutputFolder, write_unmarked
from gpupick.formats.picks import Picks

EXTENSIONS = {format: end[end.index(".") :] for format, end in writing.SUFFIXES.items()}
FORMAT_OF_EXTENSION = {
    end: format for format, end in EXTENSIONS.items() if format not in writing.FILAMENT_SUFFIXES
}
BOXED_FORMATS = ("box", "cbox", *writing.FILAMENT_SUFFIXES)


def convert(
    picks: Mapping[Micrograph, Picks], out: Path, format: str | None, box_px: int | None = None
) -> int:
    """Write one file if `out` ends like one, or else a file a micrograph. Return how many."""
    extension = "" if out.is_dir() else out.suffix.lower()
    named_format = FORMAT_OF_EXTENSION.get(extension)
    if named_format and format and EXTENSIONS[format] != extension:
        raise UsageError(f"{out}: is the name of a {named_format} file, but `format` is {format}")
    if extension in (".csv", ".tsv"):
        raise UsageError(f"{out}: tables are written as Topaz's; name it .txt")
    format = format or named_format or "star"
    of_filaments = any(map(are_filaments, picks.values()))
    if format in writing.FILAMENT_SUFFIXES and not of_filaments:
        raise UsageError(
            f"{format} files are for filaments; if these points are start-end pairs, give `spacing`"
        )
    if format in BOXED_FORMATS and box_px is None and of_filaments:
        raise UsageError(
            f"a {format} file needs the filaments' width; give it as `box_size_px`, in pixels"
        )
    if format in BOXED_FORMATS and box_px is None:
        raise UsageError(f"a {format} file needs the boxes' size; give `box_size_px` in pixels")
    if format not in BOXED_FORMATS and box_px is not None:
        raise UsageError(
            f"`box_size_px` has no effect, as {format} files hold no boxes; leave it out"
        )
    if format == "cbox":
        for micrograph, own in picks.items():
            if are_filaments(own):
                filaments.require_segments(own, micrograph.listed_name)
    if format == "star":
        picks = {micrograph: _as_segments(own, micrograph) for micrograph, own in picks.items()}
    if not named_format:
        with OutputFolder(out, "converted").staging() as stage:
            for micrograph, own in picks.items():
                path = writing.picks_path(stage, micrograph, format)
                writing.write_picks(path, own, micrograph, format, box_px=box_px)
        return len(picks)
    if format in writing.COMBINED_FORMATS:
        data = writing.combined_picks_bytes([(m, own, None) for m, own in picks.items()], format)
    elif len(picks) == 1:
        ((micrograph, own),) = picks.items()
        data = writing.picks_bytes(own, micrograph, format, box_px=box_px)
    else:
        raise UsageError(
            f"{out}: a {format} file holds one micrograph, not {len(picks)}; give a folder"
        )
    write_unmarked(out, data)
    return 1


def _as_segments(picks: Picks, micrograph: Micrograph) -> Picks:
    if not are_filaments(picks):
        return picks
    filaments.require_segments(picks, micrograph.listed_name)
    is_measured = TRACK_LENGTH in picks.columns
    return filaments.as_segments(picks, None if is_measured else pixel_size_of(micrograph), None)


def pixel_size_of(micrograph: Micrograph) -> float | None:
    """Return the size in Å for track lengths, or warn that they will be in pixels."""
    size_angstrom = micrograph.pixel_size_angstrom
    if not size_angstrom and micrograph.path.exists():
        size_angstrom = open_image(micrograph.path).pixel_size_angstrom
    if not size_angstrom:
        logging.getLogger(__name__).warning("%s: %s", micrograph.listed_name, TRACKS_IN_PIXELS)
    return size_angstrom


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
            "but check `binning` and `micrographs`",
            *(n_outside, sum(map(len, picks.values())), example),
        )
