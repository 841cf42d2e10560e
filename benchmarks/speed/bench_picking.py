"""From files to STAR files, through the command line."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.speed.commands import in_new_process, in_this_process, picks_in
from benchmarks.speed.conftest import backend_or_skip
from gpupick.engine.cascade import without_rejection
from gpupick.imaging.image import open_micrograph
from gpupick.imaging.prepare import prepare
from gpupick.imaging.scale import shrunk

LEAST_F1 = 0.9


def pick_job(run, workload, files, backend_name, out):
    """Return a job, its check, and the clearing that keeps it from resuming."""
    arguments = ("pick", files, "--model", workload.model_path(), "--backend", backend_name)
    names = sorted(path.stem for path in files.iterdir())

    def check(_):
        assert len(list(out.glob("*_autopick.star"))) == len(names)
        assert workload.f1(picks_in(out / f"{names[-1]}_autopick.star")) > LEAST_F1

    return (
        lambda: run(*arguments, "--out", out),
        check,
        lambda: shutil.rmtree(out, ignore_errors=True),
    )


@pytest.mark.parametrize(
    ("name", "dtype", "files_per_thread"),
    [
        ("round", "float32", 30),
        ("round", "float16", 30),
        ("round", "int8", 30),
        ("elongated", "float32", 10),
        ("70A", "float32", 10),
        ("4096", "float32", 60),
        ("tenth", "float32", 60),
        ("round", "float32", 300),
    ],
)
def test_files_to_star(timed, work, tiny, backend, tmp_path, name, dtype, files_per_thread):
    workload, is_long = work[name], files_per_thread == 300
    if name == "tenth" and tiny:
        workload = work["round"]
    assert workload.model().detector.orientations.count == (12 if name == "elongated" else 1)
    count = 2 if tiny else min(files_per_thread * backend.workers.threads, 2000)
    job, check, clear = pick_job(
        in_this_process, workload, workload.files(count, dtype), backend.name, tmp_path / "out"
    )
    label = f"pick {name} {dtype}{' many files' * is_long}/{backend.name}"
    timed(label, job, check, count, rounds=1 if is_long else 3, setup=clear)


def test_reference_to_star(timed, work, tmp_path):
    job, check, clear = pick_job(
        in_this_process, work["round"], work["round"].files(2), "reference", tmp_path / "out"
    )
    timed("pick round float32/reference", job, check, 2, rounds=1, setup=clear)


def test_one_process_one_file(timed, work, backend, tmp_path):
    job, check, clear = pick_job(
        in_new_process, work["round"], work["round"].files(1), backend.name, tmp_path / "out"
    )
    timed(f"one process, one file/{backend.name}", job, check, rounds=3, setup=clear)


@pytest.mark.parametrize("count", [100, 1000])
def test_peak_memory(benchmark, work, tiny, tmp_path, count):
    files = work["round"].files(count // 100 if tiny else count)
    job, check, _ = pick_job(in_new_process, work["round"], files, "cpu", tmp_path / "out")
    peak_mb = benchmark.pedantic(job)
    check(None)
    benchmark.extra_info.update(name=f"one process, {count} files/cpu", items=1, peak_mb=peak_mb)


@pytest.mark.parametrize("rejects", [True, False])
def test_cascade(timed, work, backend, rejects):
    workload = work["round"]
    model = workload.model()
    detector = model.detector
    whole = replace(detector, cascade=without_rejection(detector.cascade))
    source = open_micrograph(workload.unseen_image())
    image = shrunk(backend, source, workload.specimen.diameter_px, detector.diameter_px)
    images = np.stack([prepare(image, detector.diameter_px).channels] * backend.batch_size)

    def picks_of(which, backend=backend):
        peaks = which.detect(backend, images)[0]
        return peaks[peaks.score >= model.calibration.score_at(model.threshold)]

    kept, everything = (picks_of(which, backend_or_skip("cpu")) for which in (detector, whole))
    lost = (np.linalg.norm(everything.xy[:, None] - kept.xy, axis=2).min(axis=1) > 1).mean()

    def check(picks):
        np.testing.assert_array_equal(picks.xy, (kept if rejects else everything).xy)

    name = f"scan {'with' if rejects else 'without'} rejection/{backend.name}"
    timed(
        name, lambda: picks_of(detector if rejects else whole), check, len(images), lost_share=lost
    )
