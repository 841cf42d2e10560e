"""A card beside all the cores, and what a card of endless speed would leave to the host."""

import functools
import statistics
import time
import timeit

import pytest
from numpy.testing import assert_equal

import gpupick
from benchmarks.speed import comparisons
from benchmarks.speed.conftest import backend_or_skip
from benchmarks.speed.replay import Replay
from gpupick.backends import open_backend
from gpupick.backends.cuda.backend import CudaBackend
from gpupick.facility.job import ComputeOptions, Job
from gpupick.facility.run import pick_all
from gpupick.formats import find_micrographs
from gpupick.particles import picker


@pytest.mark.parametrize("name", comparisons.NAMES)
def test_card_and_cores(timed, work, tiny, backend, name):
    job_on = getattr(comparisons.Comparisons(work, tiny), name)
    (job, count), (expected, _) = job_on(backend), job_on(backend_or_skip("cpu"))
    check = functools.partial(assert_equal, desired=expected())
    timed(f"all cores or a card: {name}/{backend.name}", job, check, count, rounds=3)


@pytest.mark.parametrize("end", ["picks", "STAR files"])
def test_host_time_of_a_pick(once, first_headline, tiny, tmp_path, monkeypatch, end):
    """On one thread, less the time in which files are read and binned."""
    name, workload = first_headline
    micrographs = find_micrographs(workload.files(2 if tiny else 400)).micrographs
    replay, model = Replay(open_backend("cpu", threads=1)), str(workload.model_path())
    replay.batch_size = CudaBackend.batch_size
    shrunk, reading_s, host_s = picker.shrunk, [], []

    def timed_reading(*arguments):
        start, pixels = time.perf_counter(), shrunk(*arguments)
        reading_s.append(time.perf_counter() - start)
        return pixels

    def job():
        reading_s.clear()
        start = time.perf_counter()
        if end == "picks":
            assert all(len(p) for _, p in gpupick.Picker(model, replay).pick_many(micrographs))
        else:
            call = Job(
                tmp_path / str(len(host_s)), {"model": model}, compute=ComputeOptions(replay)
            )
            assert not pick_all(call, micrographs).failed
        host_s.append(time.perf_counter() - start - sum(reading_s))

    monkeypatch.setattr(picker, "shrunk", timed_reading)
    title = f"host time that a card would leave, {name} to {end}/cpu"
    _, notes = once(title, lambda: [job() for _ in range(4)], len, len(micrographs))
    notes["seconds"] = statistics.median(host_s[1:])


def test_host_time_of_training(timed, first_headline):
    name, workload = first_headline
    backend = open_backend("cpu", threads=1)
    replay, train = Replay(backend), functools.partial(gpupick.train, workload.training_files())
    model, n_answers = train(backend=replay), len(replay.answers)
    host_s = statistics.median(timeit.repeat(lambda: train(backend=replay), number=1, repeat=3))
    assert len(replay.answers) == n_answers

    def check(found):
        assert found.to_bytes() == model.to_bytes()

    title = f"train {name} with nothing given, one thread/cpu"
    timed(title, lambda: train(backend=backend), check, rounds=3, host_s=host_s)
