"""Small projects on disk, and ways to run gpupick on them."""

import csv
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import gpupick
from gpupick.formats import read_star
from tests import support

ROOT = Path(__file__).parents[2]
PICK = ("pick", "mics", "--model", "model.npz", "--backend", "cpu")
WATCH = ("watch", "mics", "--backend", "cpu", "--poll", 0.02, "--settle", 0.1)


def small_image(seed):
    """One of many different 151 x 203 pieces of two simulated micrographs."""
    top, left = np.random.default_rng(seed).integers(0, 260, 2)
    return support.micrograph(2 + seed % 2).image[top : top + 151, left : left + 203].copy()


def add_micrographs(seeds, folder="mics"):
    return [support.save_micrograph(Path(folder, f"m{i}.mrc"), small_image(i)) for i in seeds]


def save_mask(path, n_rows=20):
    """Mask the first rows, of 50."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.indices((50, 67))[0] < n_rows).save(path)


def pick(*more, out="out"):
    call = [w for w in PICK if "--model" not in more or w not in ("--model", "model.npz")]
    return support.run(*call, "--out", out, *more)


def stricter():
    """Return a --threshold that takes at least the weakest pick from each of the first two."""
    picker = gpupick.Picker(gpupick.Model.load("model.npz"), "cpu")
    return "--threshold", max(picker.pick(small_image(i), 5).score.min() for i in (0, 1)) + 1e-6


def coordinate_files(folder):
    """Return the bytes of each by its name, once sure that the list names these and no other."""
    files = sorted(Path(folder).rglob("*_autopick.star"))
    files = [path for path in files if not path.name.startswith("coords_suffix")]
    listed = read_star(Path(folder, "autopick.star"))["coordinate_files"]
    assert sorted(map(Path, listed["rlnMicrographCoordinates"])) == files
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def undisturbed(*more):
    assert pick(*more, out="undisturbed").exit_code == 0
    return coordinate_files("undisturbed")


def table(folder="out"):
    with Path(folder, "summary.csv").open(newline="", encoding="utf-8") as file:
        return {row["micrograph"]: row for row in csv.DictReader(file)}


def write_list(path, names, pixel_size=5.0, movie_pixel_size=2.5):
    """Write a micrographs STAR file as RELION 3.1 does."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(
        "# version 30001\ndata_optics\nloop_\n_rlnOpticsGroupName\n_rlnOpticsGroup\n"
        "_rlnMicrographOriginalPixelSize\n_rlnVoltage\n_rlnSphericalAberration\n"
        "_rlnAmplitudeContrast\n_rlnMicrographPixelSize\n"
        f"opticsGroup1 1 {movie_pixel_size} 300 2.7 0.1 {pixel_size}\n\n"
        "# version 30001\ndata_micrographs\nloop_\n_rlnMicrographName\n_rlnOpticsGroup\n"
        + "".join(f"{name} 1\n" for name in names)
    )


def write_exposures(path, names, uids):
    fields = [("uid", "<u8"), ("micrograph_blob/path", "S99"), ("micrograph_blob/psize_A", "<f4")]
    with Path(path).open("wb") as file:
        np.save(file, np.array([(u, str(n), 5) for u, n in zip(uids, names, strict=True)], fields))


def environment(*first_on_path, **more):
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (*first_on_path, ROOT)))} | more


def start(*arguments, module="gpupick", env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        env=env or environment(),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options,
    )


def finish(process):
    """Return the exit status and the output."""
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    return process.returncode, output


def wait_for(condition, process=None):
    deadline = time.monotonic() + 240
    while not condition():
        assert process is None or process.poll() is None or condition(), finish(process)
        assert time.monotonic() < deadline
        time.sleep(0.002)


def n_written(folder="out"):
    return len(list(Path(folder).rglob("*_autopick.star")))
