from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from gpupick.facility.settings import Machines
from gpupick.formats import find_micrographs
from gpupick.gui.setup import Setup
from gpupick.gui.workbench import Workbench
from gpupick.particles.training.options import TrainingOptions
from tests.support import QUICK


@pytest.fixture
def open_bench(project, small_model):
    """Opens a workbench on `work`, as a new call of the command would. It closes the last one."""
    small_model.save("given.npz")

    def opened(inputs=("mics",), model="given.npz", options=None, quick=True, out="work", **more):
        stack.close()
        setup = Setup(
            inputs,
            find_micrographs(inputs).micrographs,
            Path(out),
            TrainingOptions(**(QUICK if quick else {}) | (options or {})),
            model and Path(model),
            machines=Machines("cpu"),
            head_start_s=0,
            **more,
        )
        return stack.enter_context(closing(Workbench(setup)))

    with ExitStack() as stack:
        yield opened
