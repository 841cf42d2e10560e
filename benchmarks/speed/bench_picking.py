"""From files to STAR files, through the command line."""

import mmap

import pytest

from benchmarks.speed.commands import PickJob, in_new_process
from benchmarks.speed.conftest import backend_or_skip
from benchmarks.speed.lock_time import lock_time

READ_BYTES = 1 << 20  # small enough to stay in cache, which reads faster than a whole-file buffer
FILES_A_THREAD, FILES_FOR_THE_LOCK = 40, 400


def n_files(tiny, backend, a_thread=FILES_A_THREAD):
    return 2 if tiny else a_thread * backend.workers.threads


def time_picking(timed, name, job, rounds=3, **notes):
    timed(name, job.run, job.check, job.count, rounds, setup=job.clear, **notes)


def time_bare_read(timed, name, folder):
    workers, paths = backend_or_skip("cpu").workers, sorted(folder.iterdir())

    def read(span):
        buffer, total = mmap.mmap(-1, READ_BYTES), 0  # anonymous, hence page-aligned
        for path in paths[span[0] : span[1]]:
            with path.open("rb", buffering=0) as file:
                while count := file.readinto(buffer):
                    total += count
        return total

    def check(totals):
        assert sum(totals) == sum(path.stat().st_size for path in paths)

    timed(name, lambda: workers.map(read, workers.spans(len(paths))), check, len(paths), rounds=3)


@pytest.mark.parametrize("runner", ["bare read", "cpu", "cuda"], ids=["read", "cpu", "cuda"])
def test_headline(timed, tiny, tmp_path, headline, runner):
    name, workload = headline
    files = workload.files(n_files(tiny, backend_or_skip("cpu")))
    if runner == "bare read":
        time_bare_read(timed, f"pick {name}/{runner}", files)
    else:
        job = PickJob(workload, files, backend_or_skip(runner).name, tmp_path / "out")
        time_picking(timed, f"pick {name}/{runner}", job)


@pytest.mark.parametrize("kind", ["lock", "parent"])
def test_lock(once, tiny, backend, tmp_path, headline, kind):
    """With several processes, only what their parent does for a file is still done in turn."""
    name, workload = headline
    if kind == "parent" and name not in ("trpv1", "faint"):
        pytest.skip("the set with the most picks stands for all")
    PickJob(workload, workload.files(2), backend.name, tmp_path / "warm").run()
    count, options = 2 if tiny else FILES_FOR_THE_LOCK, ("--devices", "0,0") * (kind == "parent")
    job = PickJob(workload, workload.files(count), backend.name, tmp_path / "out", options=options)
    measured, notes = once(
        f"{kind} {name}/{backend.name}", lambda: lock_time(job.run), job.check, count
    )
    notes.update({field: seconds / count for field, seconds in measured._asdict().items()})


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_dtype(timed, tiny, backend, tmp_path, first_headline, dtype):
    name, workload = first_headline
    files = workload.files(n_files(tiny, backend, 20), dtype)
    job = PickJob(workload, files, backend.name, tmp_path / "out")
    time_picking(timed, f"pick {name} as {dtype}/{backend.name}", job, rounds=1)


@pytest.mark.parametrize("name", ["round", "elongated"])
def test_clear_particles(timed, work, tiny, backend, tmp_path, name):
    assert work[name].model().detector.orientations.count == (12 if name == "elongated" else 1)
    files = work[name].files(n_files(tiny, backend, 20))
    job = PickJob(work[name], files, backend.name, tmp_path / "out", least_f1=0.9)
    time_picking(timed, f"pick clear, {name}/{backend.name}", job, rounds=1)


def test_area(timed, tiny, tmp_path, first_headline):
    name, workload = first_headline
    files = workload.files(n_files(tiny, backend_or_skip("cpu"), 5), tiles=(2, 5))
    job = PickJob(workload, files, "cpu", tmp_path / "out")
    time_picking(timed, "pick ten times the area/cpu", job, rounds=2, of=name)


def test_start(timed, tmp_path, first_headline):
    _, workload = first_headline
    job = PickJob(workload, workload.files(1), "auto", tmp_path / "out", in_new_process)
    time_picking(timed, "one process, one file/auto", job)


@pytest.mark.parametrize("count", [100, 1000])
def test_memory(once, tiny, tmp_path, first_headline, count):
    _, workload = first_headline
    files = workload.files(count // 100 if tiny else count)
    job = PickJob(workload, files, "cpu", tmp_path / "out", in_new_process)
    peak_mb, notes = once(f"one process, {count} files/cpu", job.run, job.check)
    notes["peak_mb"] = peak_mb
