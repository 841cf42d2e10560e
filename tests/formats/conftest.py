import mrcfile
import numpy as np
import pytest
import tifffile
from PIL import Image

from gpupick.formats import find_micrographs


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Write text to a path below the test's folder, which is also the current one."""
    monkeypatch.chdir(tmp_path)

    def put(name, text=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return put


@pytest.fixture
def micrographs(put):
    """Make blank images of 67 rows and 101 columns, and return them as micrographs."""

    def micrographs(*names, pixel_size_angstrom=0.0):
        pixels = np.zeros((67, 101), np.uint8)
        for path in map(put, names):
            if path.suffix == ".mrc":
                mrcfile.write(path, pixels, overwrite=True, voxel_size=pixel_size_angstrom)
            elif path.suffix == ".tif":
                tifffile.imwrite(path, pixels)
            else:
                Image.fromarray(pixels).save(path)
        return find_micrographs(names).micrographs

    return micrographs
