"""Other programs on the same files and cores. One that is not installed shows as missing."""

import shutil
import subprocess
import time

import numpy as np
import pytest

from benchmarks.speed.commands import picks_in
from benchmarks.speed.workloads import save_mrc
from gpupick.backends.workers import usable_cores
from gpupick.formats import Picks, write_star

LEAST_F1 = 0.3
TOPAZ_DIAMETER_PX, TOPAZ_FILES = 18, 2


def installed(executable):
    return shutil.which(executable) or pytest.skip(f"{executable} is not installed")


def run_together(commands, folder):
    running = [
        subprocess.Popen(
            list(map(str, c)), cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        for c in commands
    ]
    assert {process.wait() for process in running} == {0}


def relion_lists(folder, names, workload, count):
    """Deal the micrographs out to so many STAR lists, and return their names."""
    optics = {
        "rlnOpticsGroupName": ["one"],
        "rlnOpticsGroup": ["1"],
        "rlnVoltage": ["300"],
        "rlnSphericalAberration": ["2.7"],
        "rlnAmplitudeContrast": ["0.1"],
        "rlnMicrographPixelSize": [str(workload.pixel_size_angstrom)],
    }
    for i in range(count):
        share = names[i::count]
        listed = {"rlnMicrographName": share, "rlnOpticsGroup": ["1"] * len(share)}
        write_star(folder / f"{i}.star", {"optics": optics, "micrographs": listed})
    return [f"{i}.star" for i in range(count)]


def test_relion(once, tmp_path, headline):
    """RELION's picker has one thread, so each core gets a process of its own."""
    executable, (name, workload) = installed("relion_autopick"), headline
    (tmp_path / "in").symlink_to(workload.files(2 * usable_cores()))
    names = sorted(f"in/{path.name}" for path in (tmp_path / "in").iterdir())
    diameter = workload.specimen.diameter_angstrom
    sizes = f"--LoG_diam_min {0.7 * diameter} --LoG_diam_max {diameter}"
    options = f"--LoG --shrink 0 --lowpass 20 {sizes}".split()
    lists = relion_lists(tmp_path, names, workload, usable_cores())
    commands = [[executable, "--i", listed, "--odir", "out/", *options] for listed in lists]

    def check(_):
        assert workload.f1(picks_in(tmp_path / "out" / "in" / "m00000_autopick.star")) > LEAST_F1

    once(f"pick {name}/RELION LoG", lambda: run_together(commands, tmp_path), check, len(names))


def run_topaz(executable, paths, scale, folder):
    """Its documented pipeline: shrink and normalise, then its smaller pretrained network."""
    common = ["--device", -1, "--num-threads", usable_cores()]
    options = ["-s", scale, "--sample", 10, "-o", "small"]
    run_together([[executable, "preprocess", *options, *common, *paths]], folder)
    small = sorted((folder / "small").glob("*.mrc"))
    options = ["-m", "resnet8_u32", "-r", 8, "-x", scale, "-o", "picks.txt"]
    run_together([[executable, "extract", *options, *common, *small]], folder)


@pytest.fixture(scope="session")
def topaz(request, tmp_path_factory):
    """The executable, and the seconds that the pipeline takes on next to no pixels."""
    executable, folder = (
        installed(request.config.getoption("--topaz")),
        tmp_path_factory.mktemp("t"),
    )
    save_mrc(folder / "a.mrc", np.random.default_rng(0).normal(size=(64, 64)), 1, "float32")
    for _ in range(2):  # the first run fills the caches
        start = time.perf_counter()
        run_topaz(executable, ["a.mrc"], 2, folder)
    return executable, time.perf_counter() - start


def test_topaz(once, topaz, tmp_path, headline):
    (executable, start_up_s), (name, workload) = topaz, headline
    paths = sorted(workload.files(TOPAZ_FILES).iterdir())
    scale = max(1, round(workload.diameter_px / TOPAZ_DIAMETER_PX))

    def check(_):
        rows = [line.split() for line in (tmp_path / "picks.txt").read_text().splitlines()]
        table = np.array([row[1:] for row in rows if row[0] == "m00000"], float)
        best = table[np.argsort(-table[:, 2])[: len(workload.truth_xy())]]
        assert workload.f1(Picks.at(best[:, :2])) > LEAST_F1

    _, notes = once(
        f"pick {name}/Topaz",
        lambda: run_topaz(executable, paths, scale, tmp_path),
        check,
        len(paths),
    )
    notes["start_up_s"] = start_up_s
