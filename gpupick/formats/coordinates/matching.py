"""Finds the micrograph that each set of labels belongs to."""

import functools
import re
import sys
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from gpupick.errors import InputError
from gpupick.formats.coordinates.label_set import LabelSet
from gpupick.formats.folders import absolute
from gpupick.formats.micrograph import Micrograph, relion_name, without_extension
from gpupick.formats.picks import Picks

# RELION lets users choose a picker's suffix, so any last word of letters may be one.
PICKER_SUFFIX = re.compile(r"[_.\- ][A-Za-z]{3,}$")
MAX_SUFFIX_WORDS = 3
RELION_SUFFIX = re.compile(r"_(autopick|manualpick)$")
OTHER_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,3}$")
CRYOSPARC_UID = re.compile(r"^(\d{18,21}_)+")
MOTION_SUFFIX = re.compile(r"(_patch_aligned|_rigid_aligned|_doseweighted|_denoised|_dw)+$")
NOT_PARTICLES = re.compile(
    r"(junk|bad|trash|neg|negative|background|ice|carbon|noise|dirt|contamination|contaminant"
    r"|mistake|false|falsepositive|reject|rejected|discarded|excluded|ignore|ignored|doubtful)s?"
)


class Claim(NamedTuple):
    """A set of labels and the micrographs that fit it best.

    `agreement` ranks claims: by how many parts of the path they share from its end, then by
    whether they lie in the same subfolder, then by whether the stem is spelled the same.
    """

    labels: LabelSet
    micrographs: list[Micrograph]
    agreement: tuple[int, bool, bool]


def label_name(labels: LabelSet, root: Path) -> str:
    """Return the name that the labels go by, relative to the labels' folder, with no extension."""
    if known := labels.origin and labels.origin.micrograph:
        return known.name
    if _goes_by_its_file(labels):
        return without_extension(labels.source.relative_to(root).with_suffix("").as_posix())
    return relion_name(str(labels.micrograph_name).replace("\\", "/"))


def _goes_by_its_file(labels: LabelSet) -> bool:
    """Topaz's rows name no folder, but a file of one micrograph's rows lies in one."""
    return labels.micrograph_name in (None, labels.source.stem)


def match(
    label_sets: Sequence[LabelSet], micrographs: Sequence[Micrograph], root: Path
) -> tuple[dict[Micrograph, LabelSet], list[LabelSet]]:
    """Return the labels of each micrograph that has some, and the labels that fit none."""
    index = _Index(micrographs)
    claims = [index.claim(labels, root) for labels in label_sets]
    winners: dict[Micrograph, Claim] = {}
    unmatched = []
    for claim in sorted(claims, key=lambda claim: claim.agreement, reverse=True):
        # A micrograph that other labels fit better is out of the question.
        fitting = [
            micrograph
            for micrograph in claim.micrographs
            if micrograph not in winners or winners[micrograph].agreement == claim.agreement
        ]
        if not fitting:
            unmatched.append(claim.labels)
        elif len(fitting) > 1:
            raise InputError(
                f"{claim.labels}: fits both {fitting[0].path} and {fitting[1].path}; "
                "put labels in subfolders named like the micrographs', or leave one out"
            )
        elif (rival := winners.setdefault(fitting[0], claim)) is not claim:
            raise InputError(
                f"{fitting[0].path}: both {rival.labels} and {claim.labels} "
                "hold its labels; give a file or folder with only one of them"
            )
    return {m: winners[m].labels for m in micrographs if m in winners}, unmatched


def files_of_non_particles(
    label_sets: Sequence[LabelSet], micrographs: Sequence[Micrograph], root: Path
) -> set[Path]:
    """Return files such as a_junk.star and junk/a.star, unless their micrograph is called so."""
    index = functools.cache(lambda: _Index(micrographs))
    found = set()
    for labels in label_sets:
        folders = labels.source.parent.parts[len(root.parts) :]
        last_word = re.split(r"[_.\- ]", RELION_SUFFIX.sub("", labels.source.stem))[-1]
        if words := set(filter(NOT_PARTICLES.fullmatch, map(str.lower, (*folders, last_word)))):
            names = " ".join(m.name.lower() for m in index().claim(labels, root).micrographs)
            if names and not words <= set(re.findall("[a-z]+", names)):
                found.add(labels.source)
    return found


class _Index:
    """Micrographs in order of stem, then of folder from the innermost outwards."""

    def __init__(self, micrographs: Sequence[Micrograph]) -> None:
        self._by_uid = {m.uid: m for m in micrographs if m.uid is not None}
        self._by_location = {absolute(m.path): m for m in micrographs}
        exact = [(without_extension(absolute(m.path)).split("/")[::-1], m) for m in micrographs]
        loose = [([loose_stem(stem), *folders], m) for (stem, *folders), m in exact]
        self._exact, self._loose = (sorted(each, key=itemgetter(0)) for each in (exact, loose))

    def claim(self, labels: LabelSet, root: Path) -> Claim:
        if labels.micrograph_uid in self._by_uid:
            return Claim(labels, [self._by_uid[labels.micrograph_uid]], (sys.maxsize, True, True))
        known = labels.origin and labels.origin.micrograph
        if known and (same_file := self._by_location.get(absolute(known.path))):
            return Claim(labels, [same_file], (sys.maxsize, True, True))
        own_folder, _, stem = label_name(labels, root).rpartition("/")
        stem = without_extension(known.path.name) if known else stem
        suffix = PICKER_SUFFIX if labels.micrograph_name is None else OTHER_EXTENSION
        listed_name = str(labels.micrograph_name).replace("\\", "/")
        location = absolute(labels.source) if _goes_by_its_file(labels) else listed_name
        short, folders = stem, location.split("/")[-2::-1]
        for _ in range(MAX_SUFFIX_WORDS + 1):
            for entries, key in ((self._exact, short), (self._loose, loose_stem(short))):
                depth, fitting = _deepest(entries, [key, *folders])
                if depth:
                    same = [m for m in fitting if m.name.rpartition("/")[0] == own_folder]
                    named = [m for m in same or fitting if location.endswith(m.path.name)]
                    exact = entries is self._exact and short in (stem, RELION_SUFFIX.sub("", stem))
                    return Claim(labels, named or same or fitting, (depth, bool(same), exact))
            short = suffix.sub("", short)
        return Claim(labels, [], (0, False, False))


def _deepest(
    entries: list[tuple[list[str], Micrograph]], keys: list[str]
) -> tuple[int, list[Micrograph]]:
    """Return how many of `keys` some of the sorted entries start with, and their micrographs."""
    depth, span = 0, slice(0)
    for key in keys:
        start = bisect_left(entries, [*keys[:depth], key], key=itemgetter(0))
        stop = bisect_left(entries, [*keys[:depth], key + "\0"], key=itemgetter(0))  # the next name
        if start == stop:
            break
        depth, span = depth + 1, slice(start, stop)
    return depth, [micrograph for _, micrograph in entries[span]]


def loose_stem(stem: str) -> str:
    """Drop what programs change in a name: letter case, dots, spaces, a uid, a motion suffix."""
    stem = re.sub(r"[.\s]", "_", unicodedata.normalize("NFC", stem).lower())
    return MOTION_SUFFIX.sub("", CRYOSPARC_UID.sub("", stem))


def unknown_among(named: Sequence[Micrograph], known: Sequence[Micrograph]) -> list[Micrograph]:
    """Return the micrographs whose labels would fit none of the known ones."""
    by_file = {Path(f"{micrograph.name}.star"): micrograph for micrograph in named}
    _, unmatched = match([LabelSet(file, None, Picks.at([])) for file in by_file], known, Path())
    return [by_file[labels.source] for labels in unmatched]
