"""TIFF images, stacks and mosaics, in the row order in which they are stored."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.images.image_file import ImageFile, luminance, not_one_image, truncated
from gpupick.formats.reading import reading

READ_BYTES = 4 << 20
MIN_IS_WHITE, RGB, PALETTE, YCBCR = 0, 2, 3, 6  # values of the PhotometricInterpretation tag


def open_tiff(path: Path) -> "TiffPage":
    pages = tiff_pages(path)
    if len(pages) > 1:
        raise not_one_image(path, len(pages))
    return pages[0]


def tiff_pages(path: Path, raw: bool = False) -> list["TiffPage"]:
    """Return each page but the reduced copies."""
    with _opened(path) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        pages = [page for page in pages if not page.is_reduced] or [tiff.pages.first]
        n_images = (tiff.imagej_metadata or {}).get("images", 1)
        if len(pages) == 1 and pages[0].is_final:  # a large ImageJ stack lists only its first page
            return [TiffPage(path, pages[0], raw, plane) for plane in range(n_images)]
        if n_images > len(pages):
            raise InputError(f"{path}: holds {len(pages)} of its {n_images} pages; copy it again")
        return [TiffPage(path, page, raw) for page in pages]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import tifffile

    # Decoders raise nearly anything on a damaged file.
    with reading(path, "TIFF", Exception), tifffile.TiffFile(path) as tiff:
        yield tiff


class TiffPage(ImageFile):
    """One page, read a strip or a row of tiles at a time.

    Resolution tags describe printing far more often than the specimen, so they are not used.
    """

    def __init__(self, path: Path, page: Any, raw: bool, plane: int = 0) -> None:
        n_planes, depth, ny, nx, n_samples = page.shaped
        self._colour = page.photometric in (RGB, YCBCR) and n_planes * n_samples >= 3
        if depth > 1 or (n_planes * n_samples > 2 and not self._colour):
            raise InputError(
                f"{path}: has {depth * n_planes * n_samples} planes in one page; "
                "save it with one image a page"
            )
        # Without the tag, page.photometric would say MinIsWhite.
        self._photometric = None if raw else page.tags.valueof("PhotometricInterpretation")
        is_float = self._colour or self._photometric == PALETTE
        super().__init__(path, (ny, nx), np.dtype("f4" if is_float else page.dtype))
        self._index, self._skipped_bytes = page.index, plane * page.nbytes
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        if (file_bytes := page.parent.filehandle.size) < end + self._skipped_bytes:
            raise truncated(path, file_bytes, end + self._skipped_bytes)

    def read(self) -> NDArray[Any]:
        return self.checked(np.concatenate(list(self.row_blocks())))

    def row_blocks(self) -> Iterator[NDArray[Any]]:
        with _opened(self.path) as tiff:
            page = tiff.pages[self._index].aspage()
            if page.shaped[0] > 1:
                pieces = iter([np.moveaxis(page.asarray(squeeze=False)[:, 0, :, :, 0], 0, -1)])
            else:
                pieces = self._plain_rows(page) if page.is_final else self._decoded_rows(page)
            for samples in pieces:
                yield np.ascontiguousarray(self._brightness(page, samples), self.dtype)

    def _brightness(self, page: Any, samples: NDArray[Any]) -> NDArray[Any]:
        """Return (rows, nx) values that rise from black to white, as a viewer shows them."""
        if self._colour:
            return luminance(samples)
        values = samples[..., 0]
        if self._photometric == PALETTE:
            return (luminance(page.colormap.T) / 257)[values.astype(np.intp)]  # 65,535 is 255
        if self._photometric != MIN_IS_WHITE:
            return values
        if values.dtype.kind == "u":
            return (1 << page.bitspersample) - 1 - values
        return -values if values.dtype.kind == "f" else ~values

    def _plain_rows(self, page: Any) -> Iterator[NDArray[Any]]:
        (ny, nx), file = self.shape_yx, page.parent.filehandle
        stored, n_samples = page.dtype.newbyteorder(page.parent.byteorder), page.shaped[-1]
        n_rows = max(1, READ_BYTES // (page.nbytes // ny))
        file.seek(page.dataoffsets[0] + self._skipped_bytes)
        for top in range(0, ny, n_rows):
            shape = min(n_rows, ny - top), nx, n_samples
            yield np.frombuffer(file.read(np.prod(shape) * stored.itemsize), stored).reshape(shape)

    def _decoded_rows(self, page: Any) -> Iterator[NDArray[Any]]:
        ny, nx = self.shape_yx
        segments = page.segments(maxworkers=1, buffersize=READ_BYTES)
        for top, row in itertools.groupby(segments, key=lambda segment: segment[1][2]):
            tiles = [
                np.zeros(shape, page.dtype) if data is None else data for data, _, shape in row
            ]
            yield np.concatenate([tile[0, : ny - top] for tile in tiles], axis=1)[:, :nx]
