"""Runs gpupick's own command line, in this process or in a new one."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.workloads import Workload
from gpupick.cli import main
from gpupick.formats import read_labels

# The high-water mark of the new process alone; getrusage would count its parent's too.
_REPORT_PEAK = """
import atexit, re, runpy
peak = lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
atexit.register(peak)
runpy.run_module("gpupick", run_name="__main__")
"""


def in_this_process(*arguments) -> None:
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as errors,
    ):
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(errors.getvalue()) from None


def in_new_process(*arguments) -> float:
    """Return the process's peak memory in MB."""
    command = [sys.executable, "-c", _REPORT_PEAK, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return int(done.stdout.split()[-1]) * 1024 / 1e6


def picks_in(path):
    (picks,) = read_labels(path, None).picks.values()
    return picks


@dataclass(frozen=True)
class PickJob:
    """`gpupick pick` on a folder of a workload's files."""

    workload: Workload
    files: Path
    backend_name: str
    out: Path
    process: Callable = in_this_process
    least_f1: float = 0.5
    options: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        return len(list(self.files.iterdir()))

    def __post_init__(self) -> None:
        self.workload.model_path()  # trained now, so that it is not timed

    def run(self):
        options = "--model", self.workload.model_path(), "--backend", self.backend_name
        return self.process("pick", self.files, *options, *self.options, "--out", self.out)

    def check(self, _result=None) -> None:
        assert len(list(self.out.glob("*_autopick.star"))) == self.count
        assert self.workload.f1(picks_in(self.out / "m00000_autopick.star")) > self.least_f1

    def clear(self) -> None:
        """Keep the next run from resuming."""
        shutil.rmtree(self.out, ignore_errors=True)
