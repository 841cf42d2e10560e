"""Shards, devices, granted cores, little GPU memory and read-only folders."""

import multiprocessing
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpupick.backends import workers
from gpupick.backends.cuda.backend import CudaBackend
from gpupick.errors import BackendError, DeviceMemoryError
from gpupick.facility.job import ComputeOptions, Job
from gpupick.facility.run import pick_all
from gpupick.formats import find_micrographs
from gpupick.formats.verdict import Verdict
from gpupick.particles.picker import Picker
from tests import support
from tests.facility import helpers
from tests.facility.helpers import coordinate_files, pick, undisturbed
from tools.emulator import emulated_cupy

pytestmark = pytest.mark.usefixtures("project")
TWO_GPUS = """
from tools.emulator import emulated_cupy
from gpupick.backends.cuda import card

card.real_cupy = lambda: emulated_cupy(checked=False, device_count=2)
"""


@pytest.mark.parametrize("numbers", [(3, 1, 2), (0, 1, 2)])
def test_shards_pick_each_file_once_even_as_files_arrive(numbers, scanned):
    helpers.add_micrographs(range(3, 20))
    for number in numbers:
        assert pick("--shard", f"{number}/3").exit_code == 0
        assert len(coordinate_files("out")) == len(scanned) == len(set(scanned))
        shutil.copy("mics/m0.mrc", f"mics/a{number}.mrc")
    assert set(scanned) >= {f"m{i}.mrc" for i in range(20)}
    assert coordinate_files("out").items() <= undisturbed().items()


@pytest.mark.parametrize(
    "call",
    ["--shard 4/3", "--shard 1/0", "--shard 2", "--devices gpu0", "--devices all",
     "--devices 0 --scheduler tcp://127.0.0.1:1", "--border 20", "--threshold nan"],
)  # fmt: skip
def test_impossible_call_is_refused(call):
    assert pick(*call.split()).exit_code == 2
    assert not helpers.n_written()


def test_each_gpu_gets_a_process_and_the_picks_are_the_cpus(launch):
    Path("stand_in").mkdir()
    Path("stand_in/sitecustomize.py").write_text(TWO_GPUS)
    call = ("pick", "mics", "--model", "model.npz", "--out", "out", "--devices", "all")
    status, output = helpers.finish(launch(*call, env=helpers.environment("stand_in")))
    assert status == 0, output
    assert "Process 1: Emulated GPU, device 0" in output
    assert "Process 2: Emulated GPU, device 1" in output
    assert coordinate_files("out") == undisturbed()


@pytest.fixture
def few_threads_and_files_fill_a_process(monkeypatch):
    monkeypatch.setattr("gpupick.facility.dispatch.THREADS_A_PROCESS", 1)
    monkeypatch.setattr("gpupick.facility.dispatch.FILES_WORTH_PROCESSES", 3)


@pytest.mark.usefixtures("few_threads_and_files_fill_a_process")
def test_a_long_list_on_many_cores_is_shared_among_processes():
    result = pick("--threads", 2)
    assert result.exit_code == 0 and "Process 2: " in result.stdout
    assert "device" not in result.stdout.lower()
    assert coordinate_files("out") == undisturbed("--threads", 1)


@pytest.mark.usefixtures("few_threads_and_files_fill_a_process")
def test_a_card_that_admits_no_further_process_is_used_by_this_one(monkeypatch):
    def refuse(*_):
        raise BackendError("the card is busy")

    monkeypatch.setattr("gpupick.facility.devices.Processes", refuse)
    result = pick("--threads", 2)
    assert result.exit_code == 0 and "one process a card, as the card is busy" in result.stdout
    assert coordinate_files("out") == undisturbed("--threads", 1)


@pytest.mark.usefixtures("few_threads_and_files_fill_a_process")
def test_each_of_several_cards_gets_several_processes(monkeypatch):
    started = []

    def refuse(_compute, numbers):
        started.append(numbers)
        raise BackendError("the card is busy")

    monkeypatch.setattr("gpupick.facility.devices.Processes", refuse)
    job = Job(
        Path("out"), {"model": "model.npz"}, compute=ComputeOptions(threads=5, devices=(0, 1))
    )
    with pytest.raises(BackendError, match="busy"):
        pick_all(job, find_micrographs("mics").micrographs)
    assert started == [(0, 1, 0, 1), (0, 1)]


def test_gpu_that_does_not_exist_ends_the_run_and_its_processes():
    result = pick("--backend", "cuda", "--devices", "98,99")
    assert result.exit_code == 1 and "Error: " in result.stderr and not helpers.n_written()
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("n_killed", [1, 2])
def test_files_of_a_device_that_dies_go_to_the_other(n_killed, caplog):
    helpers.add_micrographs(range(3, 300))

    def kill(step, _share):
        if step == "Picking" and len(children := multiprocessing.active_children()) == 2:
            for child in children[:n_killed]:
                child.kill()
                child.join()

    job = Job(Path("out"), {"model": "model.npz"}, compute=ComputeOptions("cpu", devices=(0, 1)))
    listed = find_micrographs("mics").micrographs
    if n_killed == 2:
        with pytest.raises(BackendError, match="every scanning process"):
            pick_all(job, listed, progress=kill)
        assert 0 < len(coordinate_files("out")) < 300
    else:
        pick_all(job, listed, progress=kill)
        assert "has died" in caplog.text and coordinate_files("out") == undisturbed()


def test_little_gpu_memory_shrinks_the_batch_and_fails_only_what_cannot_fit(monkeypatch):
    # On images this small, the particle network would need more memory than any batch.
    monkeypatch.setattr("gpupick.particles.particle_model.verdict_on", lambda *_: Verdict.GOOD)
    helpers.add_micrographs(range(3, 9))
    expected, listed = undisturbed(), find_micrographs("mics").micrographs
    fitted, refused, scan = [], [], Picker._scan

    def recording(self, items):
        try:
            found = scan(self, items)
        except DeviceMemoryError:
            refused.append(len(items))
            raise
        fitted.append(len(items))
        return found

    def run_with(limit_bytes, micrographs):
        shutil.rmtree("out", ignore_errors=True)
        fitted.clear(), refused.clear()
        backend = CudaBackend(1, cupy=emulated_cupy(False, memory_limit_bytes=limit_bytes))
        return pick_all(
            Job(Path("out"), {"model": "model.npz"}, compute=ComputeOptions(backend)), micrographs
        )

    monkeypatch.setattr(Picker, "_scan", recording)
    limit_bytes = 1 << 14
    while run_with(limit_bytes, listed).failed:
        limit_bytes += limit_bytes // 2
    assert max(refused) > max(fitted)
    support.save_micrograph("mics/m4_large.mrc", support.micrograph(2).image)
    run = run_with(limit_bytes, find_micrographs("mics").micrographs)
    assert [(row.name, "out of memory" in row.error) for row in run.failed] == [("m4_large", True)]
    assert coordinate_files("out") == expected


@pytest.mark.parametrize(
    ("files", "quotas"),
    [
        ({"groups": "0::/a/b", "a/cpu.max": "250000 100000", "a/b/cpu.max": "max 1"}, [3]),
        ({"groups": "0::/seen/from/outside", "cpu.max": "50000 100000"}, [1]),
        ({"groups": "5:memory:/a\n4:cpu,cpuacct:/a", "cpu/a/cpu.cfs_quota_us": "400000",
          "cpu/a/cpu.cfs_period_us": "100000", "cpu/cpu.cfs_quota_us": "-1",
          "cpu/cpu.cfs_period_us": "100000"}, [4]),
        ({}, []),
    ],
)  # fmt: skip
def test_control_groups_give_their_quotas(files, quotas, project):
    for name, text in files.items():
        path = project / ("proc/self/cgroup" if name == "groups" else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert list(workers.cgroup_quotas(project)) == quotas


@pytest.mark.parametrize(("slurm", "quota", "cores"), [("6", 9, 6), ("", 9, 9), ("99", 99, 64)])
def test_threads_are_the_fewest_that_anything_grants(slurm, quota, cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(workers, "cgroup_quotas", lambda: [quota])
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    assert workers.Workers().threads == cores


def test_worker_processes_write_their_own_results(monkeypatch):
    expected = undisturbed()
    monkeypatch.setattr("gpupick.facility.outputs.write_bytes", None)
    assert pick("--devices", "0,1").exit_code == 0
    assert coordinate_files("out") == expected


def test_huge_image_and_mask_are_drawn_without_being_held_whole(monkeypatch):
    Image.fromarray(np.indices((1510, 2030))[0] < 500).save("mask.png")
    for reader in ("mrc.MrcFile", "png_jpeg.PngOrJpegFile"):
        monkeypatch.setattr(f"gpupick.formats.images.{reader}.read", None)
    assert pick("--overlay", "--mask", "mask.png").exit_code == 0
    assert support.run("report", "out").exit_code == 0


def test_lack_of_memory_is_a_message_that_names_the_micrograph(monkeypatch):
    monkeypatch.setattr("gpupick.drawing.grey.shrink_stored", lambda *_: bytearray(1 << 60))
    result = pick("--overlay")
    assert result.exit_code == 1 and "mics/m1.mrc: needs more memory" in result.stderr
