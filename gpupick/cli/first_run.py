"""Shortens the first run: a second process compiles its later steps into the cache meanwhile."""

import atexit
import os
import subprocess
import sys
from contextlib import suppress

from numba.core import event

from gpupick.backends.workers import usable_cores
from gpupick.compiling import cache_folder


def compile_in_parallel() -> None:
    event.register("numba:compile", _Starter())


def _start_compiler() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "gpupick.facility.compiling_ahead"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


class _Starter(event.Listener):
    is_started = False

    def on_start(self, _event: event.Event) -> None:
        if not self.is_started:
            self.is_started = True
            if usable_cores() > 1 and cache_folder():
                with suppress(OSError):  # as at a login node's limit of processes
                    atexit.register(_start_compiler().kill)

    def on_end(self, _event: event.Event) -> None:
        pass
