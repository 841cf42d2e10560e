"""A real Dask cluster, of separate processes on the loopback address."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.facility import helpers
from tests.facility.helpers import PICK, coordinate_files, n_written, undisturbed

# Every process of the test loads this, and so can reach nothing but this machine.
LOOPBACK_ONLY = """
import sys

def refuse_others(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        if arguments[1][0] != "127.0.0.1":
            raise PermissionError(f"not loopback: {arguments[1]}")

sys.addaudithook(refuse_others)
"""
LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


WORKER_FAULTS = """
import os, time

def die_or_wait(event, arguments):
    if event == "open" and "--nthreads" in sys.argv:
        if "poison.mrc" in str(arguments[0]):
            os._exit(1)
        while "m99.mrc" in str(arguments[0]) and os.path.exists("hold"):  # so a run is under way
            time.sleep(0.01)

sys.addaudithook(die_or_wait)
"""


@pytest.fixture
def cluster(project, launch):
    """Start a scheduler. Return its address, a way to add workers, and their environment."""
    Path("elsewhere").mkdir()
    Path("elsewhere/sitecustomize.py").write_text(LOOPBACK_ONLY + WORKER_FAULTS)
    env = helpers.environment(project / "elsewhere")
    quiet = {"env": env, "cwd": "elsewhere", "stdout": subprocess.DEVNULL}

    def start(allowed_failures=3):
        env["DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES"] = str(allowed_failures)
        found = Path("elsewhere/scheduler.json")
        call = (*LOCAL, "--port", 0, "--scheduler-file", found.name)
        scheduler = launch(*call, module="distributed.cli.dask_scheduler", **quiet)
        helpers.wait_for(lambda: found.exists() and found.read_text().endswith("}"), scheduler)
        address = json.loads(found.read_text())["address"]

        def add_worker(threads=1):
            call = (address, *LOCAL, "--no-nanny", "--nthreads", threads, "--local-directory", ".")
            return launch(*call, module="distributed.cli.dask_worker", **quiet)

        return address, add_worker, env

    return start


def test_file_that_kills_its_worker_fails_alone(cluster, launch):
    expected = undisturbed()
    shutil.copy("mics/m0.mrc", "mics/m0_poison.mrc")
    address, add_worker, env = cluster(allowed_failures=0)
    run = launch(*PICK, "--out", "out", "--scheduler", address, env=env)
    while run.poll() is None:
        worker = add_worker(threads=4)
        helpers.wait_for(lambda worker=worker: (run.poll(), worker.poll()) != (None, None))
    status, output = helpers.finish(run)
    assert status == 1 and "m0_poison.mrc: killed each worker" in output, output
    assert coordinate_files("out") == expected


def test_wait_after_the_last_worker_is_announced_and_ends(cluster, launch):
    helpers.add_micrographs(range(3, 300))
    address, add_worker, env = cluster()
    Path("elsewhere/hold").touch()
    worker = add_worker()
    run = launch(*PICK, "--out", "out", "--scheduler", address, "--worker-wait", 0.1, env=env)
    helpers.wait_for(n_written, run)
    worker.kill()
    status, output = helpers.finish(run)
    assert status == 1 and "last worker has gone" in output and "rerun to go on" in output, output
    assert 0 < len(coordinate_files("out")) < 300


def test_cluster_with_a_worker_killed_ends_as_if_undisturbed(cluster, launch):
    helpers.add_micrographs(range(3, 300))
    expected = undisturbed()
    Path("mics/m150_bad.mrc").write_text("rubbish")
    address, add_worker, env = cluster()
    Path("elsewhere/hold").touch()
    first = add_worker()
    run = launch(*PICK, "--out", "out", "--scheduler", address, env=env)
    helpers.wait_for(n_written, run)
    first.kill()
    first.wait()
    assert n_written() < 300 and run.poll() is None
    Path("elsewhere/hold").unlink()
    add_worker(), add_worker()
    status, output = helpers.finish(run)
    assert status == 1 and "1 of 301 micrographs failed" in output, output
    assert coordinate_files("out") == expected


def test_without_dask_the_error_names_the_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = helpers.pick("--scheduler", "tcp://127.0.0.1:1")
    assert result.exit_code == 2 and "extra `dask`" in result.stderr
