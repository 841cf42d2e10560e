"""Options and fixtures. Only real backends are timed, never the emulator."""

import functools
import tempfile
import time
from pathlib import Path

import pytest

from benchmarks.speed.workloads import workloads
from gpupick import BackendError
from gpupick.backends import open_backend


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="tiny inputs, to test the harness")
    parser.addoption("--data", type=Path, help="the folder of real data, with particles/betagal")
    parser.addoption("--topaz", default="topaz", help="the Topaz executable")
    default = Path(tempfile.gettempdir()) / "gpupick-benchmarks"
    parser.addoption("--work", type=Path, default=default, help="where simulated files are kept")


@pytest.fixture(scope="session")
def tiny(request):
    return request.config.getoption("--tiny")


@pytest.fixture(scope="session")
def work(request, tiny):
    return workloads(request.config.getoption("--work"), tiny)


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
