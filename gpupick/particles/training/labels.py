"""Labels as callers give them, and which micrograph each belongs to."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError, UsageError
from gpupick.formats import Labels, Micrograph, Picks, read_labels
from gpupick.formats.coordinates.filaments import from_start_end
from gpupick.formats.filaments import TUBE_ID, are_filaments, from_lines, lines_of
from gpupick.formats.picks import CLASS_NUMBER
from gpupick.imaging.image import MicrographLike
from gpupick.particles.training.options import TrainingOptions

MIN_LABELS = 8

LabelsLike = Any  # a path, or for each micrograph a path, Picks or (n, 2) x, y
Points = dict[int, NDArray[np.float64]]  # stored pixels, by the micrograph's place in the list

_log = logging.getLogger(__name__)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


@dataclass(frozen=True)
class Pooled:
    """Files or folders whose labels are pooled. A plain list would mean one per micrograph."""

    paths: tuple[Path, ...]


@dataclass(frozen=True)
class Marks:
    """What a user marked, in stored pixels, by the micrograph's place in the list.

    A micrograph has an entry only if it has such marks: centres, or the vertices of filaments.
    `name` is what messages call the labels.
    """

    labels: Mapping[int, Picks] = field(default_factory=dict)
    mistakes: Mapping[int, Picks] = field(default_factory=dict)
    name: str = "the labels"

    @property
    def micrographs(self) -> set[int]:
        return {*self.labels, *self.mistakes}

    @property
    def label_xy(self) -> Points:
        return {number: own.xy for number, own in self.labels.items()}

    @property
    def mistake_xy(self) -> Points:
        return {number: own.xy for number, own in self.mistakes.items()}


def read_marks(
    labels: LabelsLike,
    negatives: LabelsLike,
    micrographs: list[MicrographLike],
    options: TrainingOptions,
    keep_classes: Collection[int] | None = None,
) -> Marks:
    if options.map and labels is not None:
        raise UsageError("a map stands in for labels; give `map` or `labels`, not both")
    name, kept = name_of(labels, "the labels"), picks_for(labels, micrographs, options)
    rejected: dict[int, Picks] = {}
    if keep_classes is not None and kept:
        kept, rejected = by_class(name, kept, list(keep_classes))
    if labels is not None and not options.traces_filaments:
        that = "belong to these micrographs" + " and to the kept classes" * bool(rejected)
        require_enough(name, sum(map(len, kept.values())), that)
    marked = picks_for(negatives, micrographs, options, negatives=True)
    may_be_empty = options.traces_filaments and not _is_file(negatives)
    if negatives is not None and not marked and not may_be_empty:
        raise InputError(f"{name_of(negatives, 'the negatives')}: none belong to these micrographs")
    joined = _joined_lines if options.traces_filaments else _joined_centres
    marks = Marks(joined(kept), joined(marked, rejected), name)
    if labels is not None and not marks.labels:
        raise InputError(f"{name}: none belong to these micrographs")
    return marks


def by_class(
    name: str, labels: dict[int, Picks], keep: list[int]
) -> tuple[dict[int, Picks], dict[int, Picks]]:
    """Return the picks of the kept classes, with any labels that have no class, and the others.

    A filament is kept or rejected whole, by the majority of its segments.
    """
    numbers = np.concatenate([own.column(CLASS_NUMBER) for own in labels.values()])
    present = np.unique(numbers[numbers > 0]).tolist()
    if not present:
        raise InputError(
            f"{name}: no pick has a class in {CLASS_NUMBER}; give the folder that gpupick classes "
            "wrote, or the particles STAR of a RELION classification"
        )
    if missing := [number for number in keep if number not in present]:
        raise UsageError(
            f"{name}: no pick on these micrographs is in class {missing[0]!r}; choose "
            f"`keep_classes` among {', '.join(map(str, present))}"
        )
    unwanted = [number for number in present if number not in keep]
    n_rejected = np.isin(numbers, unwanted).sum()
    _log.info("Keeping %d picks; the other classes hold %d", len(numbers) - n_rejected, n_rejected)
    is_rejected = {i: _is_in_classes(own, unwanted) for i, own in labels.items()}
    return (
        {i: own[~is_rejected[i]] for i, own in labels.items()},
        {i: own[is_rejected[i]] for i, own in labels.items()},
    )


def _is_in_classes(picks: Picks, classes: list[int]) -> NDArray[np.bool_]:
    is_in = np.isin(picks.column(CLASS_NUMBER), classes)
    if not are_filaments(picks):
        return is_in
    filament = np.unique(picks.column(TUBE_ID), return_inverse=True)[1]
    return (2 * np.bincount(filament, is_in) > np.bincount(filament))[filament]


def _by_micrograph(sets: Sequence[dict[int, Picks]]) -> dict[int, list[Picks]]:
    places = sorted({i for picks in sets for i, own in picks.items() if len(own)})
    return {i: [picks[i] for picks in sets if i in picks] for i in places}


def _joined_centres(*sets: dict[int, Picks]) -> dict[int, Picks]:
    """A centre counts once. A symmetry expansion lists each particle many times."""
    joined = {i: Picks.joined(parts).xy for i, parts in _by_micrograph(sets).items()}
    return {
        i: Picks.at(xy[np.sort(np.unique(xy, axis=0, return_index=True)[1])])
        for i, xy in joined.items()
    }


def _joined_lines(*sets: dict[int, Picks]) -> dict[int, Picks]:
    return {
        i: from_lines(line for part in parts for line in lines_of(part))
        for i, parts in _by_micrograph(sets).items()
    }


def _is_file(labels: LabelsLike) -> bool:
    return is_path(labels) or isinstance(labels, Pooled)


def require_enough(labels_name: str, count: int, that: str) -> None:
    if count < MIN_LABELS:
        raise InputError(
            f"{labels_name}: {count} labels {that}, and training needs at least {MIN_LABELS}"
        )


def name_of(labels: LabelsLike, otherwise: str) -> str:
    """Return what messages call the labels."""
    if isinstance(labels, Pooled):
        return " and ".join(map(str, labels.paths))
    return str(labels) if is_path(labels) else otherwise


def picks_for(
    labels: LabelsLike,
    micrographs: list[MicrographLike],
    options: TrainingOptions,
    negatives: bool = False,
) -> dict[int, Picks]:
    """Return the labels that belong to each micrograph that has any."""
    if labels is None:
        return {}
    is_file = _is_file(labels)
    goes_by_name = is_file or isinstance(labels, Mapping)
    if goes_by_name and not all(isinstance(micrograph, Micrograph) for micrograph in micrographs):
        raise UsageError("arrays have no names to find among labels; give (n, 2) x, y for each")
    if is_file:
        paths = labels.paths if isinstance(labels, Pooled) else labels
        read = _read(paths, micrographs, options, negatives)
        read.report()
        labels = read.picks
    if isinstance(labels, Mapping):
        by_path = {os.path.realpath(key): value for key, value in labels.items() if is_path(key)}
        labels = [
            labels.get(m, by_path.get(os.path.realpath(m.path)) if by_path else None)
            for m in micrographs
        ]
    elif len(micrographs) == 1 and _is_one_set(labels, options):
        labels = [labels]
    if len(labels) != len(micrographs):
        raise UsageError(
            f"there are {len(micrographs)} micrographs but {len(labels)} sets of labels"
        )
    checked = (_checked(*pair, options) for pair in zip(labels, micrographs, strict=True))
    return {i: own for i, own in enumerate(checked) if len(own)}


def _read(
    path: Any,
    micrographs: list[Micrograph] | None,
    options: TrainingOptions,
    negatives: bool = False,
) -> Labels:
    return read_labels(
        path,
        micrographs,
        flip_y=options.flip_y,
        binning=options.binning,
        negatives=negatives,
        pixel_size_angstrom=options.pixel_size_angstrom,
    )


def _is_one_set(labels: Any, options: TrainingOptions) -> bool:
    """Tell one micrograph's labels from a list of those of each, by how deep the numbers lie."""
    if isinstance(labels, Picks):
        return True
    for _ in range(3 if options.traces_filaments else 2):
        if is_path(labels) or not isinstance(labels, Sequence | np.ndarray) or not len(labels):
            return False
        labels = labels[0]
    return isinstance(labels, Real)


def _checked(labels: Any, micrograph: MicrographLike, options: TrainingOptions) -> Picks:
    if is_path(labels):
        listed = [micrograph] if isinstance(micrograph, Micrograph) else None
        found = list(_read(labels, listed, options).picks.values())
        if len(found) != 1:
            raise InputError(f"{labels}: does not hold the labels of just this one micrograph")
        labels = found[0]
    if labels is None or not len(labels):
        return Picks.at([])
    if not isinstance(labels, Picks):
        if options.traces_filaments:
            return from_lines(_checked_xy(line, "a list of (n, 2) x, y lines") for line in labels)
        return Picks.at(_checked_xy(labels, "(n, 2) x, y centres"))
    _checked_xy(labels.xy, "(n, 2) x, y centres")
    name = f"the labels of {getattr(micrograph, 'listed_name', 'an array')}"
    if options.traces_filaments:
        return from_start_end(labels, name)
    if are_filaments(labels):
        raise UsageError(f"{name}: are filaments; give `filament_width_px` to trace them")
    return labels


def _checked_xy(points: Any, form: str) -> NDArray[np.float64]:
    xy = np.asarray(points, np.float64)
    if xy.ndim != 2 or xy.shape[1] != 2:
        raise InputError(f"labels must be {form}; one set has shape {xy.shape}")
    if not np.isfinite(xy).all():
        raise InputError(f"labels must be finite; one is {xy[~np.isfinite(xy).all(axis=1)][0]}")
    return xy
