"""Chooses an image's reader by the file's extension."""

import stat
from collections.abc import Callable
from pathlib import Path

from gpupick.errors import InputError
from gpupick.formats.image_file import ImageFile
from gpupick.formats.mrc import MrcFile
from gpupick.formats.png_jpeg import PngOrJpegFile
from gpupick.formats.reading import reading
from gpupick.formats.tiff import TiffFile

# Of files that differ only in extension, a folder search takes the one listed first.
READERS: dict[str, Callable[[Path, int], ImageFile]] = {
    **dict.fromkeys((".mrc", ".mrc.gz", ".mrcs", ".mrcs.gz", ".map", ".map.gz"), MrcFile),
    **dict.fromkeys((".tif", ".tiff"), TiffFile),
    **dict.fromkeys((".png", ".jpg", ".jpeg"), PngOrJpegFile),
}


def image_extension(name: str) -> str:
    """Return the image extension that ends a file name, in lower case, or ""."""
    name = name.lower()
    extension = name[name.rfind(".", 0, len(name.removesuffix(".gz"))) :]
    return extension if extension in READERS else ""


def reader_of(path: Path) -> Callable[[Path, int], ImageFile] | None:
    return READERS.get(image_extension(path.name))


def open_image(path: str | Path) -> ImageFile:
    """Read and check the header of an MRC, gzipped MRC, TIFF, PNG or JPEG image."""
    path = Path(path)
    with reading(path, "image"):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path}: is a folder or a device; give an image file")
    if status.st_size == 0:
        raise InputError(f"{path}: is empty; copy it again, or wait until it is written")
    if (reader := reader_of(path)) is None:
        raise InputError(
            f"{path}: the extension '{path.suffix}' is not that of a micrograph; "
            f"give one of {', '.join(READERS)}"
        )
    return reader(path, status.st_size)
