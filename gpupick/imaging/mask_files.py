"""The user's own masks: which file belongs to a micrograph, and what it covers."""

import functools
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError, UsageError
from gpupick.formats import Micrograph
from gpupick.formats.coordinates.matching import MAX_SUFFIX_WORDS, PICKER_SUFFIX, loose_stem
from gpupick.formats.folders import absolute, files_under
from gpupick.formats.images import image_extension, open_pages
from gpupick.formats.micrograph import exposure_of, without_extension
from gpupick.formats.reading import reading
from gpupick.formats.store.entries import stamp_of
from gpupick.imaging.image import Image, open_micrograph

# The GUI's folders, which may well be empty.
PAINTED, UNMASKED = "painted_masks", "unmasked_areas"
_SUFFIX = "_mask"
_MAX_CLASSES = 8  # an image of more values holds probabilities, or soft edges
_STRETCH_SHARE = 0.03

MaskPaths = str | Path | Sequence[str | Path]

_log = logging.getLogger(__name__)


def each_of(paths: MaskPaths | None) -> tuple[str, ...]:
    if hasattr(paths, "shape"):
        raise UsageError("only a Picker takes a NumPy array as its mask; give the path of an image")
    return (str(paths),) if isinstance(paths, str | os.PathLike) else tuple(map(str, paths or ()))


def as_text(paths: MaskPaths | None) -> str | tuple[str, ...] | None:
    """Return the paths as settings hold them: None, one, or several."""
    each = each_of(paths)
    return each[0] if len(each) == 1 else each or None


def mask_stamps(paths: MaskPaths) -> list[object]:
    """Return stamps that change whenever a mask is edited, added or removed."""
    each = (files_under(path) if Path(path).is_dir() else [path] for path in each_of(paths))
    return [(stamp_of(file) or ())[:2] for files in each for file in files]


class MaskFiles:
    """Each path is one mask for every micrograph, or a folder of masks named as labels are.

    In place of the paths, there may be one 2-D array.
    """

    def __init__(self, paths: MaskPaths | NDArray[Any]) -> None:
        self._for_all: list[Path] = []
        self._folders: list[Path] = []
        self._array: Image | None = None
        if isinstance(paths, np.ndarray):
            self._array = open_micrograph(paths.view(np.uint8) if paths.dtype == bool else paths)
            return
        for path in map(Path, each_of(paths)):
            if not path.exists():
                raise InputError(f"{path}: no such mask or folder of masks; check the path")
            (self._folders if path.is_dir() else self._for_all).append(path)

    def of(self, micrograph: Path) -> list[Path]:
        return self._for_all + [mask for f in self._folders for mask in _named_for(micrograph, f)]

    def micrographs_among(self, found: Sequence[Micrograph]) -> list[Micrograph]:
        """Drop mask files from the micrographs found. Refuse a mask that fits two micrographs."""
        masks = {m: self.of(m.path) for m in self._with_matching_stem(found)}
        taken = {mask.resolve() for own in masks.values() for mask in own}
        names = {mask.name for mask in taken}
        suspects = (m for m in found if m.path.name in names or (names and m.path.is_symlink()))
        dropped = {m for m in suspects if m.path.resolve() in taken}
        kept = [m for m in found if m not in dropped]
        owners: dict[Path, Micrograph] = {}
        for micrograph in kept if self._folders else ():
            for mask in masks.get(micrograph, [])[len(self._for_all) :]:
                other = owners.setdefault(mask, micrograph)
                if exposure_of(absolute(other.path)) != exposure_of(absolute(micrograph.path)):
                    raise InputError(
                        f"{mask}: fits both {other.path} and {micrograph.path}; put the masks in "
                        "subfolders named like the micrographs'"
                    )
        return kept

    def warn_if_none_fits(self, micrographs: Sequence[Micrograph]) -> None:
        """Only warn, since a run on one clean micrograph may be given the whole mask folder."""
        likely = self._with_matching_stem(micrographs)
        for folder in self._folders if micrographs else ():
            if folder.name != PAINTED and not any(_named_for(m.path, folder) for m in likely):
                stem = without_extension(micrographs[0].path.name)
                _log.warning(
                    "%s: holds no mask for these micrographs, such as %s.mrc or %s%s.png",
                    *(folder, stem, stem, _SUFFIX),
                )

    def _with_matching_stem(self, micrographs: Sequence[Micrograph]) -> Sequence[Micrograph]:
        """Filter by file stem first, since searching subfolders for a long list takes seconds."""
        if self._for_all:
            return micrographs
        files = (file for folder in self._folders for file in files_under(str(folder)))
        stems = {key for file in files for key in _keys_of(without_extension(Path(file).name))}
        return [m for m in micrographs if loose_stem(without_extension(m.path.name)) in stems]

    def covered(
        self, source: Image, step_px: float, shape_yx: tuple[int, int]
    ) -> NDArray[np.bool_]:
        """Return which pixels of a working image, each `step_px` stored ones wide, are masked."""
        if self._folders and source.is_array:
            raise InputError(
                f"{self._folders[0]}: masks go by name, which an array lacks; give one file"
            )
        covered = np.zeros(shape_yx, bool)

        def places(name: object, sides: tuple[int, int]) -> Iterator[NDArray[np.intp]]:
            _require_same_outline(name, sides, source)
            for n, side, stored in zip(shape_yx, sides, source.shape_yx, strict=True):
                yield np.minimum((np.arange(n) + 0.5) * step_px * side / stored, side - 1).astype(
                    int
                )

        if self._array:
            values = self._array.pixels[np.ix_(*places("the mask", self._array.shape_yx))]
            covered |= _marked("the mask", values)
        for path in self.of(source.entry.path):
            page, *others = open_pages(path, raw=True)
            if others:
                raise InputError(f"{path}: holds {len(others) + 1} pages; a mask is one image")
            covered |= _marked(path, page.mask_values(*places(path, page.shape_yx)))
        return covered


def _named_for(micrograph: Path, folder: Path) -> list[Path]:
    """Return a micrograph's masks, preferring the deepest subfolder that matches its own path."""
    own = Path(absolute(micrograph))
    parents, stem = own.parent.parts[1:], without_extension(own.name)
    for start in range(len(parents) + 1):
        named = _images_in(folder.joinpath(*parents[start:])).get(loose_stem(stem), ())
        others = [mask for mask in named if mask.resolve() != own.resolve()]
        exact = [mask for mask in others if without_extension(mask.name) in (stem, stem + _SUFFIX)]
        if found := exact or [mask for mask in others if not _belongs_to_another(mask, own)]:
            return found
    return []


def _belongs_to_another(mask: Path, micrograph: Path) -> bool:
    """Return whether an image with a similar name is another micrograph, or another's mask."""
    stem = without_extension(mask.name)
    if mask.parent.resolve() == micrograph.parent.resolve():
        return not stem.lower().endswith(_SUFFIX)
    neighbour = micrograph.with_name(stem.removesuffix(_SUFFIX) + image_extension(micrograph.name))
    return neighbour.exists() and exposure_of(str(neighbour)) != exposure_of(str(micrograph))


def _keys_of(stem: str) -> set[str]:
    """Return the loose stems of the micrographs that a mask may be meant for."""
    keys = {loose_stem(stem)}
    for _ in range(MAX_SUFFIX_WORDS):
        keys.add(loose_stem(stem := PICKER_SUFFIX.sub("", stem)))
    return keys


def _require_same_outline(path: object, shape_yx: tuple[int, int], source: Image) -> None:
    (rows, columns), (height, width) = shape_yx, source.shape_yx
    rounding = 1 / rows + 1 / columns
    if abs(columns * height / (rows * width) - 1) > max(_STRETCH_SHARE, rounding):
        raise InputError(
            f"{path}: is {columns} x {rows} pixels, which is not the shape of {source.title} "
            f"({width} x {height}) at any scale; give a mask of the whole image, not rotated"
        )


def _marked(path: object, values: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the masked pixels: class labels of 1 or more, or probabilities of 0.5 or more."""
    if values.dtype == np.int8:  # MRC has no unsigned bytes
        values = values.view(np.uint8)
    lowest, highest = float(values.min()), float(values.max())
    # Resampling leaves a mask's edges a little below 0.
    is_mask = -max(highest, 1) / 2 < lowest <= highest < np.inf
    if not is_mask or (highest >= 1.5 and 0 < lowest < highest):
        raise InputError(
            f"{path}: holds values from {lowest:g} to {highest:g}, so it is no mask; give an image "
            "that is 0 where picks are wanted"
        )
    if highest < 1.5:
        return values >= 0.5
    if len(np.unique(values)) <= _MAX_CLASSES:
        return values > 0
    return values >= (255 if values.dtype == np.uint8 else highest) / 2


def _images_in(folder: Path) -> dict[str, list[Path]]:
    """Return a folder's images by their `_keys_of`. It is listed again only once it has changed."""
    return _listing(folder.absolute(), folder.stat().st_mtime_ns) if folder.is_dir() else {}


@functools.lru_cache(256)
def _listing(folder: Path, _modified_ns: int) -> dict[str, list[Path]]:
    images = defaultdict(list)
    with reading(folder, "folder of masks"):
        for path in sorted(folder.iterdir()):
            if image_extension(path.name):
                for key in _keys_of(without_extension(path.name)):
                    images[key].append(path)
    return dict(images)
