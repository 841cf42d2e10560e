"""Finding each section's masks or points, and checking that they fit it."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats import ImageFile, Picks, read_labels
from gpupick.formats.coordinates.label_set import LabelSet
from gpupick.formats.coordinates.labels import READERS
from gpupick.formats.coordinates.matching import match
from gpupick.formats.folders import absolute, files_under
from gpupick.formats.images import image_extension, open_pages
from gpupick.formats.micrograph import without_extension
from gpupick.formats.picks import flipped
from gpupick.imaging.image import Image
from gpupick.sections.opening import ROLES, page_suffix

Mask = NDArray[np.bool_]
Annotation = Mask | Picks
# A file or folder, or an array for each section: a mask, (n, 2) x and y, or None.
LabelSource = str | Path | NDArray[Any] | Sequence[Any]

_LABEL_SUFFIX = re.compile(r"[_.\- ](membrane|synapse|negative|labelled|label|mask)s?$", re.I)
_MAX_MARKED_SHARE = 0.65
_log = logging.getLogger(__name__)


def read_marks(
    source: LabelSource, sections: Sequence[Image], role: str, flip_y: bool = False
) -> dict[Image, Annotation]:
    """Return the marks of each section that has some. `role` says what they mark."""
    if isinstance(source, str | Path):
        found = _from_files(Path(source), sections, role)
    else:
        found = _from_arrays(source, sections, role)
    for section, marks in found.items():
        height, width = section.shape_yx
        if isinstance(marks, Picks):
            outside = ~((marks.xy >= -1) & (marks.xy <= (width, height))).all(axis=1)
            if outside.any():
                x, y = marks.xy[outside][0]
                raise InputError(
                    f"{section.title}: is {width} x {height} pixels, but its {role} include "
                    f"x = {x:g}, y = {y:g}; give points in this image's pixels"
                )
        if flip_y:
            found[section] = flipped(marks, height) if isinstance(marks, Picks) else marks[::-1]
    return found


def read_masks(
    source: LabelSource, sections: Sequence[Image], role: str, flip_y: bool = False
) -> dict[Image, Mask]:
    found = read_marks(source, sections, role, flip_y)
    masks = {section: marks for section, marks in found.items() if not isinstance(marks, Picks)}
    if len(masks) < len(found):
        name = source if isinstance(source, str | Path) else role
        raise InputError(f"{name}: holds points, but masks of the images' size are needed")
    return masks


def white_on_black(marks: Mapping[Image, Annotation]) -> dict[Image, Annotation]:
    """Invert masks that are mostly set, as some published ones draw membranes in black."""
    inverted: dict[Image, Annotation] = {
        section: ~mask
        for section, mask in marks.items()
        if not isinstance(mask, Picks) and mask.mean() > _MAX_MARKED_SHARE
    }
    if inverted:
        _log.warning("%d masks are mostly white, so their black is taken as drawn", len(inverted))
    return {**marks, **inverted}


def _from_arrays(source: Any, sections: Sequence[Image], role: str) -> dict[Image, Annotation]:
    is_one = isinstance(source, Picks) or (
        len(sections) == 1 and (not len(source) or np.ndim(source[0]) == 1)
    )
    items = [source] if is_one else list(source)
    if len(items) != len(sections):
        raise InputError(
            f"{role}: {len(items)} arrays were given for {len(sections)} sections; give one each"
        )
    found: dict[Image, Annotation] = {}
    for section, item in zip(sections, items, strict=True):
        if isinstance(item, Picks):
            found[section] = item
        elif isinstance(item, str | Path):
            found |= _from_files(Path(item), [section], role)
        elif item is not None:
            array = np.asarray(item)
            if not array.size or array.shape[1:] == (2,):
                found[section] = Picks.at(array)
            else:
                _require_size(f"the array of {role}", array.shape, section)
                found[section] = _as_mask(array, f"the array of {role}", role)
    return found


def _from_files(path: Path, sections: Sequence[Image], role: str) -> dict[Image, Annotation]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path")
    files = [Path(file) for file in files_under(str(path))] if path.is_dir() else [path]
    found: dict[Image, Annotation] = {}
    for section, page in _mask_pages(path, files, sections, role).items():
        _require_size(str(page.path), page.shape_yx, section)
        is_lossy = image_extension(page.path.name) in (".jpg", ".jpeg")
        pixels = page.read() > 127 if is_lossy else page.read()
        found[section] = _as_mask(pixels, str(page.path), role)
    if not found and any(file.suffix.lower() in READERS for file in files):
        labels = read_labels(path, [s.entry for s in sections], negatives=role == "negatives")
        labels.report()
        found = {s: labels.picks[s.entry] for s in sections if s.entry in labels.picks}
    if not found:
        stem = Path(sections[0].name).name
        raise InputError(
            f"{path}: holds no {role} for any of the sections; name each mask or table after "
            f"its section, such as {stem}.png or {stem}.csv"
        )
    return found


def _mask_pages(
    path: Path, files: list[Path], sections: Sequence[Image], role: str
) -> dict[Image, ImageFile]:
    """Pair masks with sections by name, or in order where one file has a page for each."""
    images = {absolute(s.pixels.path) for s in sections if isinstance(s.pixels, ImageFile)}
    other_roles = tuple(f"_{other}" for other in ROLES if other != role and path.is_dir())
    pages: dict[Path, ImageFile] = {}
    for file in files:
        stem = without_extension(file.name)
        if stem == file.name or absolute(file) in images or stem.endswith(other_roles):
            continue
        own = open_pages(file, raw=True)
        if file == path and len(own) == len(sections):
            return dict(zip(sections, own, strict=True))
        if len(own) == 1:
            pages[file] = own[0]
            continue
        stem = _LABEL_SUFFIX.sub("", stem)
        pages |= {file.with_name(f"{stem}{page_suffix(i)}.tif"): p for i, p in enumerate(own)}
    # Masks are matched to sections by name, as tables of points are.
    named = [LabelSet(file, None, Picks.at([])) for file in pages]
    entries = [section.entry for section in sections]
    matched, unmatched = match(named, entries, path if path.is_dir() else path.parent)
    if matched and unmatched:
        _log.warning("%d masks match no section, such as %s", len(unmatched), unmatched[0].source)
    return {s: pages[matched[s.entry].source] for s in sections if s.entry in matched}


def _require_size(name: str, shape: tuple[int, ...], section: Image) -> None:
    if shape != section.shape_yx:
        found, wanted = (" x ".join(map(str, each[::-1])) for each in (shape, section.shape_yx))
        raise InputError(
            f"{name}: is {found} pixels, but {section.title} is {wanted}; "
            "a mask must have its image's size, with 0 wherever nothing is drawn"
        )


def _as_mask(pixels: NDArray[Any], name: str, role: str) -> Mask:
    """Binarise. Synapses may have instance numbers; elsewhere grey must be a brush's soft edge."""
    lowest, highest = float(pixels.min()), float(pixels.max())
    if lowest == highest:
        return pixels > 0
    if role in ("synapses", "negatives"):
        return pixels > lowest
    mask = pixels > (lowest + highest) / 2
    between = pixels[(pixels > lowest) & (pixels < highest)]
    if len(between) > pixels.size // 2 or (len(between) and between.min() == between.max()):
        raise InputError(
            f"{name}: holds {lowest:g}, {highest:g} and also {float(between[0]):g}, so it is no "
            f"mask of {role}; save them white on black"
        )
    return mask
