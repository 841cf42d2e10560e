"""Each operation at the paper's size, on each backend, and boosting against LightGBM."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks.speed.conftest import backend_or_skip
from gpupick.backends.frames import frames_for
from gpupick.backends.protocol import to_host
from gpupick.engine import haar
from gpupick.engine.gradient_boosting import TreeSettings, boost_trees

WINDOW_PX, POSITIVES, NEGATIVES, FEATURES = 50, 1200, 3100, 30_000
BOOSTING = TreeSettings(n_trees=50, depth=4, n_bins=64, features_per_level=None)
BOOSTING_FEATURES = 2000


def finished(backend, result):
    """Wait for queued GPU work, so that it is timed."""
    if backend.name == "cuda":
        import cupy

        cupy.cuda.Device().synchronize()
    return result


@functools.cache
def scanning_job(workload):
    detector = workload.model().detector
    image = workload.prepared_image()
    frames = frames_for(image.shape[1:], detector.cascade.window_px, detector.orientations)
    cpu = backend_or_skip("cpu")  # the tests hold it to the reference
    tables = cpu.tables(image[None], frames)
    hits = cpu.scan(tables, frames, detector.cascade)
    return (
        image,
        frames,
        detector.cascade,
        {"tables": tables, "scan": hits, "peaks": cpu.peaks(hits, 5)},
    )


@pytest.mark.parametrize("operation", ["tables", "scan", "peaks", "all three"])
def test_scanning(timed, work, any_backend, operation):
    backend, (image, frames, cascade, expected) = any_backend, scanning_job(work["paper"])
    images = np.stack([image] * {"reference": 1, "cpu": 2, "cuda": 32}[backend.name])
    tables = backend.tables(images, frames)
    hits = backend.scan(tables, frames, cascade) if operation == "peaks" else None
    job = {
        "tables": lambda: backend.tables(images, frames),
        "scan": lambda: backend.scan(tables, frames, cascade),
        "peaks": lambda: to_host(backend, backend.peaks(hits, 5)),
        "all three": lambda: to_host(
            backend, backend.peaks(backend.scan(backend.tables(images, frames), frames, cascade), 5)
        ),
    }[operation]

    def check(result):
        if operation in ("tables", "scan"):
            assert_array_equal(to_host(backend, result[-1:]), expected[operation])
        else:
            assert len(expected["peaks"])
            assert_array_equal(result[result[:, 0] == 0], expected["peaks"])

    rounds = 1 if backend.name == "reference" else 9
    timed(
        f"paper {operation}/{backend.name}",
        lambda: finished(backend, job()),
        check,
        len(images),
        rounds,
    )


@functools.cache
def training_job(tiny):
    rng = np.random.default_rng(0)
    positive = (np.arange(POSITIVES + NEGATIVES) < POSITIVES)[:: 20 if tiny else 1]
    windows = rng.normal(128, 20, (len(positive), 1, WINDOW_PX, WINDOW_PX))
    windows[positive, :, 15:35, 10:40] -= 2.5
    pool = haar.haar_pool(WINDOW_PX, tuple(haar.TYPES))
    features = haar.sample_pool(pool, WINDOW_PX, 200 if tiny else FEATURES, rng)[:, None]
    weights = np.stack([positive, ~positive], axis=1).astype(np.int32) * 1000
    return windows.clip(0, 255).astype(np.uint8), rng.permutation(features), positive, weights


@pytest.mark.parametrize("operation", ["feature_bins", "best_interval"])
def test_searching(timed, tiny, any_backend, operation):
    windows, features, _, weights = training_job(tiny)

    def job_on(backend):
        if operation == "feature_bins":
            return lambda: backend.feature_bins(windows, features, 256).low
        matrix = backend.feature_bins(windows, features, 256)
        return lambda: backend.best_interval(matrix, weights).leaf

    check = functools.partial(assert_array_equal, job_on(backend_or_skip("cpu"))())
    rounds = 1 if any_backend.name == "reference" else 3
    timed(f"paper {operation}/{any_backend.name}", job_on(any_backend), check, rounds=rounds)


def require_fit(log_odds, positive):
    assert ((log_odds > 0) == positive).mean() > 0.85


def test_boosting(timed, tiny, backend):
    windows, features, positive, _ = training_job(tiny)
    matrix = backend.feature_bins(windows, features[:BOOSTING_FEATURES], BOOSTING.n_bins)

    def job():
        rng, weight = np.random.default_rng(0), np.ones(len(positive))
        return boost_trees(backend, matrix, positive * 1.0, weight, BOOSTING, rng)[1][-1]

    timed(
        f"boosting/{backend.name}", job, lambda log_odds: require_fit(log_odds, positive), rounds=3
    )


def test_lightgbm(timed, tiny):
    lightgbm, cpu = pytest.importorskip("lightgbm"), backend_or_skip("cpu")
    windows, features, positive, _ = training_job(tiny)
    matrix = cpu.feature_bins(windows, features[:BOOSTING_FEATURES], BOOSTING.n_bins).bins[:, 0].T
    settings = {
        "objective": "binary",
        "max_depth": BOOSTING.depth,
        "num_leaves": 1 << BOOSTING.depth,
        "max_bin": BOOSTING.n_bins,
        "learning_rate": BOOSTING.learning_rate,
        "num_threads": cpu.workers.threads,
        "force_col_wise": True,
        "verbose": -1,
    }
    data = lightgbm.Dataset(
        matrix, positive, params=settings
    ).construct()  # its binning is not timed

    def check(booster):
        require_fit(booster.predict(matrix, raw_score=True), positive)

    timed(
        "boosting/LightGBM",
        lambda: lightgbm.train(settings, data, BOOSTING.n_trees),
        check,
        rounds=3,
    )
