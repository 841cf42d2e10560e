"""A folder of `convert` may hold a micrograph's picks in several formats, of which one is read."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gpupick.formats.coordinates.writing import SUFFIXES
from gpupick.formats.output import STATE

_LONGEST_FIRST = sorted(SUFFIXES.values(), key=len, reverse=True)  # _helicon.box is also a .box


def in_other_formats(folder: Path, files: Sequence[Path]) -> dict[Path, Path]:
    """Return the files that repeat another, with that one: the STAR file, if there is one."""
    if not (folder / STATE).is_dir():
        return {}
    by_stem = defaultdict(list)
    for file in files:
        if suffix := next(filter(file.name.endswith, _LONGEST_FIRST), None):
            by_stem[str(file).removesuffix(suffix)].append(file)
    repeats: dict[Path, Path] = {}
    for group in by_stem.values():
        chosen = max(group, key=lambda file: file.suffix == ".star")
        repeats |= {file: chosen for file in group if file != chosen}
    return repeats
