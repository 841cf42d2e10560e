"""Painted areas to leave, as a folder of masks that `--mask` reads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from gpupick.facility.mark_files import Mark
from gpupick.formats import Micrograph
from gpupick.formats.folders import absolute, files_under
from gpupick.formats.micrograph import without_extension
from gpupick.formats.output import read_if_there, remove, write_bytes
from gpupick.formats.reading import reading
from gpupick.imaging.mask_files import PAINTED

_SIDE_PX = 1024  # several to a particle's diameter, on any micrograph


@dataclass(frozen=True)
class Stroke:
    """A round brush drawn along `points`. Lengths are stored pixels."""

    points: Mark
    radius_px: float
    erases: bool = False


class PaintedMasks:
    """A mask is the bytes of a PNG that is white where painted, or empty if nothing is."""

    def __init__(self, out: Path, micrographs: Sequence[Micrograph]) -> None:
        self.folder, self._micrographs = out / PAINTED, micrographs
        self.folder.mkdir(exist_ok=True)
        self._n_with_stem = Counter(without_extension(m.path.name) for m in micrographs)

    def read(self, number: int) -> bytes:
        return read_if_there(self._path(number)) or b""

    def write(self, number: int, mask: bytes) -> None:
        if mask:
            write_bytes(self._path(number), mask)
        else:
            remove(self._path(number))

    def has_any(self) -> bool:
        return any(files_under(str(self.folder)))

    def covered(self, number: int) -> NDArray[np.bool_] | None:
        return np.asarray(picture) > 0 if (picture := self._picture(number)) else None

    def with_stroke(self, number: int, stroke: Stroke, shape_yx: tuple[int, int]) -> bytes:
        """Return a micrograph's mask as it would be after the stroke."""
        size = np.array(shape_yx[::-1])
        blank_size = np.ceil(size * min(1, _SIDE_PX / size.max())).astype(int).tolist()
        picture = self._picture(number) or Image.new("L", blank_size)
        zoom = picture.size / size
        points = [(x, y) for x, y in ((np.array(stroke.points) + 0.5) * zoom - 0.5).tolist()]
        draw, level = ImageDraw.Draw(picture), 0 if stroke.erases else 255
        radius = stroke.radius_px * zoom.mean()
        draw.line(points, level, round(2 * radius))
        for x, y in points:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), level)
        if not picture.getbbox():
            return b""
        picture.save(encoded := BytesIO(), "png")
        return encoded.getvalue()

    def _picture(self, number: int) -> Image.Image | None:
        with reading(self._path(number), "PNG", ValueError):
            return Image.open(BytesIO(mask)).convert("L") if (mask := self.read(number)) else None

    def _path(self, number: int) -> Path:
        """Micrographs that share a stem get subfolders, so that no mask fits two."""
        path = Path(absolute(self._micrographs[number].path))
        stem = without_extension(path.name)
        depth = self._micrographs[number].name.count("/") + 1
        folders = path.parent.parts[1:][-depth:] if self._n_with_stem[stem] > 1 else ()
        return self.folder.joinpath(*folders, f"{stem}.png")
