"""What the steps of the hardware check do. Each runs in a process of its own.

The backend is built directly, as the parity gate would refuse a faulty one and say little.
"""

import contextlib
import cProfile
import faulthandler
import functools
import importlib.metadata
import json
import os
import platform
import pstats
import shutil
import statistics
import subprocess
import sys
import time
import timeit
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import gpupick
from benchmarks.speed.comparisons import Comparisons
from benchmarks.speed.lock_time import lock_time
from benchmarks.speed.workloads import Workload, workloads
from gpupick.backends import open_backend, parity
from gpupick.backends.cuda import launch
from gpupick.backends.cuda.backend import CudaBackend
from gpupick.backends.protocol import Backend
from gpupick.backends.workers import Workers, usable_cores
from gpupick.facility.devices import Processes
from gpupick.facility.job import ComputeOptions
from gpupick.facility.scanning import LocalScanner, Outcomes
from gpupick.facility.settings import PickConfig, Settings
from gpupick.formats import Micrograph, find_micrographs
from gpupick.simulation import Specimen, simulate
from tools.hardware_check.__main__ import FIGURES_MARK
from tools.hardware_check.shadow import OPERATIONS, Shadow

PROCESS_COUNTS = (2, 4)
# On an H100 with 16 cores: the least items a second, and the least ratio to all the cores.
TARGETS = {
    "arrays": (3000, 4),
    "files": (1300, 0),
    "paper": (0, 10),
    "filaments": (0, 3),
    "training": (2, 0),
}


def report(**figures: object) -> None:
    print(FIGURES_MARK + json.dumps(figures))


def exercise(backend: Backend) -> None:
    list(parity.results(backend))


class _Outcomes:
    """A pytest plugin that counts the tests by their outcome, and names what would not import."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.not_collected: list[str] = []

    def pytest_collectreport(self, report) -> None:
        if report.failed:
            self.not_collected.append(report.nodeid)

    def pytest_runtest_logreport(self, report) -> None:
        if report.when == "call" or not report.passed:
            self.counts[report.outcome] += 1


@dataclass
class Tasks:
    out: str
    kernels: str
    work: str
    emulate: bool
    limit_s: float

    @functools.cached_property
    def cupy(self):
        if self.emulate:
            from tools.emulator import emulated_cupy

            return emulated_cupy(checked=False)
        return importlib.import_module("cupy")

    @functools.cached_property
    def card(self) -> CudaBackend:
        backend = CudaBackend(cupy=self.cupy)
        backend._kernels = launch.Kernels(self.cupy, Path(self.kernels))
        return backend

    @property
    def kernel_names(self) -> list[str]:
        return list(self.card._kernels._parameters)

    def machine(self) -> None:
        report(python=platform.python_version(), system=platform.platform())
        names = ("cupy", "numpy", "numba", "scipy", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime")
        found = {one.name: one.version for one in importlib.metadata.distributions()}
        report(versions={name: found[name] for name in found if name.lower().startswith(names)})
        for program in filter(shutil.which, ("nvidia-smi", "lscpu")):
            subprocess.run([program], check=False)
        report(card=self.card.describe(), threads=self.card.workers.threads)

    def compile_kernels(self) -> None:
        failed = []
        for name in self.kernel_names:
            try:
                with self.card._on_stream():
                    function, _ = self.card._kernels._function(name)
                print(name, getattr(function, "attributes", ""))
            except Exception:  # the message of a compiler's error is its whole log
                traceback.print_exc()
                failed.append(name)
        report(failed_kernels=failed)
        assert not failed

    def operation(self, name: str) -> None:
        with self._shadowing("reference", [name]) as shadow:
            exercise(shadow)
        assert shadow.calls[name], "nothing called it"

    def start_up(self) -> None:
        """The check that `auto` makes, in which each operation feeds the next on the card."""
        start = time.perf_counter()
        assert parity.first_disagreement(self.card) is None
        report(check_s=round(time.perf_counter() - start, 2))

    def without_pool(self) -> None:
        """For the sanitizers. The pool would hide small overruns and stale reads."""
        if not self.emulate:  # its stand-in has no pool
            self.cupy.cuda.set_allocator(None)
            self.cupy.cuda.set_pinned_memory_allocator(None)
        with (
            self._watching(waits=False) as (launches, shared_bytes),
            self._shadowing("reference") as shadow,
            ThreadPoolExecutor(3) as threads,
        ):
            list(threads.map(exercise, [shadow] * 3))
        missed = sorted(set(self.kernel_names) - set(launches))
        report(kernels_missed=missed, most_shared_bytes=max(shared_bytes))
        assert not missed
        assert max(shared_bytes) > launch.SHARED_BYTES_WITHOUT_OPT_IN

    def whole(self) -> None:
        """Train and pick at full size: call by call beside the cpu backend, then on its own."""
        workload, cpu = self._workload("faint"), open_backend("cpu")
        files = sorted(workload.files(4).iterdir())
        with self._shadowing("cpu") as shadow:
            model = self._train(workload, shadow)
            expected = list(gpupick.Picker(model, shadow).pick_many(files))
        model.save(self._model_path)
        found = gpupick.Picker(model, self.card).pick_many(files)
        for (_, ours), (_, theirs) in zip(found, expected, strict=True):
            np.testing.assert_equal(ours.table(), theirs.table())
        assert self._train(workload, self.card).to_bytes() == self._train(workload, cpu).to_bytes()
        unattended = (self._train_unattended(backend) for backend in (self.card, cpu))
        assert len({model.to_bytes() for model in unattended}) == 1
        report(picks=len(expected[0][1]), f1=round(workload.f1(expected[0][1]), 3))

    def comparison(self, name: str) -> None:
        """Time a job on the card and on all the cores, which must give the same result."""
        jobs = Comparisons(workloads(Path(self.work), tiny=self.emulate), self.emulate)
        (job, count), (on_cores, _) = map(getattr(jobs, name), (self.card, open_backend("cpu")))
        np.testing.assert_equal(job(), on_cores())
        card, cores = (count / self._median_seconds(one) for one in (job, on_cores))
        report(items_a_second={"cuda": card, "cpu": cores}, times_the_cores=card / cores)
        if name in TARGETS and not self.emulate:  # the emulator's times mean nothing
            rate, ratio = TARGETS[name]
            report(target_met=card >= max(rate, ratio * cores))
        if name == "files":
            held_s, _, processor_s = lock_time(job)
            report(lock_ms=1e3 * held_s / count, processor_ms=1e3 * processor_s / count)
        self._profile(job)

    def processes(self) -> None:
        """Faint files to peaks, by several processes on the card, as a long list is picked."""
        (model, files), rate = self._model_and_files(), {}
        listed = find_micrographs(files).micrographs
        expected = [one.peaks.table() for _, one in gpupick.Picker(model, "cpu").scan_many(files)]
        # The emulator lives in this process, so workers cannot use it.
        compute = ComputeOptions("cpu" if self.emulate else "cuda")
        scan = functools.partial(_scan, PickConfig(Settings(), model))
        for count in PROCESS_COUNTS:
            with contextlib.closing(Processes(compute, [0] * count)) as processes:
                for _ in range(2):  # the first round loads the compiled code
                    start = time.perf_counter()
                    peaks = {place: found for place, (_, found) in processes.run(scan, listed)}
                    rate[count] = round(len(listed) / (time.perf_counter() - start), 1)
            report(files_a_second_by_processes=rate)
            np.testing.assert_equal([peaks[place].table() for place in sorted(peaks)], expected)

    def hardware_tests(self) -> None:
        """Files that need a package which this machine lacks are named, and fail nothing."""
        import pytest

        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = (
            "1"  # the machine's own may be slow or broken
        )
        options = ["-v", "--tb=short", "-p", "no:cacheprovider", "-m", "hardware"]
        outcomes = _Outcomes()
        exit_code = pytest.main([*options, "--continue-on-collection-errors"], plugins=[outcomes])
        report(tests=outcomes.counts, not_collected=outcomes.not_collected)
        assert exit_code in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        assert not outcomes.counts["failed"]
        assert outcomes.counts["passed"], "no test ran, so the card was not tested"

    def _median_seconds(self, job: Callable[[], object]) -> float:
        return statistics.median(timeit.repeat(job, number=1, repeat=1 if self.emulate else 3))

    def _workload(self, name: str) -> Workload:
        return workloads(Path(self.work), tiny=self.emulate)[name]

    @property
    def _model_path(self) -> Path:
        return self._workload("faint").folder / "checked.npz"

    def _model_and_files(self) -> tuple[gpupick.Model, list[Path]]:
        workload, path = self._workload("faint"), self._model_path
        model = gpupick.Model.load(path) if path.exists() else self._train(workload, "cpu")
        return model, sorted(workload.files(2 if self.emulate else 60 * usable_cores()).iterdir())

    def _train(self, workload: Workload, backend: Backend | str) -> gpupick.Model:
        return workload.train(backend, **self._few_trees)

    def _train_unattended(self, backend: Backend) -> gpupick.Model:
        """With nothing given, on clear particles, so that the general model does its whole job."""
        side_px = 200 if self.emulate else 1024
        specimen = Specimen((side_px, side_px), 5, 150, count=side_px**2 // 4000, snr=0.5)
        images = [simulate(specimen, seed).image for seed in range(2)]
        return gpupick.train(images, backend=backend, **self._few_trees)

    @property
    def _few_trees(self) -> dict[str, int]:
        return {"trees": 3, "features": 24} if self.emulate else {}

    @contextlib.contextmanager
    def _shadowing(self, trusted: str, tried=OPERATIONS) -> Iterator[Shadow]:
        backend = open_backend(trusted, threads=1 if trusted == "reference" else None)
        shadow = Shadow(backend, self.card, Path(self.out, "differences.npz"), tried)
        yield shadow
        report(calls=shadow.calls, failures=+shadow.failures)
        assert not +shadow.failures

    @contextlib.contextmanager
    def _watching(self, waits: bool) -> Iterator[tuple[dict[str, list[float]], set[int]]]:
        """Yield the seconds of each kernel's launches, and the shared memory that they took."""
        kernels, launches, sizes = self.card._kernels, {}, set()

        def watched(name, *arguments, shared_bytes=0):
            wait = self.cupy.cuda.get_current_stream().synchronize if waits else lambda: None
            wait()
            start = time.perf_counter()
            launch.Kernels.launch(kernels, name, *arguments, shared_bytes=shared_bytes)
            wait()
            launches.setdefault(name, []).append(time.perf_counter() - start)
            sizes.add(kernels.static_shared_bytes(name) + shared_bytes)

        kernels.launch = watched
        try:
            yield launches, sizes
        finally:
            del kernels.launch

    def _profile(self, job: Callable[[], object]) -> None:
        """Run a job on one thread, waiting for each kernel, and log where its time goes."""
        self.card.workers = Workers(1)
        with self._watching(waits=True) as (launches, _), cProfile.Profile() as profile:
            job()
        pstats.Stats(profile).strip_dirs().sort_stats("tottime").print_stats(30)
        summary = {
            name: [len(all_s), round(1e3 * sum(all_s), 3)] for name, all_s in launches.items()
        }
        report(launches_and_total_ms=summary)


def _scan(config: PickConfig, backend: Backend, micrographs: list[Micrograph]) -> Outcomes:
    return LocalScanner(config, backend).scan(micrographs)


if __name__ == "__main__":
    tasks = Tasks(**json.loads(sys.argv[1]))
    faulthandler.enable()
    faulthandler.dump_traceback_later(tasks.limit_s - 1)  # says where a step hangs
    getattr(tasks, sys.argv[2])(*sys.argv[3:])
