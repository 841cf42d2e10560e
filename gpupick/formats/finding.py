"""Turns files, folders, globs and lists into the micrographs of a data set."""

import fnmatch
import functools
import glob
import itertools
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from gpupick.errors import InputError
from gpupick.formats.coordinates import cryosparc, relion
from gpupick.formats.folders import absolute, files_under
from gpupick.formats.images import image_extension
from gpupick.formats.micrograph import (
    PREFERENCE,
    WEIGHTED_SUFFIXES,
    Micrograph,
    inside_folder,
    without_extension,
)
from gpupick.formats.reading import MAX_MICROGRAPHS

COMPANION = re.compile(
    r"_(PS|noDW|EVN|ODD|DWS|Stk|Ctf|background|ctf_diag_2D|ctf_spline|thumb_@\dx|overlay)$"
)
GAIN = re.compile(r"gain\d*|(.*_)?gain[_-]?ref(erence)?([\d_.-].*)?|(count|super)ref_.*", re.I)
# Warp keeps a micrograph in average/, and other images of the same name in these folders.
WARP_FOLDER = re.compile(
    r"(?P<project>.*?)/(?P<folder>average/(odd|even|denoised)"
    r"|powerspectrum|deconv|denoising(/odd|/even)?|mask|thumbnails|matching|segmentation(/[^/]+)?)"
)
GLOB_CHARACTER = re.compile(r"[*?[]")


@dataclass(frozen=True)
class FoundMicrographs:
    """`skipped` counts companion files by kind, such as `_PS`."""

    micrographs: list[Micrograph]
    skipped: dict[str, int]


class _File(NamedTuple):
    listed_name: str
    absolute: str
    searched: str | None  # the searched folder that it was found in; None if it was named directly


def find_micrographs(
    inputs: str | Path | Iterable[str | Path],
    include: Sequence[str] = (),
    *,
    exclude_dirs: Iterable[str | Path] = (),
    allow_empty: bool = False,
    growing: bool = False,
) -> FoundMicrographs:
    """Return the micrographs of files, folders, globs, STAR lists and exposures .cs files.

    A companion file is kept if it matches a glob of `include`. Searches do not enter
    `exclude_dirs`. No image is opened, so a missing or bad one shows only in `open_image`.
    A `growing` STAR list may end in an unfinished row.
    """
    given = [os.fspath(item) for item in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    excluded = [absolute(folder) for folder in exclude_dirs]
    listed: list[Micrograph] = []
    files: list[_File] = []
    roots, empty = set(), []
    for item in given:
        path, n_before = Path(item), len(listed) + len(files)
        if path.is_dir() or (GLOB_CHARACTER.search(item) and not path.exists()):
            root, paths = _search(item, excluded)
            roots.add(root)
            images = itertools.islice(filter(image_extension, paths), MAX_MICROGRAPHS + 1)
            files += (_File(image, absolute(image), root) for image in images)
        elif path.suffix.lower() == ".star":
            listed += relion.read_micrograph_list(path, growing)
        elif path.suffix.lower() == ".cs":
            listed += cryosparc.read_micrograph_list(path)
        elif image_extension(item) or path.exists():
            roots.add(absolute(path.parent))
            files.append(_File(item, absolute(item), None))
        else:
            raise InputError(f"{item}: no such file or folder; check the path")
        if len(listed) + len(files) == n_before:
            empty.append(item)
        if len(listed) + len(files) > MAX_MICROGRAPHS:
            raise InputError(
                f"{item}: passes the limit of {MAX_MICROGRAPHS:,} micrographs; split the run"
            )
    kept, skipped = _without_companions(files, include)
    if links := _links_to_others(kept, listed, include):
        kept, skipped["link to another"] = [f for f in kept if f not in links], len(links)
    micrographs = _with_unique_names(
        [*((m, absolute(m.path)) for m in listed), *_named_below(roots, kept)]
    )
    if not micrographs and not allow_empty:
        remedy = (
            f"only {skipped.total()} companion files ({', '.join(skipped)}); `include` keeps them"
            if skipped
            else "give MRC, TIFF, PNG or JPEG files"
        )
        raise InputError(f"{', '.join(given)}: no micrographs found; {remedy}")
    if empty and not allow_empty:
        logging.getLogger(__name__).warning(
            "%s: no MRC, TIFF, PNG or JPEG files there; check the path", ", ".join(empty)
        )
    return FoundMicrographs(micrographs, dict(skipped))


def _search(item: str, excluded: list[str]) -> tuple[str, Iterable[str]]:
    """Return the folder that a folder or a glob starts from, and its files."""
    if Path(item).is_dir():
        return absolute(item), files_under(item, excluded)
    root = GLOB_CHARACTER.split(item)[0].rpartition("/")[0] or Path(item).anchor
    return absolute(root), _glob(item, excluded)


def _glob(pattern: str, excluded: list[str]) -> Iterator[str]:
    inside_excluded = tuple(folder + "/" for folder in excluded)
    for match in sorted(glob.glob(pattern, recursive=True)):  # noqa: PTH207 (may be absolute)
        if not (absolute(match) + "/").startswith(inside_excluded):
            is_folder = not image_extension(match) and "**" not in pattern and Path(match).is_dir()
            yield from files_under(match, excluded) if is_folder else [match]


def _without_companions(
    files: list[_File], include: Sequence[str]
) -> tuple[list[_File], Counter[str]]:
    companions = _Companions(files)
    kept, skipped = [], Counter[str]()
    for file in {file.absolute: file for file in files}.values():
        kind = companions.kind(file)
        if kind and not any(_matches(file, pattern) for pattern in include):
            skipped[kind] += 1
        else:
            kept.append(file)
    return kept, skipped


def _links_to_others(
    files: list[_File], listed: list[Micrograph], include: Sequence[str]
) -> set[_File]:
    """Return the files that reach another given micrograph through a link, or a folder's link."""
    real_folder = functools.cache(os.path.realpath)
    places = {os.path.realpath(m.path): absolute(m.path) for m in listed} if files else {}
    targets = {}
    for file in files:
        if os.path.islink(file.absolute):  # noqa: PTH114
            targets[file] = os.path.realpath(file.absolute)
        else:
            folder, _, name = file.absolute.rpartition("/")
            targets[file] = f"{real_folder(folder or '/').rstrip('/')}/{name}"
            places.setdefault(targets[file], file.absolute)
    return {
        file
        for file, target in targets.items()
        if places.get(target, file.absolute) != file.absolute
        and not any(_matches(file, pattern) for pattern in include)
    }


class _Companions:
    """Recognises the images that programs write beside a micrograph.

    A shell expands *.mrc to named files, so those are skipped too, but only beside a micrograph.
    """

    def __init__(self, files: list[_File]) -> None:
        self._best_rank: dict[str, int] = {}
        for file in files:
            stem = without_extension(file.absolute)
            rank = PREFERENCE.get(image_extension(file.absolute), len(PREFERENCE))
            self._best_rank[stem] = min(rank, self._best_rank.get(stem, rank))
        self._warp_folder = functools.cache(_warp_folder)

    def kind(self, file: _File) -> str | None:
        stem, extension = without_extension(file.absolute), image_extension(file.absolute)
        folder, _, name = stem.rpartition("/")
        if (match := COMPANION.search(name)) and (
            file.searched or self._has_micrograph(stem.removesuffix(match[0]))
        ):
            return match[0]
        if GAIN.fullmatch(name) and (file.searched or len(self._best_rank) > 1):
            return "gain reference"
        if warp := self._warp_folder(folder):
            was_asked_for = (file.searched or folder).startswith(warp[0])
            if not was_asked_for or f"{warp['project']}/average/{name}" in self._best_rank:
                return f"in Warp's {warp['folder']}"
        if any(stem + suffix in self._best_rank for suffix in WEIGHTED_SUFFIXES):
            return "unweighted copy"
        if not file.searched:
            return None
        if extension.startswith(".mrcs"):
            return "stack"
        return "copy in another format" if PREFERENCE[extension] > self._best_rank[stem] else None

    def _has_micrograph(self, stem: str) -> bool:
        return any(
            stem + aligned + weighted in self._best_rank
            for aligned in ("", "_patch_aligned", "_rigid_aligned")
            for weighted in ("", *WEIGHTED_SUFFIXES)
        )


def _warp_folder(folder: str) -> re.Match[str] | None:
    match = WARP_FOLDER.fullmatch(folder)
    return match if match and Path(match["project"] + "/average").is_dir() else None


def _matches(file: _File, pattern: str) -> bool:
    return fnmatch.fnmatchcase(file.absolute, pattern) or any(
        fnmatch.fnmatchcase(f"/{name}", f"*/{pattern}")
        for name in (file.absolute, file.listed_name)
    )


def _named_below(roots: set[str], files: list[_File]) -> Iterator[tuple[Micrograph, str]]:
    """Name files relative to the inputs, not to the files found, so new files change no name."""
    n_dropped = len(os.path.commonpath(list(roots))) if roots else 0
    folder_path = functools.cache(Path)  # parsing a long path takes most of the time
    for file in files:
        folder, slash, base = file.listed_name.rpartition("/")
        path = folder_path(folder + slash) / base
        name = inside_folder(without_extension(file.absolute[n_dropped:]))
        yield Micrograph(path, file.listed_name, name), file.absolute


def _with_unique_names(located: list[tuple[Micrograph, str]]) -> list[Micrograph]:
    """Drop repeats of a file. Of two that share a name, the later takes its whole listed path."""
    by_name: dict[str, Micrograph] = {}
    seen = set()
    for micrograph, location in located:
        if location in seen:
            continue
        seen.add(location)
        names = (micrograph.name, micrograph.listed_name, location)
        name = next((name for name in map(inside_folder, names) if name not in by_name), None)
        if name is None:
            raise InputError(f"{location}: its outputs would replace another's; rename it")
        by_name[name] = micrograph if name == micrograph.name else replace(micrograph, name=name)
    return list(by_name.values())
