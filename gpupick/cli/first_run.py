"""Shortens the first run: a second process compiles its later steps into the cache meanwhile."""

import atexit
import os
import subprocess
import sys

from numba.core import event

from gpupick.backends.workers import usable_cores


def compile_in_parallel() -> None:
    event.register("numba:compile", _Starter())


class _Starter(event.Listener):
    is_started = False

    def on_start(self, _event: event.Event) -> None:
        if not self.is_started and usable_cores() > 1:
            self.is_started, quiet = True, subprocess.DEVNULL
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "gpupick.facility.compiling_ahead"],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
            )
            atexit.register(process.kill)

    def on_end(self, _event: event.Event) -> None:
        pass
