"""Finds the micrograph that each set of labels belongs to."""

import functools
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpupick.errors import InputError
from gpupick.formats.coordinates.label_set import LabelSet
from gpupick.formats.folders import absolute
from gpupick.formats.micrograph import Micrograph, relion_name, without_extension

# RELION lets users choose a picker's suffix, so any last word of letters may be one.
PICKER_SUFFIX = re.compile(r"[_.\- ][A-Za-z]{3,}$")
MAX_SUFFIX_WORDS = 3
RELION_SUFFIX = re.compile(r"_(autopick|manualpick)$")
OTHER_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,3}$")
CRYOSPARC_UID = re.compile(r"^(\d{18,21}_)+")
MOTION_SUFFIX = re.compile(r"(_patch_aligned|_rigid_aligned|_doseweighted|_denoised|_dw)+$")
NOT_PARTICLES = re.compile(
    r"(junk|bad|trash|neg|negative|background|ice|carbon|noise|dirt|contamination|contaminant"
    r"|mistake|false|reject|rejected|discarded|excluded|ignore|ignored|doubtful)s?"
)
WORD = re.compile(r"[a-z]+")


@dataclass(frozen=True)
class Claim:
    """A set of labels and the micrographs that fit it best.

    `agreement` ranks claims: by how many parts of the path they share from its end, then by
    whether they lie in the same subfolder, then by whether the stem is spelled the same.
    """

    labels: LabelSet
    micrographs: list[Micrograph]
    agreement: tuple[int, bool, bool]


def label_name(labels: LabelSet, root: Path) -> str:
    """Return the name that the labels go by, relative to the labels' folder, with no extension."""
    if _goes_by_its_file(labels):
        return without_extension(labels.source.relative_to(root).with_suffix("").as_posix())
    return relion_name(str(labels.micrograph_name).replace("\\", "/"))


def _goes_by_its_file(labels: LabelSet) -> bool:
    """Topaz's rows name no folder, but a file of one micrograph's rows lies in one."""
    return labels.micrograph_name in (None, labels.source.stem)


def describe(labels: LabelSet) -> str:
    name = labels.micrograph_name
    return str(labels.source) if name is None else f"{name} in {labels.source}"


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
                f"{describe(claim.labels)}: fits both {fitting[0].path} and {fitting[1].path}; "
                "put labels in subfolders named like the micrographs', or leave one out"
            )
        elif (rival := winners.setdefault(fitting[0], claim)) is not claim:
            raise InputError(
                f"{fitting[0].path}: both {describe(rival.labels)} and {describe(claim.labels)} "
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
            fitting = index().claim(labels, root).micrographs
            if fitting and not any(words <= set(WORD.findall(m.name.lower())) for m in fitting):
                found.add(labels.source)
    return found


class _Index:
    def __init__(self, micrographs: Sequence[Micrograph]) -> None:
        self._by_uid = {m.uid: m for m in micrographs if m.uid is not None}
        self._by_stem, self._by_loose_stem = _Branch(), _Branch()
        for micrograph in micrographs:
            stem, *folders = reversed(without_extension(absolute(micrograph.path)).split("/"))
            self._by_stem.add(micrograph, [stem, *folders])
            self._by_loose_stem.add(micrograph, [_loose(stem), *folders])

    def claim(self, labels: LabelSet, root: Path) -> Claim:
        if labels.micrograph_uid in self._by_uid:
            return Claim(labels, [self._by_uid[labels.micrograph_uid]], (sys.maxsize, True, True))
        name = label_name(labels, root)
        own_folder, _, stem = name.rpartition("/")
        is_named = labels.micrograph_name is not None
        stems = [stem, OTHER_EXTENSION.sub("", stem)] if is_named else list(_stems(stem))
        if _goes_by_its_file(labels):
            location = absolute(labels.source)
        else:
            location = str(labels.micrograph_name).replace("\\", "/")
        folders = location.split("/")[-2::-1]
        for short in stems:
            for tree, key in ((self._by_stem, short), (self._by_loose_stem, _loose(short))):
                depth, fitting = tree.deepest([key, *folders])
                if depth:
                    same = [m for m in fitting if m.name.rpartition("/")[0] == own_folder]
                    named = [m for m in same or fitting if location.endswith(m.path.name)]
                    exact = tree is self._by_stem and short in (stem, RELION_SUFFIX.sub("", stem))
                    return Claim(labels, named or same or fitting, (depth, bool(same), exact))
        return Claim(labels, [], (0, False, False))


class _Branch:
    """Micrographs by stem, then by folder from the innermost outwards.

    A branch is sorted out only when it is entered, so thousands of equal stems stay cheap.
    """

    __slots__ = ("_branches", "_entries")

    def __init__(self) -> None:
        self._entries: list[tuple[Micrograph, list[str]]] = []
        self._branches: dict[str, _Branch] | None = None

    def add(self, micrograph: Micrograph, keys: list[str]) -> None:
        self._entries.append((micrograph, keys))

    def deepest(self, keys: list[str], depth: int = 0) -> tuple[int, list[Micrograph]]:
        """Return how many of `keys` some micrographs share, and those micrographs."""
        if self._branches is None:
            self._branches = defaultdict(_Branch)
            for micrograph, own_keys in self._entries:
                if depth < len(own_keys):
                    self._branches[own_keys[depth]].add(micrograph, own_keys)
        if depth < len(keys) and keys[depth] in self._branches:
            return self._branches[keys[depth]].deepest(keys, depth + 1)
        return depth, [micrograph for micrograph, _ in self._entries] if depth else []


def _stems(file_stem: str) -> Iterator[str]:
    """Yield a label file's stem, then shorter ones without its picker suffix."""
    for _ in range(MAX_SUFFIX_WORDS + 1):
        yield file_stem
        file_stem = PICKER_SUFFIX.sub("", file_stem)


def _loose(stem: str) -> str:
    """Drop what programs change in a name: letter case, dots, spaces, a uid, a motion suffix."""
    stem = re.sub(r"[.\s]", "_", unicodedata.normalize("NFC", stem).lower())
    return MOTION_SUFFIX.sub("", CRYOSPARC_UID.sub("", stem))
