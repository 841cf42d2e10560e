"""PNG and JPEG images, top row first."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.formats.images.image_file import ImageFile, luminance, not_one_image
from gpupick.formats.reading import reading

GREY_MODE_DTYPES = {"L": "u1", "I;16": "u2", "I": "i4"}


class PngOrJpegFile(ImageFile):
    def __init__(self, path: Path) -> None:
        with reading(path, "PNG or JPEG", Exception), _open(path) as picture:
            if (n_frames := getattr(picture, "n_frames", 1)) > 1:
                raise not_one_image(path, n_frames)
            stored = np.dtype(GREY_MODE_DTYPES.get(picture.mode, "f4"))
            super().__init__(path, (picture.height, picture.width), stored)

    def read(self) -> NDArray[Any]:
        with reading(self.path, "PNG or JPEG", Exception), _open(self.path) as picture:
            if picture.mode in GREY_MODE_DTYPES:
                return self.checked(np.array(picture))
            return self.checked(luminance(np.asarray(picture.convert("RGBA"))))


def _open(path: Path) -> Any:
    # Image.open would apply Pillow's own size limit, which a super-resolution micrograph passes.
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile

    return (PngImageFile if path.suffix.lower() == ".png" else JpegImageFile)(path)
