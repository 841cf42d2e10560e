"""The pages of a TIFF stack or mosaic, each read a strip or a row of tiles at a time."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.image_file import ImageFile, luminance, truncated
from gpupick.formats.images import image_extension, open_image
from gpupick.formats.reading import reading

_READ_BYTES = 4 << 20


def open_pages(path: str | Path) -> list[ImageFile]:
    """Return each page of a TIFF, without its reduced copies, or the one image of another file."""
    import tifffile

    path = Path(path)
    if image_extension(path.name) not in (".tif", ".tiff") or not path.is_file():
        return [open_image(path)]
    with reading(path, "TIFF", Exception), tifffile.TiffFile(path) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        pages = [page for page in pages if not page.is_reduced] or [tiff.pages.first]
        n_images = (tiff.imagej_metadata or {}).get("images", 1)
        if len(pages) == 1 and pages[0].is_final:  # a large ImageJ stack lists only its first page
            return [TiffPage(path, pages[0], plane) for plane in range(n_images)]
        if n_images > len(pages):
            raise InputError(f"{path}: holds {len(pages)} of its {n_images} pages; copy it again")
        return [TiffPage(path, page) for page in pages]


class TiffPage(ImageFile):
    """Holds no pixels. Only a compressed single strip and separate colours are decoded whole."""

    def __init__(self, path: Path, page: Any, plane: int = 0) -> None:
        n_planes, depth, ny, nx, n_samples = page.shaped
        self._colour = page.photometric in (2, 6) and n_planes * n_samples >= 3  # RGB, YCbCr
        if depth > 1 or (n_planes * n_samples > 2 and not self._colour):
            raise InputError(
                f"{path}: has {depth * n_planes * n_samples} planes in one page; "
                "save it with one section a page"
            )
        super().__init__(path, (ny, nx), np.dtype("f4" if self._colour else page.dtype))
        self._index, self._skipped_bytes = page.index, plane * page.nbytes
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        if (file_bytes := page.parent.filehandle.size) < end + self._skipped_bytes:
            raise truncated(path, file_bytes, end + self._skipped_bytes)

    def read(self) -> NDArray[Any]:
        return self.checked(np.concatenate(list(self._pieces())))

    def row_blocks(self, multiple_of: int = 1) -> Iterator[NDArray[Any]]:
        return self._pieces() if multiple_of == 1 else super().row_blocks(multiple_of)

    def _pieces(self) -> Iterator[NDArray[Any]]:
        import tifffile

        with reading(self.path, "TIFF", Exception), tifffile.TiffFile(self.path) as tiff:
            page = tiff.pages[self._index].aspage()
            if page.shaped[0] > 1:
                pieces = iter([np.moveaxis(page.asarray(squeeze=False)[:, 0, :, :, 0], 0, -1)])
            else:
                pieces = self._plain_rows(page) if page.is_final else self._decoded_rows(page)
            for samples in pieces:
                grey = luminance(samples) if self._colour else samples[..., 0]
                yield np.ascontiguousarray(grey, self.dtype)

    def _plain_rows(self, page: Any) -> Iterator[NDArray[Any]]:
        (ny, nx), file = self.shape_yx, page.parent.filehandle
        stored, n_samples = page.dtype.newbyteorder(page.parent.byteorder), page.shaped[-1]
        n_rows = max(1, _READ_BYTES // (page.nbytes // ny))
        file.seek(page.dataoffsets[0] + self._skipped_bytes)
        for top in range(0, ny, n_rows):
            shape = min(n_rows, ny - top), nx, n_samples
            yield np.frombuffer(file.read(np.prod(shape) * stored.itemsize), stored).reshape(shape)

    def _decoded_rows(self, page: Any) -> Iterator[NDArray[Any]]:
        ny, nx = self.shape_yx
        segments = page.segments(maxworkers=1, buffersize=_READ_BYTES)
        for top, row in itertools.groupby(segments, key=lambda segment: segment[1][2]):
            tiles = [
                np.zeros(shape, page.dtype) if data is None else data for data, _, shape in row
            ]
            yield np.concatenate([tile[0, : ny - top] for tile in tiles], axis=1)[:, :nx]
