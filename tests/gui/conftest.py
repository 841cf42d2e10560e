from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from gpupick.facility.job import Machines
from gpupick.formats import find_micrographs
from gpupick.formats.folders import absolute
from gpupick.gui.opening import Setup
from gpupick.gui.workbench import Workbench
from gpupick.length import Length
from tests.support import QUICK


@pytest.fixture
def open_bench(project, small_model):
    """Opens a workbench on `work`, as a new call of the command would. It closes the last one."""
    small_model.save("given.npz")

    def opened(inputs=("mics",), model="given.npz", options=None, quick=True, out="work", **more):
        stack.close()
        changes = dict(options or {}, **({"model": absolute(model)} if model else {}))
        for name in ("diameter", "filament_width"):
            if any(
                size := Length(
                    changes.pop(f"{name}_angstrom", None), changes.pop(f"{name}_px", None)
                )
            ):
                changes[name] = size
        setup = Setup(
            inputs,
            find_micrographs(inputs).micrographs,
            Path(out),
            changes,
            QUICK if quick else {},
            machines=Machines("cpu"),
            head_start_s=0,
            **more,
        )
        return stack.enter_context(closing(Workbench(setup)))

    with ExitStack() as stack:
        yield opened
