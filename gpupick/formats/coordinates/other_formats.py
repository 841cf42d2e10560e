"""An output folder may hold a micrograph's picks in several formats, of which one is read."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gpupick.formats.coordinates.relion import read_coordinate_list
from gpupick.formats.coordinates.writing import SUFFIXES
from gpupick.formats.output import STATE

_LONGEST_FIRST = sorted(SUFFIXES.values(), key=len, reverse=True)  # _helicon.box is also a .box


def in_other_formats(folder: Path, files: Sequence[Path]) -> dict[Path, Path]:
    """Return the files that repeat another, with that one: the listed file, or else the STAR."""
    if not (folder / STATE).is_dir():
        return {}
    by_stem = defaultdict(list)
    for file in files:
        if suffix := next(filter(file.name.endswith, _LONGEST_FIRST), None):
            by_stem[str(file).removesuffix(suffix)].append(file)
    groups = [group for group in by_stem.values() if len(group) > 1]
    job_list = folder / "autopick.star"
    entries = read_coordinate_list(job_list) if groups and job_list.is_file() else []
    listed = {file.name for _, file in entries}
    repeats: dict[Path, Path] = {}
    for group in groups:
        chosen = max(group, key=lambda file: (file.name in listed, file.suffix == ".star"))
        repeats |= {file: chosen for file in group if file != chosen}
    return repeats
