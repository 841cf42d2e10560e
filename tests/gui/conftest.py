from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from gpupick.facility.job import ComputeOptions
from gpupick.formats import find_micrographs
from gpupick.formats.folders import absolute
from gpupick.gui.opening import Setup
from gpupick.gui.workbench import Workbench
from gpupick.length import Length
from tests.gui import browsers
from tests.gui.browsing import Tab, served
from tests.gui.tunnel import Tunnel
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
            compute=ComputeOptions("cpu"),
            head_start_s=0,
            **more,
        )
        return stack.enter_context(closing(Workbench(setup)))

    with ExitStack() as stack:
        yield opened


@pytest.fixture(scope="module")
def started_browsers():
    with ExitStack() as stack:
        started = {}

        def start(name):
            if name not in started:
                started[name] = stack.enter_context(getattr(browsers, name)())
            return started[name]

        yield start


@pytest.fixture
def browser_name():
    return "chromium"


@pytest.fixture
def gui(started_browsers, browser_name, project, small_model):
    """Starts the command, and opens a tab through a tunnel. No script error may be left."""
    small_model.save("given.npz")
    tabs = []

    def start(*arguments, at=""):
        server = stack.enter_context(served(*arguments))
        tunnel = stack.enter_context(closing(Tunnel(server.url)))

        def open_tab():
            tabs.append(tab := Tab(started_browsers(browser_name), tunnel.url + at))
            stack.callback(tab.window.close)
            tab.server, tab.tunnel, tab.open_another = server, tunnel, open_tab
            tab.box(".row")
            return tab.settle()

        return open_tab()

    with ExitStack() as stack:
        yield start
        assert not [fault for tab in tabs for fault in tab.window.faults()]
