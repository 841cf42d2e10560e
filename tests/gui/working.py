"""Drives a workbench without a browser, by the acts that a browser sends."""

import itertools
import json
import shlex
import time
from pathlib import Path

import numpy as np

from gpupick.formats import find_micrographs, read_labels
from gpupick.gui import requests
from gpupick.particles.acquisition import Acquisition, micrographs_star
from tests.gui.browsers import PATIENCE_S

A, B, C = ((40, 50),), ((300, 61),), ((7, 400),)
LEFT_THIRD = {"points": ((60, 0), (60, 420)), "radius": 110}

_names = map(str, itertools.count())


def act(bench, type, number=None, **fields):
    """Return the act's name, by which it is undone."""
    if type in ("mark", "paint", "erase", "clear"):
        fields.setdefault("content", bench.viewer.header(number)["content"])
    body = json.loads(json.dumps({"type": type, "number": number, **fields}))
    bench.do(name := next(_names), lambda: requests.edits(bench.acts, body))
    return name


def mark(bench, number, remove=None, **added):
    return act(bench, "mark", number, add=added, remove=remove or {})


def marks(bench, number, kind):
    return bench.viewer.marks(number)["marks"].get(kind, ())


def until(bench, holds):
    """Return the first state for which something holds."""
    end_s = time.monotonic() + PATIENCE_S
    while not holds(state := bench.state()):
        assert time.monotonic() < end_s, state
        bench.revision.wait_past(state["revision"], 0.2)
    return state


def finished(bench, task="training"):
    state = until(bench, lambda state: not state[task]["busy"])
    assert not state[task]["error"], state[task]["error"]
    return state


def surveyed(bench):
    """Return the totals once they are of the folder as it is now, and of every micrograph."""

    def is_whole(state):
        survey = state["survey"]
        is_current = survey["plan"] == state["plan"] and not state["training"]["busy"]
        return is_current and not survey["waiting"]

    bench.follower.catch_up()
    return until(bench, is_whole)["survey"]


def rows(bench):
    surveyed(bench)
    return {row.name: row for _, row in bench.survey.rows(0)["rows"] if row}


def picks(bench, number):
    threshold, peaks = finished(bench)["threshold"], bench.viewer.peaks(number)
    least = peaks["threshold"] if threshold is None else threshold
    return np.array([one["points"][0] for one in peaks["candidates"] if one["score"] >= least])


def pick_all(bench):
    """Return the words of the command that is shown."""
    bench.pick_all()
    return shlex.split(finished(bench, "picking")["command"])[1:]


def classified(bench):
    bench.classify()
    return finished(bench, "classes")["classes"]["latest"]


def choose(bench, choices):
    bench.choose_classes(name := next(_names), choices)
    return name


def labels_in(folder, inputs="mics", **options):
    read = read_labels(folder, find_micrographs(inputs).micrographs, **options)
    assert not read.unmatched
    return {m.name: found.xy.tolist() for m, found in read.picks.items()}


def distance_px(xy, mark):
    return np.hypot(*(np.array(xy) - mark[0]).T).min()


def write_list(names):
    ctf = ({"rlnDefocusU": f"{9000 * i}", "rlnCtfMaxResolution": f"{3 + i}"} for i in range(1, 9))
    optics = {"rlnMicrographPixelSize": "5"}
    listed = {
        f"mics/{name}.mrc": Acquisition(optics, own) for name, own in zip(names, ctf, strict=False)
    }
    Path("ctf.star").write_bytes(micrographs_star(listed))
