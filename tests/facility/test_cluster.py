"""A real Dask cluster, of separate processes on the loopback address."""

import json
import subprocess
import sys
from pathlib import Path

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


def test_cluster_with_a_worker_killed_ends_as_if_undisturbed(project, launch):
    helpers.add_micrographs(range(3, 300))
    expected = undisturbed()
    Path("mics/m150_bad.mrc").write_text("rubbish")
    Path("elsewhere").mkdir()
    Path("elsewhere/sitecustomize.py").write_text(LOOPBACK_ONLY)
    env = helpers.environment(project / "elsewhere")
    quiet = {"env": env, "cwd": "elsewhere", "stdout": subprocess.DEVNULL}

    found = Path("elsewhere/scheduler.json")
    call = (*LOCAL, "--port", 0, "--scheduler-file", found.name)
    scheduler = launch(*call, module="distributed.cli.dask_scheduler", **quiet)
    helpers.wait_for(lambda: found.exists() and found.read_text().endswith("}"), scheduler)
    address = json.loads(found.read_text())["address"]

    def add_worker():
        call = (address, *LOCAL, "--no-nanny", "--nthreads", 1, "--local-directory", ".")
        return launch(*call, module="distributed.cli.dask_worker", **quiet)

    first = add_worker()
    run = launch(*PICK, "--out", "out", "--scheduler", address, env=env)
    helpers.wait_for(n_written, run)
    first.kill()
    first.wait()
    assert n_written() < 300 and run.poll() is None
    add_worker(), add_worker()
    status, output = helpers.finish(run)
    assert status == 1 and "1 of 301 micrographs failed" in output, output
    assert coordinate_files("out") == expected


def test_without_dask_the_error_names_the_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = helpers.pick("--scheduler", "tcp://127.0.0.1:1")
    assert result.exit_code == 2 and "extra `dask`" in result.stderr
