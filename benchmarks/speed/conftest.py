"""Options and fixtures. Only real backends are timed, never the emulator."""

import functools
import tempfile
import time
from pathlib import Path

import pytest

from benchmarks.speed.workloads import REAL, workloads
from gpupick import BackendError
from gpupick.backends import open_backend


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="tiny inputs, to test the harness")
    parser.addoption("--data", type=Path, help="the folder of real data, with particles/")
    parser.addoption("--topaz", default="topaz", help="the Topaz executable")
    parser.addoption("--release", type=Path, help="a checkout of an earlier release, to compare")
    default = Path(tempfile.gettempdir()) / "gpupick-benchmarks"
    parser.addoption("--work", type=Path, default=default, help="where the files are kept")


@pytest.fixture(scope="session")
def tiny(request):
    return request.config.getoption("--tiny")


@pytest.fixture(scope="session")
def work(request, tiny):
    return workloads(request.config.getoption("--work"), tiny, request.config.getoption("--data"))


def headline_names(config):
    return list(REAL) if config.getoption("--data") else ["faint"]


def pytest_generate_tests(metafunc):
    if "headline" in metafunc.fixturenames:
        names = headline_names(metafunc.config)
        if metafunc.function.__name__ == "test_headline":  # shows how well it stands in
            names = list(dict.fromkeys([*names, "faint"]))
        metafunc.parametrize("headline", names, indirect=True)


@pytest.fixture
def headline(request, work):
    """The name and workload of each real set, or else of the faint simulation."""
    return request.param, work[request.param]


@pytest.fixture
def first_headline(request, work):
    name = headline_names(request.config)[0]
    return name, work[name]


@functools.cache
def backend_or_skip(name):
    try:
        return open_backend(name)
    except BackendError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    return backend_or_skip(request.param)


@pytest.fixture(params=["reference", "cpu", "cuda"])
def any_backend(request):
    return backend_or_skip(request.param)


@pytest.fixture
def timed(benchmark, tiny):
    """Time `job` as `name`, per one of `items`, after a first call that compiles and is checked."""

    def run(name, job, check, items=1, rounds=5, setup=None, **notes):
        if setup:
            setup()
        start = time.perf_counter()
        result = job()
        first_call_s = time.perf_counter() - start
        check(result)
        benchmark.extra_info.update(name=name, items=items, first_call_s=first_call_s, **notes)
        benchmark.pedantic(job, setup=setup, rounds=1 if tiny else rounds)

    return run


@pytest.fixture
def once(benchmark):
    """Time one call of a long job and check it. Return its result, and its notes to add to."""

    def run(name, job, check, items=1):
        result = benchmark.pedantic(job)
        check(result)
        benchmark.extra_info.update(name=name, items=items)
        return result, benchmark.extra_info

    return run
