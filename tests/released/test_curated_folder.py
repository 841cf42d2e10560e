"""An output folder of format 3 still opens whole.

It was made in /data/grid3, from the micrographs of format 2, with

    gpupick pick mics --diameter 150A --border 20px --out work
    gpupick curate work --reject m1
"""

import shutil
from pathlib import Path

import pytest

import gpupick
from gpupick.formats import read_labels
from tests.support import run

RELEASED = Path(__file__).parent


@pytest.fixture(autouse=True)
def _copy(tmp_path, monkeypatch):
    shutil.copytree(RELEASED / "format_3/work", tmp_path / "work")
    shutil.copytree(RELEASED / "format_2/grid2/mics", tmp_path / "mics")
    monkeypatch.chdir(tmp_path)


def counts():
    return {m.name: len(picks) for m, picks in read_labels("work", None).picks.items()}


def test_picks_curation_and_model_are_read():
    assert counts() == {"m0": 13, "m2": 16}
    assert gpupick.Model.load("work/model.npz").mixture
    assert run("curate", "work", "--undo").exit_code == 0
    assert counts() == {"m0": 13, "m1": 13, "m2": 16}


def test_bare_rerun_keeps_the_settings_and_the_curation():
    result = run("pick", "mics", "--out", "work", "--backend", "cpu")
    assert "--diameter 150A --border 20px" in result.stdout
    assert counts() == {"m0": 13, "m2": 16}
