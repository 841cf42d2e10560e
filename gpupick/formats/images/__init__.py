"""Image files. The extension chooses the reader."""

import stat
from collections.abc import Callable
from pathlib import Path

from gpupick.errors import InputError
from gpupick.formats.images.image_file import ImageFile
from gpupick.formats.images.mrc import MrcFile
from gpupick.formats.images.png_jpeg import PngOrJpegFile
from gpupick.formats.images.tiff import open_tiff, tiff_pages
from gpupick.formats.reading import reading

MRC = (".mrc", ".mrc.gz", ".mrcs", ".mrcs.gz", ".map", ".map.gz")
TIFF = (".tif", ".tiff")
PNG_JPEG = (".png", ".jpg", ".jpeg")
# Of files that differ only in extension, a folder search takes the one listed first.
READERS: dict[str, Callable[[Path], ImageFile]] = {
    **dict.fromkeys(MRC, MrcFile),
    **dict.fromkeys(TIFF, open_tiff),
    **dict.fromkeys(PNG_JPEG, PngOrJpegFile),
}


def image_extension(name: str) -> str:
    """Return the image extension that ends a file name, in lower case, or ""."""
    name = name.lower()
    extension = name[name.rfind(".", 0, len(name.removesuffix(".gz"))) :]
    return extension if extension in READERS else ""


def open_image(path: str | Path) -> ImageFile:
    """Read and check the header of an MRC, gzipped MRC, TIFF, PNG or JPEG image."""
    path = path if isinstance(path, Path) else Path(path)  # a copy would parse it again
    with reading(path, "image"):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path}: is a folder or a device; give an image file")
    if status.st_size == 0:
        raise InputError(f"{path}: is empty; copy it again, or wait until it is written")
    if (reader := READERS.get(image_extension(path.name))) is None:
        raise InputError(
            f"{path}: the extension '{path.suffix}' is not that of a micrograph; "
            f"give one of {', '.join(READERS)}"
        )
    return reader(path)


def open_pages(path: str | Path, raw: bool = False) -> list[ImageFile]:
    """Return each page of a TIFF, or the one image of another file.

    `raw` is for masks, whose numbers count however they are shown: it ignores a TIFF's palette
    and MinIsWhite.
    """
    path = Path(path)
    is_tiff = image_extension(path.name) in TIFF and path.is_file()
    return list(tiff_pages(path, raw)) if is_tiff else [open_image(path)]
