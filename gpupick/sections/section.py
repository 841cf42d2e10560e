"""One section, whether it is a file, a page of a stack or an array."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats import ImageFile, Micrograph, find_micrographs
from gpupick.formats.images import open_pages
from gpupick.formats.micrograph import without_extension

# What a file that belongs to a section may hold, by the last word of its name.
ROLES = ("membranes", "synapses", "negatives", "labelled", "probability", "overlay")
_DERIVED = re.compile(rf"(.*?)(_z\d+)?(_({'|'.join(ROLES)}))+")
_BLOCK_ROWS = 256


@dataclass(frozen=True, eq=False)
class Section:
    """`entry` names it: outputs start with `entry.name`, and labels are matched to `entry.path`.

    A page of a stack goes by the stack's name and its number from 0, as in `stack_z003`.
    """

    entry: Micrograph
    pixels: ImageFile | NDArray[Any]

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def title(self) -> str:
        """What messages call it."""
        return self.entry.listed_name

    @property
    def shape_yx(self) -> tuple[int, int]:
        if isinstance(self.pixels, ImageFile):
            return self.pixels.shape_yx
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def pixel_size_angstrom(self) -> float | None:
        return self.pixels.pixel_size_angstrom if isinstance(self.pixels, ImageFile) else None

    def row_blocks(self) -> Iterator[NDArray[Any]]:
        """Yield consecutive blocks of rows, each valid only until the next."""
        if isinstance(self.pixels, ImageFile):
            return self.pixels.row_blocks()
        pixels = self.pixels
        return (pixels[top : top + _BLOCK_ROWS] for top in range(0, len(pixels), _BLOCK_ROWS))


Image = str | Path | Section | NDArray[Any]


def find_files(inputs: Iterable[str | Path], exclude_dirs: Iterable[Path] = ()) -> list[Micrograph]:
    """Return the images in files, folders and globs, without masks and results beside them."""
    files = find_micrographs(inputs, exclude_dirs=exclude_dirs).micrographs
    names = {file.name for file in files}
    matches = (_DERIVED.fullmatch(file.name) for file in files)
    return [
        f for f, match in zip(files, matches, strict=True) if not match or match[1] not in names
    ]


def pages_of(file: Micrograph) -> list[Section]:
    pages = open_pages(file.path)
    if len(pages) == 1:
        return [Section(file, pages[0])]
    return [Section(_page_entry(file, number), page) for number, page in enumerate(pages)]


def page_suffix(number: int) -> str:
    return f"_z{number:03}"


def _page_entry(file: Micrograph, number: int) -> Micrograph:
    suffix = page_suffix(number)
    return replace(
        file,
        path=file.path.with_name(f"{without_extension(file.path.name)}{suffix}.tif"),
        listed_name=f"{file.listed_name}, page {number}",
        name=file.name + suffix,
    )


def open_sections(images: Image | Iterable[Image]) -> list[Section]:
    """Return the sections in files, folders, globs, 2-D arrays and (n, h, w) arrays."""
    given = [images] if isinstance(images, str | Path | Section | np.ndarray) else list(images)
    if given and all(isinstance(image, str | Path) for image in given):
        files = find_files(map(str, given))
        return [section for file in files for section in pages_of(file)]
    sections: list[Section] = []
    for image in given:
        if isinstance(image, str | Path):
            sections += open_sections(image)
        elif isinstance(image, Section):
            sections.append(image)
        else:
            for plane in _planes(np.asarray(image)):
                name = f"image_{len(sections)}"
                sections.append(Section(Micrograph(Path(name), name, name), plane))
    return sections


def one_section(image: Image) -> Section:
    sections = open_sections(image)
    if len(sections) > 1:
        raise InputError(
            f"{sections[0].title}: is one of {len(sections)} sections; "
            "pass each of open_sections(...) in turn"
        )
    return sections[0]


def _planes(array: NDArray[Any]) -> list[NDArray[Any]]:
    is_colour = array.ndim == 3 and array.shape[-1] <= 4
    if array.ndim not in (2, 3) or is_colour or not array.size or array.dtype.kind not in "buif":
        raise InputError(
            f"an array of shape {array.shape} and type {array.dtype} is no section; "
            "give grey levels as (h, w) or (n, h, w)"
        )
    return [array] if array.ndim == 2 else list(array)
