"""Finding the sections in files, stacks and arrays.

A page of a stack is named by the stack's name and its number from 0, as in `stack_z003`.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats import Micrograph, find_micrographs
from gpupick.formats.images import open_pages
from gpupick.formats.micrograph import without_extension
from gpupick.imaging.image import Image

# The name suffixes of a section's label and result files.
ROLES = ("membranes", "synapses", "negatives", "labelled", "probability", "overlay")
_DERIVED = re.compile(rf"(.*?)(_z\d+)?(_({'|'.join(ROLES)}))+")

ImageLike = str | Path | Image | NDArray[Any]


def find_files(inputs: Iterable[str | Path], exclude_dirs: Iterable[Path] = ()) -> list[Micrograph]:
    """Return the images in files, folders and globs, without masks and results beside them."""
    files = find_micrographs(inputs, exclude_dirs=exclude_dirs).micrographs
    names = {file.name for file in files}
    matches = (_DERIVED.fullmatch(file.name) for file in files)
    return [
        f for f, match in zip(files, matches, strict=True) if not match or match[1] not in names
    ]


def pages_of(file: Micrograph) -> list[Image]:
    pages = open_pages(file.path)
    if len(pages) == 1:
        return [Image(file, pages[0], pages[0].pixel_size_angstrom)]
    return [
        Image(_page_entry(file, number), page, page.pixel_size_angstrom)
        for number, page in enumerate(pages)
    ]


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


def open_sections(images: ImageLike | Iterable[ImageLike]) -> list[Image]:
    """Return the sections in files, folders, globs, 2-D arrays and (n, h, w) arrays."""
    given = [images] if isinstance(images, str | Path | Image | np.ndarray) else list(images)
    if given and all(isinstance(image, str | Path) for image in given):
        files = find_files(map(str, given))
        return [section for file in files for section in pages_of(file)]
    sections: list[Image] = []
    for image in given:
        if isinstance(image, str | Path):
            sections += open_sections(image)
        elif isinstance(image, Image):
            sections.append(image)
        else:
            for plane in _planes(np.asarray(image)):
                name = f"image_{len(sections)}"
                sections.append(Image(Micrograph(Path(name), name, name), plane))
    return sections


def one_section(image: ImageLike) -> Image:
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
