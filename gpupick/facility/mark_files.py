"""One kind of marks on disk: a folder with an ordinary coordinate file for each micrograph."""

import functools
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpupick.formats import Micrograph, Picks, read_labels
from gpupick.formats.coordinates.label_set import LabelSet
from gpupick.formats.coordinates.labels import MARK_FOLDERS
from gpupick.formats.coordinates.matching import match
from gpupick.formats.coordinates.writing import picks_bytes
from gpupick.formats.filaments import are_filaments, from_lines, lines_of
from gpupick.formats.folders import absolute, files_under
from gpupick.formats.micrograph import exposure_of
from gpupick.formats.output import digest, read_if_there, remove, write_bytes
from gpupick.formats.store import Store
from gpupick.formats.store.entries import content_digest
from gpupick.imaging.mask_files import PAINTED, UNMASKED

Mark = tuple[tuple[int, int], ...]  # x, y in whole stored pixels: one point, or a line's corners
MarkList = tuple[Mark, ...]

PARTICLES, MISTAKES, KEPT, REJECTED, SPECIES = MARK_FOLDERS  # a species' kind is "species/NAME"
WORK_FOLDERS = (*MARK_FOLDERS.values(), PAINTED, UNMASKED)
_SUFFIX, _OWNER = ".star", b"# Marked on "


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


def folder_of(out: Path, kind: str) -> Path:
    head, _, species = kind.partition("/")
    return out / MARK_FOLDERS[head] / species


def kinds_in(out: Path) -> list[str]:
    """Return the kinds of marks that a folder of the GUI may hold."""
    species = (path for path in sorted(folder_of(out, SPECIES).glob("[!.]*")) if path.is_dir())
    return [PARTICLES, MISTAKES, KEPT, REJECTED, *(f"{SPECIES}/{path.name}" for path in species)]


def work_files(out: Path) -> list[str]:
    folders = (out / name for name in WORK_FOLDERS)
    return [file for folder in folders if folder.is_dir() for file in files_under(str(folder))]


def marks_digest(folder: Path) -> str:
    """Return a digest of all the marks and painted masks in a folder of the GUI."""
    files = work_files(folder)
    relative = (os.fsencode(os.path.relpath(f, folder)) + (read_if_there(f) or b"") for f in files)
    return digest(b"".join(relative))


class MarkFiles:
    """Mark files. Each names its owner in its first line: the one micrograph that it applies to.

    `owners_elsewhere` holds the paths of owners outside `micrographs`. Their files are left alone.
    """

    def __init__(self, folder: Path, micrographs: Sequence[Micrograph]) -> None:
        self.folder, self._micrographs = folder, micrographs
        self.owners_elsewhere: list[str] = []
        self._paths = self._found() if folder.is_dir() else {}

    def read_all(self) -> dict[int, MarkList]:
        return {number: self._read(number) for number in self._paths}

    def write(self, number: int, marks: MarkList) -> None:
        micrograph = self._micrographs[number]
        owner = [absolute(micrograph.path), content_digest(micrograph.path)]
        if number not in self._paths:
            names = (micrograph.name, f"{micrograph.name}_{digest(json.dumps(owner).encode())}")
            paths = [self.folder / (name + _SUFFIX) for name in names]
            self._paths[number] = paths[paths[0].exists()]
        if marks:
            text = picks_bytes(picks_of(marks), micrograph, "star")
            write_bytes(self._paths[number], _OWNER + json.dumps(owner).encode() + b"\n" + text)
        else:
            remove(self._paths[number])

    def namesakes_of_absent_owners(self) -> list[int]:
        stems = (exposure_of(Path(owner).name) for owner in self.owners_elsewhere)
        return [number for stem in stems for _, number in self._by_stem[stem]]

    def _read(self, number: int) -> MarkList:
        read = read_labels(self._paths[number], [self._micrographs[number]], negatives=True)
        return marks_of(Picks.joined(list(read.picks.values())))

    def _found(self) -> dict[int, Path]:
        """Match files to micrographs: by owner, else by the folder's list, else as labels are."""
        numbers = {micrograph.name: i for i, micrograph in enumerate(self._micrographs)}
        listed = functools.cache(lambda: {e.name: e for e in Store(self.folder.parent).listed()})
        paths, unmatched = {}, []
        for file in (file for file in files_under(str(self.folder)) if file.endswith(_SUFFIX)):
            name = file.removeprefix(f"{self.folder}/").removesuffix(_SUFFIX)
            if not (owner := _owner_of(file)) and (entry := listed().get(name)):
                owner = entry.location, entry.content
            if owner and (number := self._number_of(*owner)) is not None:
                paths[number] = Path(file)
            elif owner:
                self.owners_elsewhere.append(owner[0])
            elif name in numbers:
                paths.setdefault(numbers[name], Path(file))
            else:
                unmatched.append(LabelSet(Path(file), None, Picks.at([])))
        if unmatched:
            rest = [m for i, m in enumerate(self._micrographs) if i not in paths]
            matched, _ = match(unmatched, rest, self.folder)
            paths |= {numbers[m.name]: labels.source for m, labels in matched.items()}
        return paths

    def _number_of(self, location: str, content: str) -> int | None:
        """Find a micrograph at its old path, at a new one, or as a copy with other weighting."""
        same_name = self._by_stem[exposure_of(Path(location).name)]
        for path, number in sorted(same_name, key=lambda pair: pair[0] != location):
            marked_copy = str(Path(path).with_name(Path(location).name))
            is_same = content_digest(marked_copy) == content if content else marked_copy == location
            is_replaced_by_copy = path != marked_copy == location and not Path(location).exists()
            if is_same or is_replaced_by_copy:
                return number
        return None

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[tuple[str, int]]]:
        by_stem = defaultdict(list)
        for number, micrograph in enumerate(self._micrographs):
            by_stem[exposure_of(micrograph.path.name)].append((absolute(micrograph.path), number))
        return by_stem


def _owner_of(file: str) -> tuple[str, str] | None:
    """Return the location and the content digest of the micrograph that marks were made on."""
    line = (read_if_there(file) or b"").partition(b"\n")[0]
    with suppress(ValueError, TypeError):
        location, content = json.loads(line.removeprefix(_OWNER))
        return location, content
    return None
