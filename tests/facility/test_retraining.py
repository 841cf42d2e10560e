"""A model that gpupick taught itself is replaced when the collection shows that it should be."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from gpupick.facility.own_model import OwnModel
from gpupick.formats.store import Store
from tests import support
from tests.facility import helpers

pytestmark = pytest.mark.usefixtures("project")
SIZE = "--diameter", "150A", "--backend", "cpu", "--out", "out"


def pick(*inputs):
    return support.run("pick", *inputs, *SIZE)


def add(seeds, count=12):
    for seed in seeds:
        image = support.micrograph(seed, shape_yx=(301, 333), count=count).image
        support.save_micrograph(f"later/m{seed:02}.mrc", image)


def is_picked_with_its_model(*inputs):
    support.run("pick", *inputs, "--model", "out/model.npz", "--out", "fresh")
    return helpers.coordinate_files("out") == helpers.coordinate_files("fresh")


def test_batches_train_again_as_they_grow_and_a_bare_rerun_does_not(trainings):
    add(range(10))
    for i in range(2, 10):
        pick(*(f"later/m{n:02}.mrc" for n in range(i if i > 2 else 0, i + 1)))
    assert list(map(len, trainings)) == [3, 8]
    assert "10 up to date" in pick("later").stdout and is_picked_with_its_model("later")


@pytest.fixture
def wrong_model(small_model):
    """The folder has settled on a model of bright particles."""
    pick("mics")
    wrong = replace(small_model, contrast="bright", training=small_model.training | {"labels": 0})
    OwnModel(Store(Path("out"))).save(wrong, retrain_at=0)
    add(range(12))


def test_watch_replaces_a_wrong_model_and_says_so(trainings, wrong_model):
    call = "--poll", 0.02, "--settle", 0.1, "--idle-exit", 0.3
    result = support.run("watch", "later", *SIZE, *call)
    status = json.loads(Path("out/status.json").read_text())
    assert "did not fit" in status["model"] and status["model"] in result.stdout
    assert (status["bad"], status["last_warning"]) == (0, "") and status["picks"] > 100
    assert len(trainings) == 2 and int(helpers.table()["mics/m0.mrc"]["picks"]) > 0


def test_users_model_stays_and_its_poor_fit_is_a_warning(small_model, trainings):
    replace(small_model, contrast="bright").save("bright.npz")
    add(range(8))
    call = "--poll", 0.02, "--settle", 0.1, "--idle-exit", 0.3
    support.run("watch", "later", "--model", "bright.npz", *SIZE, *call)
    assert "fits poorly" in json.loads(Path("out/status.json").read_text())["last_warning"]
    assert not trainings


def test_run_of_empty_holes_is_a_warning_and_changes_no_model(trainings):
    add(range(8))
    pick("later")
    before = Path("out/model.npz").read_bytes()
    add(range(8, 20), count=0)
    assert "of the last 12 micrographs are bad" in pick("later").stderr
    add([20], count=0)
    pick("later")
    assert len(trainings) == 2 and Path("out/model.npz").read_bytes() == before


def test_bad_micrographs_are_not_trained_on(trainings):
    add(range(3), count=25)
    add(range(3, 7), count=0)
    assert "on 3 micrographs" in pick("later").stdout


@pytest.mark.parametrize("case", ["edited", "own pixel size", "damaged"])
def test_growth_that_is_no_reason_to_train_again(case, trainings):
    pick("mics")
    add(range(5))
    if case == "edited":
        with Path("out/m0_autopick.star").open("a") as file:
            file.write("\n")
    for path in Path("later").iterdir() if case == "damaged" else ():
        path.write_text("rubbish")
    result = pick("later", *("--pixel-size", 4.5) * (case == "own pixel size"))
    assert len(trainings) == 1 and result.exit_code == (case == "damaged")


def test_shard_that_replaces_the_model_brings_the_others_along(trainings):
    add(range(3))
    pick("later")
    add(range(3, 8))
    pick("later", "--shard", "1/2")
    pick("later", "--shard", "2/2")
    assert len(trainings) == 2 and is_picked_with_its_model("later")
