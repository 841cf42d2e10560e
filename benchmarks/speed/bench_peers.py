"""Other programs on the same files and cores. One that is not installed shows as missing."""

import mmap
import shutil
import subprocess

import numpy as np
import pytest

from benchmarks.speed.commands import picks_in
from benchmarks.speed.conftest import backend_or_skip
from gpupick.backends.workers import usable_cores
from gpupick.formats import Picks, write_star

READ_BYTES = 1 << 20  # small enough to stay in cache, which reads faster than a whole-file buffer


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


@pytest.mark.parametrize("name", ["round", "4096"])
def test_bare_read(timed, work, tiny, name):
    workers = backend_or_skip("cpu").workers
    paths = sorted(work[name].files(2 if tiny else 30 * workers.threads).iterdir())

    def read(span):
        buffer, total = mmap.mmap(-1, READ_BYTES), 0  # anonymous, hence page-aligned
        for path in paths[span[0] : span[1]]:
            with path.open("rb", buffering=0) as file:
                while count := file.readinto(buffer):
                    total += count
        return total

    def check(totals):
        assert sum(totals) == sum(path.stat().st_size for path in paths)

    timed(
        f"pick {name} float32/bare read",
        lambda: workers.map(read, workers.spans(len(paths))),
        check,
        len(paths),
    )


@pytest.mark.parametrize("alone", [False, True])
def test_relion_log(timed, work, tmp_path, alone):
    """RELION's picker has one thread, so each core gets a process of its own."""
    executable, workload = installed("relion_autopick"), work["round"]
    specimen, n_processes, per_process = (
        workload.specimen,
        *((1, 1) if alone else (usable_cores(), 2)),
    )
    (tmp_path / "in").symlink_to(workload.files(n_processes * per_process))
    names, commands = sorted(f"in/{path.name}" for path in (tmp_path / "in").iterdir()), []
    optics = {
        "rlnOpticsGroupName": ["one"],
        "rlnOpticsGroup": ["1"],
        "rlnVoltage": ["300"],
        "rlnSphericalAberration": ["2.7"],
        "rlnAmplitudeContrast": ["0.1"],
        "rlnMicrographPixelSize": [str(specimen.pixel_size_angstrom)],
    }
    diameter = specimen.diameter_angstrom
    sizes = f"--LoG_diam_min {0.7 * diameter} --LoG_diam_max {diameter}"
    options = f"--LoG --shrink 0 --lowpass 20 {sizes}".split()
    for i in range(n_processes):
        share = names[i::n_processes]
        listed = {"rlnMicrographName": share, "rlnOpticsGroup": ["1"] * len(share)}
        write_star(tmp_path / f"{i}.star", {"optics": optics, "micrographs": listed})
        commands.append([executable, "--i", f"{i}.star", "--odir", "out/", *options])

    def check(_):
        assert workload.f1(picks_in(tmp_path / "out" / "in" / "m00000_autopick.star")) > 0.3

    name = "one process, one file" if alone else "pick round float32"
    timed(
        f"{name}/RELION LoG", lambda: run_together(commands, tmp_path), check, len(names), rounds=2
    )


def test_topaz(timed, work, request, tmp_path):
    """Its documented pipeline: shrink and normalise, then its smaller pretrained network."""
    executable, workload = installed(request.config.getoption("--topaz")), work["round"]
    paths, scale = (
        sorted(workload.files(4).iterdir()),
        max(1, round(workload.specimen.diameter_px / 18)),
    )
    common = ["--device", -1, "--num-threads", usable_cores()]

    def job():
        run_together(
            [
                [
                    executable,
                    "preprocess",
                    "-s",
                    scale,
                    "--sample",
                    10,
                    "-o",
                    "small",
                    *common,
                    *paths,
                ]
            ],
            tmp_path,
        )
        small = sorted((tmp_path / "small").glob("*.mrc"))
        options = ["-m", "resnet8_u32", "-r", 8, "-x", scale, "-o", "picks.txt"]
        run_together([[executable, "extract", *options, *common, *small]], tmp_path)

    def check(_):
        rows = [line.split() for line in (tmp_path / "picks.txt").read_text().splitlines()]
        table = np.array([row[1:] for row in rows if row[0] == "m00000"], float)
        best = table[np.argsort(-table[:, 2])[: workload.specimen.count]]
        assert workload.f1(Picks.at(best[:, :2])) > 0.3

    timed("pick round float32/Topaz", job, check, len(paths), rounds=1)
