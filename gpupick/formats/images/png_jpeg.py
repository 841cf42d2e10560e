"""PNG and JPEG images, top row first."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.images.image_file import ImageFile, luminance, not_one_image, sampled
from gpupick.formats.reading import reading

GREY_MODE_DTYPES = {"L": "u1", "I;16": "u2", "I": "i4"}
_BLOCK_ROWS = 256


class PngOrJpegFile(ImageFile):
    def __init__(self, path: Path) -> None:
        with reading(path, "PNG or JPEG", Exception), _open(path) as picture:
            if (n_frames := getattr(picture, "n_frames", 1)) > 1:
                raise not_one_image(path, n_frames)
            stored = np.dtype(GREY_MODE_DTYPES.get(picture.mode, "f4"))
            super().__init__(path, (picture.height, picture.width), stored)

    def read(self) -> NDArray[Any]:
        return self.checked(np.concatenate(list(self.row_blocks())))

    def row_blocks(self) -> Iterator[NDArray[Any]]:
        for block in self._blocks(with_alpha=False):
            yield np.ascontiguousarray(block if block.ndim == 2 else luminance(block), self.dtype)

    def mask_values(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[Any]:
        """On a transparent layer, whatever is painted counts, unless both black and others are."""
        values = sampled(self._blocks(with_alpha=True), rows, columns)
        if values.ndim == 2:
            return values.astype(self.dtype)
        brightness, alpha = luminance(values), values[..., 3]
        painted = brightness[alpha > 127]
        if alpha.min() > 127:
            return brightness
        return brightness * (alpha > 127) if painted.any() and not painted.all() else alpha

    def _blocks(self, with_alpha: bool) -> Iterator[NDArray[Any]]:
        """Yield grey or RGBA rows. Converting the whole would take many times its memory."""
        with reading(self.path, "PNG or JPEG", Exception), _open(self.path) as picture:
            if picture.size != self.shape_yx[::-1]:
                raise InputError(f"{self.path}: changed while it was being read; run again")
            has_alpha = with_alpha and "transparency" in picture.info
            is_grey = picture.mode in GREY_MODE_DTYPES and not (has_alpha and picture.mode == "L")
            for top in range(0, picture.height, _BLOCK_ROWS):
                rows = picture.crop((0, top, picture.width, min(top + _BLOCK_ROWS, picture.height)))
                yield np.asarray(rows if is_grey else rows.convert("RGBA"))


def _open(path: Path) -> Any:
    # Image.open would apply Pillow's own size limit, which a super-resolution micrograph passes.
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile

    return (PngImageFile if path.suffix.lower() == ".png" else JpegImageFile)(path)
