"""The figures of docs/filaments.md: python -m benchmarks.filaments [accuracy] [none] [speed]

It needs ../shared, and for `speed` a quiet machine and RELION. All three take about three minutes.
"""

import argparse
import json
import logging
import mmap
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import mrcfile
import numpy as np

import gpupick
from gpupick.backends.workers import usable_cores
from gpupick.facility.job import Job
from gpupick.facility.run import pick_all
from gpupick.formats import find_micrographs, open_image, write_star
from gpupick.formats.images.mrc import write_mrc
from gpupick.simulation import FilamentSpecimen, simulate_filaments

FULL_SIZE = FilamentSpecimen((4092, 5760), 1.06, count=12, contaminants=4)
RELION_HELICAL = (
    "--ref ref.mrcs --invert --ang 5 --shrink 0.5 --lowpass 20 --threshold 1 --helix "
    "--particle_diameter 160 --min_distance 40 --helical_tube_outer_diameter 80 "
    "--helical_tube_kappa_max 0.1 --helical_tube_length_min 320"
)


def sets(shared: Path, phantoms: Path) -> dict[str, tuple[Path, Path, Path, float]]:
    """Return each set's training images, test images, traces and width in pixels."""
    actin = phantoms / "actin"
    found = {"Phantom actin": (actin / "train", actin / "test", actin / "test_labels", 20.0)}
    for name, width_px in (("actin", 8.0), ("microtubules", 30.0)):
        real = shared / "data/filaments" / name
        found[f"Real {name}"] = real / "images", real / "images", real / "traces", width_px
    return found


def accuracy(shared: Path, name: str, model: gpupick.Model, given: tuple, work: Path) -> None:
    _, test, traces, width_px = given
    model.save(path := f"{work}.npz")
    pick_all(Job(work, {"model": path}), find_micrographs([test]).micrographs)
    scorer = [sys.executable, shared / "tools/score_filaments.py", work, traces, test]
    printed = subprocess.check_output([*scorer, "--width-px", str(width_px)])
    print(f"{name}: {json.loads(printed)}", flush=True)


def density(model: gpupick.Model, folders: list[Path], width_px: float) -> float:
    """Return the segments for each squared width."""
    picker = gpupick.Picker(model, diameter_px=width_px)
    files = [m.path for m in find_micrographs(folders).micrographs]
    area = sum(np.prod(open_image(file).shape_yx) for file in files) / width_px**2
    return sum(len(picks) for _, picks in picker.pick_many(files)) / area


def without_filaments(shared: Path, name: str, model: gpupick.Model, given: tuple) -> None:
    """Use the width in pixels, and where the pixel size is known also the width in Å."""
    usual, root = density(model, [given[1]], given[3]), shared / "data/particles"
    width_angstrom = 250 if "microtubules" in name else 80
    for other, folders, size_angstrom in (
        ("empty", [root / "empty"], None),
        ("apoferritin", [root / "apoferritin/test"], 3.0),
        ("betagal", [root / "betagal/test"], 7.08),
    ):
        widths_px = [given[3], *([width_angstrom / size_angstrom] if size_angstrom else [])]
        shares = (f"{density(model, folders, w) / usual:.1%} at {w:.0f} px" for w in widths_px)
        print(f"{name} on {other}: {', '.join(shares)}", flush=True)


def bare_read(path: Path) -> None:
    with path.open("rb", buffering=0) as file, mmap.mmap(-1, 1 << 20) as buffer:
        while file.readinto(buffer):
            pass


def seconds_of(job, *arguments) -> float:
    start = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - start


def speed(work: Path, n_files: int = 24) -> None:
    files = [work / f"in/m{i}.mrc" for i in range(n_files)]
    image = simulate_filaments(FULL_SIZE).image
    for file, pixels in zip(files, (image, image[::-1]), strict=False):
        write_mrc(file, pixels, FULL_SIZE.pixel_size_angstrom)
    for i, file in enumerate(files[2:]):
        file.hardlink_to(files[i % 2])
    model = gpupick.train(files[:1], filament_width_angstrom=FULL_SIZE.width_angstrom)
    listed = find_micrographs(files).micrographs
    with ThreadPoolExecutor(usable_cores()) as pool:
        read_s = min(seconds_of(lambda: list(pool.map(bare_read, files))) for _ in range(5))
    model.save(work / "timed.npz")
    changes, start = {"model": str(work / "timed.npz")}, time.process_time()
    pick_s = min(seconds_of(pick_all, Job(work / f"out{i}", changes), listed) for i in range(3))
    cpu_s, each_s = (time.process_time() - start) / 3 / len(listed), pick_s / len(listed)
    print(
        f"A file: {1e3 * each_s:.0f} ms ({1e3 * cpu_s:.0f} ms of CPU), "
        f"{each_s * n_files / read_s:.1f} x a bare read of {1e3 * read_s / n_files:.1f} ms"
    )
    if shutil.which("relion_autopick"):
        relion_s, n_segments = relion_seconds(work)
        print(
            f"RELION's helical autopicker: {relion_s:.1f} s a file on one core, for {n_segments} "
            f"segments; shared over all cores, {relion_s / usable_cores() / each_s:.0f} x as long"
        )


def relion_seconds(work: Path) -> tuple[float, int]:
    """Its reference is a clear stretch of the same filament. It finds none if shrunk further."""
    import starfile

    side, size_angstrom = 256, FULL_SIZE.pixel_size_angstrom
    axis = np.c_[np.arange(-side, 2 * side), np.full(3 * side, side / 2)]
    clear = replace(FULL_SIZE, shape_yx=(side, side), snr=1e4, contaminants=0)
    reference = -simulate_filaments(clear, axes=[axis]).image
    optics = {
        "rlnOpticsGroupName": ["one"],
        "rlnOpticsGroup": ["1"],
        "rlnMicrographPixelSize": [str(size_angstrom)],
        "rlnVoltage": ["300"],
        "rlnSphericalAberration": ["2.7"],
        "rlnAmplitudeContrast": ["0.1"],
    }
    with chdir(work):
        mrcfile.write("ref.mrcs", reference[None] / reference.std() / 40, voxel_size=size_angstrom)
        listed = {"rlnMicrographName": ["in/m0.mrc"], "rlnOpticsGroup": ["1"]}
        write_star("list.star", {"optics": optics, "micrographs": listed})
        command = f"relion_autopick --i list.star --odir relion/ --angpix_ref {size_angstrom}"
        seconds = seconds_of(subprocess.check_output, f"{command} {RELION_HELICAL}".split())
        return seconds, len(starfile.read("relion/in/m0_autopick.star"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["accuracy", "none", "speed"])
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[2] / "shared")
    parser.add_argument("--phantoms", type=Path, help="what phantom.py wrote; else it is run")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary:
        work, shared = Path(temporary), arguments.shared
        if {"accuracy", "none"} & set(arguments.parts):
            if not arguments.phantoms:
                subprocess.run([sys.executable, shared / "tools/phantom.py", work], check=True)
            for name, given in sets(shared, arguments.phantoms or work).items():
                model = gpupick.train(given[0], filament_width_px=given[3], seed=arguments.seed)
                if "accuracy" in arguments.parts:
                    accuracy(shared, name, model, given, work / name)
                if "none" in arguments.parts:
                    without_filaments(shared, name, model, given)
        if "speed" in arguments.parts:
            speed(work)


if __name__ == "__main__":
    main()
