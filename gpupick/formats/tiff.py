"""TIFF images, in the row order in which they are stored."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.formats.image_file import ImageFile, luminance, not_one_image, truncated
from gpupick.formats.reading import reading


class TiffFile(ImageFile):
    """Resolution tags describe printing far more often than the specimen, so they are not used."""

    def __init__(self, path: Path, file_bytes: int) -> None:
        import tifffile

        # Decoders raise nearly anything on a damaged file.
        with reading(path, "TIFF", Exception), tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            n_planes, depth, ny, nx, n_samples = page.shaped
            self._colour = page.photometric in (2, 6) and n_planes * n_samples >= 3  # RGB, YCbCr
            n_pages = sum(not other.aspage().is_reduced for other in tiff.pages)
            # Large ImageJ stacks have a single page.
            n_frames = max(n_pages, depth, (tiff.imagej_metadata or {}).get("images", 1))
            if not self._colour and n_planes * n_samples > 2:
                n_frames *= n_planes * n_samples
            if n_frames > 1:
                raise not_one_image(path, n_frames)
            super().__init__(path, (ny, nx), np.dtype("f4" if self._colour else page.dtype))
            end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
            if file_bytes < end:
                raise truncated(path, file_bytes, end)

    def read(self) -> NDArray[Any]:
        import tifffile

        with reading(self.path, "TIFF", Exception), tifffile.TiffFile(self.path) as tiff:
            planes = tiff.pages.first.asarray(squeeze=False, maxworkers=1)[:, 0]
        # Samples lie on the first axis or on the last; the other has length 1.
        samples = np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1)
        return self.checked(luminance(samples) if self._colour else samples[..., 0])
