"""One kind of marks on disk: a folder with an ordinary coordinate file for each micrograph."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpupick.formats import Micrograph, Picks, read_labels, write_picks
from gpupick.formats.coordinates.label_set import LabelSet
from gpupick.formats.coordinates.matching import match
from gpupick.formats.filaments import are_filaments, from_lines, lines_of
from gpupick.formats.folders import files_under
from gpupick.formats.output import remove

Mark = tuple[tuple[int, int], ...]  # x, y in whole stored pixels: one point, or a line's corners
MarkList = tuple[Mark, ...]

_SUFFIX = ".star"


def marks_at(xy: ArrayLike) -> MarkList:
    """Return a mark at each of (n, 2) points."""
    return tuple(((x, y),) for x, y in np.rint(xy).astype(int).reshape(-1, 2).tolist())


def marks_of(picks: Picks) -> MarkList:
    """Return a mark for each particle, or a line for each filament."""
    if not are_filaments(picks):
        return marks_at(picks.xy)
    lines = (line for line in lines_of(picks) if len(line) > 1)
    return tuple(tuple(point for (point,) in marks_at(line)) for line in lines)


def are_lines(marks: MarkList) -> bool:
    return any(len(mark) > 1 for mark in marks)


def picks_of(marks: MarkList) -> Picks:
    return from_lines(marks) if are_lines(marks) else Picks.at(points_of(marks))


def points_of(marks: MarkList) -> NDArray[np.float64]:
    return np.array([point for mark in marks for point in mark], np.float64).reshape(-1, 2)


class MarkFiles:
    """Files of micrographs that are not in the list are left alone."""

    def __init__(self, folder: Path, micrographs: Sequence[Micrograph]) -> None:
        self.folder, self._micrographs = folder, micrographs
        self._paths = self._found() if folder.is_dir() else {}

    def read_all(self) -> dict[int, MarkList]:
        return {number: self._read(number) for number in self._paths}

    def write(self, number: int, marks: MarkList) -> None:
        micrograph = self._micrographs[number]
        path = self._paths.setdefault(number, self.folder / (micrograph.name + _SUFFIX))
        if marks:
            write_picks(path, picks_of(marks), micrograph)
        else:
            remove(path)

    def _read(self, number: int) -> MarkList:
        read = read_labels(self._paths[number], [self._micrographs[number]], negatives=True)
        return marks_of(Picks.joined(list(read.picks.values())))

    def _found(self) -> dict[int, Path]:
        """A file goes by its micrograph's name, or else as any file of labels would."""
        numbers = {micrograph.name: i for i, micrograph in enumerate(self._micrographs)}
        paths, strays = {}, []
        for file in files_under(str(self.folder)):
            name = file.removeprefix(f"{self.folder}/").removesuffix(_SUFFIX)
            if name in numbers:
                paths[numbers[name]] = Path(file)
            elif file.endswith(_SUFFIX):
                strays.append(LabelSet(Path(file), None, Picks.at([])))
        if strays:
            rest = [m for i, m in enumerate(self._micrographs) if i not in paths]
            matched, _ = match(strays, rest, self.folder)
            paths |= {numbers[m.name]: labels.source for m, labels in matched.items()}
        return paths
