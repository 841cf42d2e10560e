"""Time and memory of `gpupick pick` over many small files, and the cost of its bookkeeping.

python -m benchmarks.facility [--counts 1000,5000,50000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

import gpupick
from gpupick.facility.job import ComputeOptions, Job
from gpupick.facility.run import pick_all
from gpupick.facility.scanning import LocalScanner
from gpupick.formats import Picks, find_micrographs
from gpupick.formats.images.mrc import write_mrc
from gpupick.formats.store.entries import Scan
from gpupick.simulation import Specimen, simulate

SPECIMEN = Specimen((421, 517), pixel_size_angstrom=5, count=45, snr=0.3)
SMALL = replace(SPECIMEN, shape_yx=(128, 160), count=5)
N_DIFFERENT, N_PEAKS, N_PICKS = 20, 1000, 300


def measured(*arguments: object) -> tuple[float, float, float]:
    """Run gpupick in a process of its own. Return its wall and CPU seconds, and its peak MB."""
    # A child starts from its parent's peak, so a small process stands between.
    go_between = (
        "import resource, subprocess, sys; "
        "subprocess.run(sys.argv[1:], check=True, capture_output=True); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", go_between, sys.executable, "-m", "gpupick", *arguments]
    start = time.perf_counter()
    cpu_s, peak_mb = map(float, subprocess.check_output(list(map(str, command))).split())
    return time.perf_counter() - start, cpu_s, peak_mb


def linked_files(folder: Path, count: int) -> Path:
    micrographs = folder / f"micrographs_{count}"
    micrographs.mkdir(exist_ok=True)
    for i in range(len(os.listdir(micrographs)), count):  # noqa: PTH208
        (micrographs / f"m{i:06}.mrc").symlink_to(folder / f"{i % N_DIFFERENT}.mrc")
    return micrographs


def bookkeeping_ms(folder: Path, model: gpupick.Model, count: int = 2000) -> tuple[float, float]:
    """Return the user and system time that a file costs when its scan costs nothing."""
    rng = np.random.default_rng(0)
    score = np.r_[
        np.linspace(1, model.threshold, N_PICKS),
        np.linspace(0.99 * model.threshold, 0, N_PEAKS - N_PICKS),
    ]
    peaks = Picks(rng.uniform(300, 3700, (N_PEAKS, 2)), score, rng.uniform(0, 360, N_PEAKS))
    outcome = Scan((4096, 4096), 150.0, 1.0, "", 0.0), peaks
    listed = find_micrographs(linked_files(folder, count)).micrographs
    job = Job(
        folder / "bookkeeping", {"model": str(folder / "model.npz")}, compute=ComputeOptions("cpu")
    )
    with mock.patch.object(
        LocalScanner, "scan", lambda _, m: (pair for pair in enumerate([outcome] * len(m)))
    ):
        before = os.times()
        pick_all(job, listed)
        after = os.times()
    return 1e3 * (after.user - before.user) / count, 1e3 * (after.system - before.system) / count


def one_more_file(
    folder: Path, call: tuple[object, ...], full: Path, n_runs: int = 9
) -> list[float]:
    """Return the median wall seconds of picking a new file into an empty folder and a full."""
    seconds = []
    for i in range(n_runs):
        new = Path(tempfile.mkdtemp(dir=folder), f"new_{full.name}_{i}.mrc")
        write_mrc(new, simulate(SMALL, N_DIFFERENT + i).image, SMALL.pixel_size_angstrom)
        seconds.append([measured(*call, out, new)[0] for out in (new.parent / "out", full)])
    return np.median(seconds, axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", default="1000,5000,50000")
    counts = map(int, parser.parse_args().counts.split(","))
    with tempfile.TemporaryDirectory() as temporary:
        folder, taught = Path(temporary), [simulate(SPECIMEN, seed) for seed in (0, 1)]
        model = gpupick.train(
            [one.image for one in taught], [one.particles.xy for one in taught], backend="cpu",
            diameter_angstrom=150, pixel_size_angstrom=5, trees=12, features=200,
        )  # fmt: skip
        model.save(folder / "model.npz")
        for i in range(N_DIFFERENT):
            write_mrc(folder / f"{i}.mrc", simulate(SMALL, i).image, SMALL.pixel_size_angstrom)
        call = ("pick", "--model", folder / "model.npz", "--backend", "cpu", "--out")
        measured(*call, folder / "warm", folder / "0.mrc")
        print("Wall (CPU) seconds, with start-up\n")
        columns = "Files", "First run", "Peak MB", "Nothing to do", "New threshold"
        print("| " + " | ".join(columns) + " | One more file | Into an empty folder |")
        print("|---" * 7 + "|")
        for count in counts:
            arguments = (*call, folder / f"out_{count}", linked_files(folder, count))
            runs = [measured(*arguments, *more) for more in ((), (), ("--threshold", 0.93))]
            first, again, other = (f"{wall_s:.1f} ({cpu_s:.1f})" for wall_s, cpu_s, _ in runs)
            empty_s, full_s = one_more_file(folder, call, folder / f"out_{count}")
            cells = f"{count:,}", first, f"{runs[0][2]:.0f}", again, other
            print(f"| {' | '.join(cells)} | {full_s:.2f} | {empty_s:.2f} |", flush=True)
        user_ms, system_ms = bookkeeping_ms(folder, model)
        print(
            f"\nBookkeeping for a file of {N_PEAKS} peaks and {N_PICKS} picks: "
            f"{user_ms:.2f} ms of user time, {system_ms:.2f} ms of system time"
        )


if __name__ == "__main__":
    main()
