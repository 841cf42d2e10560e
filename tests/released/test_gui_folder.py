"""An output folder of format 2, with marks and a painted mask, still opens whole.

The release made it in /data/grid2, with

    gpupick pick mics --diameter 150A --out work
    gpupick gui mics --out work

In the GUI, two particles were marked on m0 and a mistake on m1, the left of m2 was painted, and
all were picked.
"""

import json
import shlex
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import gpupick
from gpupick.facility.job import ComputeOptions
from gpupick.facility.outputs import selection_of
from gpupick.formats import find_micrographs
from gpupick.formats.store import Store
from gpupick.gui.opening import Setup
from gpupick.gui.workbench import Workbench
from tests.gui.working import (
    finished,
    labels_in,
    marks,
    picks,
)
from tests.support import run

RELEASED = Path(__file__).parent / "format_2" / "grid2"
N_PICKS = {"m0": 21, "m1": 21, "m2": 17}
PARTICLES, MISTAKE, PAINTED_UP_TO_X = ((11, 7), (64, 36)), (103, 60), 44


@pytest.fixture(autouse=True)
def picked_then(tmp_path, monkeypatch):
    """Work in a copy, and return the picks of its coordinate files."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return labels_in("work")


@pytest.fixture
def bench():
    micrographs, compute = find_micrographs(["mics"]).micrographs, ComputeOptions("cpu")
    setup = Setup(["mics"], micrographs, Path("work"), compute=compute, head_start_s=0)
    with closing(Workbench(setup)) as opened:
        yield opened


def assert_follows_the_work(now, then):
    assert cdist(PARTICLES, now["m0"]).min(axis=1).max() == 0
    assert cdist([MISTAKE], now["m1"]).min() > 6
    assert np.min(now["m2"], axis=0)[0] > PAINTED_UP_TO_X
    for name in N_PICKS:
        assert (cdist(then[name], now[name]).min(axis=1) < 1.5).mean() >= 0.9


def test_every_row_peak_and_mask_is_read(picked_then):
    store = Store(Path("work"))
    assert {row.name: row.n_picks for row in store.entries()} == N_PICKS
    for name in N_PICKS:
        record, peaks = store.records.read_with_peaks(name)
        selected = selection_of(record).apply(
            peaks, record.entry.scan.shape_yx, record.entry.scan.diameter_px
        )
        assert_allclose(selected.xy, picked_then[name], atol=0.5)
    assert record.entry.scan.mask.mean() == pytest.approx(0.33, abs=0.01)


def test_report_shows_the_micrographs():
    assert run("report", "work").exit_code == 0
    assert all(name in Path("work/report.html").read_text() for name in N_PICKS)


def test_gui_takes_up_the_marks_the_mask_and_the_first_model(bench, picked_then):
    assert marks(bench, 0, "particles") == tuple((xy,) for xy in PARTICLES)
    assert marks(bench, 1, "mistakes") == ((MISTAKE,),)
    assert [bool(bench.viewer.marks(i)["paint"]) for i in range(3)] == [False, False, True]
    assert finished(bench)["diameter"]["angstrom"] == 150
    assert_follows_the_work({name: picks(bench, i) for i, name in enumerate(N_PICKS)}, picked_then)
    summary = gpupick.Model.load("work/model.npz").summary()[0]
    assert summary == "Learned from 63 pseudo-labels on 3 micrographs, and fine-tuned by 3 marks"


def test_command_that_the_gui_shows_picks_the_folder_again(bench, picked_then):
    assert run(*shlex.split(finished(bench)["command"])[1:]).exit_code == 0
    assert_follows_the_work(labels_in("work"), picked_then)


def test_bare_rerun_keeps_the_model_the_marks_and_the_mask(picked_then):
    assert run("pick", "mics", "--out", "work", "--backend", "cpu").exit_code == 0
    assert Path("work/model.npz").read_bytes() == (RELEASED / "work/model.npz").read_bytes()
    assert_follows_the_work(labels_in("work"), picked_then)


def edit_last_call(**scan):
    file = Path("work/.gpupick/last_call.json")
    call = json.loads(file.read_text())
    file.write_text(json.dumps(call | {"scan": call["scan"] | scan}))


def test_earlier_batches_do_not_take_the_last_calls_pixel_size(picked_then):
    edit_last_call(pixel_size_angstrom=20)
    assert run("pick", "mics", "--out", "work", "--backend", "cpu").exit_code == 0
    assert_follows_the_work(labels_in("work"), picked_then)


def test_mask_that_the_last_call_did_not_give_is_asked_for(picked_then):
    edit_last_call(mask=None)
    result = run("pick", "mics", "--out", "work", "--backend", "cpu")
    assert result.exit_code == 1 and "give --mask again" in result.stderr
    assert_follows_the_work(labels_in("work"), picked_then)


def test_contrast_that_replaced_the_models_is_kept():
    Path("work/.gpupick/contrast.json").write_text('"bright"')
    assert Store(Path("work")).read_state().settings["contrast"] == "bright"
