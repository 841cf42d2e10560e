"""Choosing a backend, and never trusting a GPU that disagrees."""

import logging
import sys
import threading
from functools import partial

import pytest

from gpupick import BackendError, UsageError
from gpupick.backends import open_backend
from gpupick.backends.cuda.backend import CudaBackend
from gpupick.backends.workers import Workers
from gpupick.facility.dispatch import Dispatcher
from gpupick.facility.job import ComputeOptions
from tests import support
from tools.emulator import emulated_cupy


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(
        "gpupick.backends.cuda.card.real_cupy", partial(emulated_cupy, checked=False)
    )
    monkeypatch.setattr("gpupick.backends._has_driver", lambda: True)


def test_auto_takes_a_gpu_that_agrees(gpu):
    assert open_backend("auto").name == "cuda"


def test_auto_takes_the_cpu_until_the_work_repays_starting_cuda(gpu, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "cupy")
    dispatcher = Dispatcher(ComputeOptions(threads=4))
    with caplog.at_level(logging.INFO, "gpupick"):
        assert [dispatcher.backend_for(2.5).name for _ in range(4)] == ["cpu"] * 2 + ["cuda"] * 2
    assert caplog.text.count("so small a job") == 1
    assert open_backend("cuda", core_seconds=0).name == "cuda"
    assert open_backend("auto", device=0, core_seconds=0).name == "cuda"


def test_a_program_that_has_imported_cupy_gets_the_gpu_for_any_job(gpu):
    assert open_backend("auto", core_seconds=0).name == "cuda"


@pytest.mark.parametrize(
    ("name", "major", "driver", "runtime", "reason"),
    [
        (b"Tesla P100", 6, 13_000, 13_000, "does not support a Tesla P100"),
        (b"Tesla V100", 7, 13_000, 13_000, "does not support a Tesla V100"),
        (b"Tesla V100", 7, 12_040, 13_000, "driver is older"),
        (b"Tesla V100", 7, 12_040, 12_090, ""),
    ],
)
def test_doctor_tells_an_old_card_that_it_needs_cuda12(
    monkeypatch, name, major, driver, runtime, reason
):
    cupy = emulated_cupy(checked=False)
    cupy.cuda.runtime.getDeviceProperties = lambda _: {"name": name, "major": major, "minor": 0}
    cupy.cuda.runtime.driverGetVersion = lambda: driver
    cupy.cuda.runtime.runtimeGetVersion = lambda: runtime
    monkeypatch.setattr("gpupick.backends.cuda.card.real_cupy", lambda: cupy)
    said = support.run("doctor").stdout
    assert (reason or "V100, device 0; agrees") in said
    assert ("extra cuda12" in said) == bool(reason)


def test_auto_says_why_it_passes_over_a_faulty_gpu_and_cuda_refuses(gpu, monkeypatch, caplog):
    sound = CudaBackend.peaks
    monkeypatch.setattr(
        CudaBackend, "peaks", lambda backend, hits, radius_px, *more: sound(backend, hits, 1, *more)
    )
    with caplog.at_level(logging.INFO, "gpupick"):
        assert open_backend("auto").name == "cpu"
    assert "`peaks` disagrees" in caplog.text
    with pytest.raises(BackendError, match="`peaks` disagrees"):
        open_backend("cuda")


def test_missing_cupy_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendError, match="cuda12 or cuda13"):
        open_backend("cuda")


def test_a_machine_without_a_card_is_not_told_to_install_cuda(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr("gpupick.backends._has_driver", lambda: False)
    with caplog.at_level(logging.INFO, "gpupick"):
        assert open_backend("auto").name == "cpu"
    assert not caplog.text


def test_named_device_never_falls_back(gpu):
    with pytest.raises(BackendError, match="no GPU number 7"):
        open_backend("auto", device=7)


def test_unknown_name_lists_the_known():
    with pytest.raises(UsageError, match="auto, cuda, cpu, reference"):
        open_backend("gpu")


def test_stream_keeps_order_and_reads_only_a_little_ahead():
    drawn = []
    results = Workers(3).stream(lambda i: i * i, (drawn.append(i) or i for i in range(1000)))
    assert [next(results) for _ in range(5)] == [0, 1, 4, 9, 16]
    assert len(drawn) <= 5 + 2 * 3


def test_subtasks_stay_on_their_thread():
    workers = Workers(2)

    def task(_):
        return set(workers.map(lambda _: threading.get_ident(), range(4))) == {
            threading.get_ident()
        }

    assert all(workers.map(task, range(6)))


def test_started_tasks_run_beside_later_work():
    workers, meeting = Workers(2), threading.Barrier(3, timeout=60)
    started = workers.start(lambda n: (meeting.wait(), n)[1], [4, 7])
    meeting.wait()
    assert list(started) == [4, 7]
    assert list(Workers(1).start(abs, [-4, 7])) == [4, 7]
