"""MRC micrographs, plain or gzipped.

Only the header words that locate the pixels are trusted. Real files often lack the MAP tag or
have a wrong machine stamp, so the byte order comes from the mode and the width.
"""

import gzip
import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.images.image_file import ImageFile, not_one_image, truncated
from gpupick.formats.output import atomic_path
from gpupick.formats.reading import reading

HEADER_BYTES = 1024
PAGE_BYTES = 4096
BLOCK_BYTES = 1 << 20  # stays in cache until it is binned, and takes few calls from Python
# nx, ny, nz, mode; mx; the cell's x length; dmin, dmax; extended header bytes; IMOD's stamp, flags
HEADER_WORDS = "4i 12x i 8x f 32x 2f 8x i 56x 2i"
IMOD_STAMP = 1146047817
SAMPLE_ROWS = 32
PACKED_4_BIT = 101
MODE_DTYPES = {0: "i1", 1: "i2", 2: "f4", 3: "c8", 4: "c8", 6: "u2", 12: "f2", PACKED_4_BIT: "u1"}


class MrcFile(ImageFile):
    def __init__(self, path: Path) -> None:
        self._gzipped = path.suffix.lower() == ".gz"
        with _reading(path), self._open(path) as file:
            header, file_bytes = file.read(HEADER_BYTES), os.fstat(file.fileno()).st_size
        if len(header) < HEADER_BYTES:
            raise truncated(path, len(header), HEADER_BYTES)
        order, words = _header_words(path, header)
        nx, ny, nz, mode, mx, cell_angstrom, low, high, extended_bytes, stamp, imod_flags = words
        if nz > 1:
            raise not_one_image(path, nz)
        stored = np.dtype(order + MODE_DTYPES[mode])
        # Six digits undo the rounding of float32, so that 1.06 comes back as 1.06.
        pixel_size = float(f"{cell_angstrom / (mx if mx > 0 else max(nx, 1)):.6g}")
        super().__init__(path, (ny, nx), stored, pixel_size)
        self._swapped = not stored.isnative
        self._packed = mode == PACKED_4_BIT
        self._row_bytes = (nx + 1) // 2 if self._packed else nx * stored.itemsize
        self._start = HEADER_BYTES + extended_bytes
        self._end = self._start + ny * self._row_bytes
        if not self._gzipped and file_bytes < self._end:
            raise truncated(path, file_bytes, self._end)
        if not (self._gzipped or self._swapped or self._packed):
            self.raw_start = self._start
        # Modes 0 and 1 are signed by MRC2014, but many programs put unsigned pixels in them.
        if mode == 0 and stamp == IMOD_STAMP:
            is_unsigned = not imod_flags & 1
        elif stored.kind == "i":
            largest = np.iinfo(stored).max
            is_unsigned = (low >= 0 and largest < high <= 2 * largest + 1) or self._wraps(stored)
        else:
            is_unsigned = False
        if is_unsigned:
            self.dtype = np.dtype(f"u{stored.itemsize}")

    def _wraps(self, signed: np.dtype[Any]) -> bool:
        """Return whether neighbouring pixels differ less when they are read as unsigned."""
        sample = b""
        with _reading(self.path), self._open(self.path) as file:
            for row in range(0, self.shape_yx[0], self.shape_yx[0] // SAMPLE_ROWS + 1):
                file.seek(self._start + row * self._row_bytes)
                sample += file.read(self._row_bytes)
        as_signed, as_unsigned = (
            np.abs(
                np.diff(np.frombuffer(sample, dtype, len(sample) // signed.itemsize) * 1.0)
            ).sum()
            for dtype in (signed.str, signed.str.replace("i", "u"))
        )
        return bool(as_unsigned < as_signed)

    def read(self) -> NDArray[Any]:
        (pixels,) = self._blocks(self.shape_yx[0])
        return pixels

    def row_blocks(self) -> Iterator[NDArray[Any]]:
        return self._blocks(max(1, BLOCK_BYTES // (self.shape_yx[1] * self.dtype.itemsize)))

    def _blocks(self, n_rows: int) -> Iterator[NDArray[Any]]:
        ny, nx = self.shape_yx
        n_rows = min(n_rows, ny)
        buffer = _page_aligned(n_rows * self._row_bytes)
        block, window = buffer.view(self.dtype).reshape(n_rows, -1), buffer.data
        with _reading(self.path), self._open(self.path) as file:
            file.seek(self._start)
            for rows_left in range(ny, 0, -n_rows):
                if rows_left < n_rows:
                    block, window = block[:rows_left], window[: rows_left * self._row_bytes]
                filled = file.readinto(window)
                while filled < len(window):  # network file systems return short reads
                    if not (more := file.readinto(window[filled:])):
                        raise truncated(self.path, file.tell(), self._end)
                    filled += more
                if self._swapped:
                    block.byteswap(inplace=True)
                yield _unpack_4_bit(block, nx) if self._packed else block
            if self._gzipped:
                file.read(1)  # reaching the end is what verifies the checksum

    def _open(self, path: Path) -> io.FileIO | gzip.GzipFile:
        return gzip.GzipFile(path) if self._gzipped else io.FileIO(path)


def ends_in_zeros(path: Path, least_share: float = 0) -> bool:
    """Return whether a plain MRC looks preallocated. Such a file reads cleanly while half empty."""
    if path.suffix.lower() not in (".mrc", ".mrcs", ".map"):
        return False
    with reading(path, "MRC"), path.open("rb") as file:
        n_bytes = file.seek(0, io.SEEK_END)
        for end in {n_bytes, round((1 - least_share) * n_bytes)}:
            file.seek(max(0, end - PAGE_BYTES))
            if any(file.read(PAGE_BYTES)):
                return False
    return True


def write_mrc(
    path: str | Path, image: NDArray[Any], pixel_size_angstrom: float, is_stack: bool = False
) -> None:
    import mrcfile

    with atomic_path(path) as temporary, mrcfile.new(temporary, image) as file:
        if is_stack:
            file.set_image_stack()
        file.voxel_size = pixel_size_angstrom


def _reading(path: Path) -> AbstractContextManager[None]:
    return reading(path, "gzipped MRC", EOFError, zlib.error)


def _header_words(path: Path, header: bytes) -> tuple[str, tuple[Any, ...]]:
    """Return the byte order and the HEADER_WORDS in it."""
    both = [(order, struct.unpack_from(order + HEADER_WORDS, header)) for order in "<>"]
    # Swapping the bytes of a small number makes it huge.
    order, words = min(both, key=lambda pair: sum(map(abs, pair[1][:4])))
    if words[3] not in MODE_DTYPES or words[2] < 0 or words[8] < 0:
        raise InputError(
            f"{path}: is damaged or no MRC micrograph (mode {words[3]}, {words[2]} sections, "
            f"extended header of {words[8]} bytes); modes 0, 1, 2, 6, 12 and 101 are read"
        )
    return order, words


def _page_aligned(n_bytes: int) -> NDArray[np.uint8]:
    spare = np.empty(n_bytes + PAGE_BYTES, np.uint8)
    start = -spare.ctypes.data % PAGE_BYTES
    return spare[start : start + n_bytes]


def _unpack_4_bit(packed: NDArray[np.uint8], nx: int) -> NDArray[np.uint8]:
    pixels = np.empty((len(packed), nx), np.uint8)
    pixels[:, 0::2] = packed & 15
    pixels[:, 1::2] = packed[:, : nx // 2] >> 4
    return pixels
