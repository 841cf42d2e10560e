"""One micrograph of a data set, and the rule that names its outputs."""

import re
from dataclasses import dataclass
from pathlib import Path

from gpupick.formats.images import READERS, image_extension

THROUGH_JOB = re.compile(r"^(.+?/)?job\d{3}[^/]*/?")
WEIGHTED_SUFFIXES = ("_DW", "_doseweighted")
PREFERENCE = {extension: rank for rank, extension in enumerate(READERS)}
# The sources of a pixel size, as messages name them.
FROM_CALL, FROM_LIST, FROM_HEADER = "the call", "the list of micrographs", "the header"
SAME_PIXEL_SIZE = 0.05  # a relative difference
_WEIGHTING = re.compile(f"({'|'.join(WEIGHTED_SUFFIXES)}|_noDW)$")
_ODD_PART = re.compile(r"/([/.]|$)")


@dataclass(frozen=True, slots=True)
class Micrograph:
    """Where a micrograph is and what its list says of it. The constructor opens no file.

    `listed_name` is the exact string of the input. `name` is the stem of its outputs: relative,
    with `/` between folders, and unique in its data set. `uid` and `exposure_group_id` come from
    a cryoSPARC exposures file.
    """

    path: Path
    listed_name: str
    name: str
    pixel_size_angstrom: float | None = None
    uid: int | None = None
    exposure_group_id: int | None = None


def relion_stem(listed_name: str) -> str:
    """Return what RELION joins to a job's folder to name a micrograph's outputs.

    It drops the extension, and everything through the first part that starts like `job001`.
    """
    return without_extension(THROUGH_JOB.sub("", listed_name))


def relion_name(listed_name: str) -> str:
    return inside_folder(relion_stem(listed_name) or without_extension(listed_name))


def without_extension(name: str) -> str:
    return name[: len(name) - len(image_extension(name))]


def exposure_of(path: str) -> str:
    """Return the path without weighting suffix and extension, which an exposure's copies share."""
    return _WEIGHTING.sub("", without_extension(path))


def rank_of_copy(path: str) -> tuple[bool, bool, int]:
    """Lower is better: a dose-weighted sum first, then the order of formats in a search."""
    stem, format_rank = without_extension(path), PREFERENCE.get(image_extension(path), len(READERS))
    return not stem.endswith(WEIGHTED_SUFFIXES), stem.endswith("_noDW"), format_rank


def describe_scale(pixel_size_angstrom: float | None, origin: str, diameter_px: float) -> str:
    size = f"{pixel_size_angstrom:.4g} Å, from {origin}" if pixel_size_angstrom else "unknown"
    return f"Pixel size {size}; diameter {diameter_px:.1f} px"


def inside_folder(name: str) -> str:
    """Return `name` as a relative path that cannot leave the folder to which it is joined."""
    if not _ODD_PART.search(name := "/" + name.lstrip("/")):
        return name[1:]
    parts = (part for part in name.split("/") if part not in ("", "."))
    return "/".join("__" if part == ".." else part for part in parts)


def project_root(list_path: Path, listed_names: list[str]) -> Path:
    """Return the folder that a list's paths start from: the current one, or one above the list."""
    sample = listed_names[:: len(listed_names) // 16 + 1]
    for root in (Path(), *list_path.absolute().parents):
        if any((root / name).exists() for name in sample):
            return root
    return Path()
