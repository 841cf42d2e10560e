"""A few labels name a kind, and each object of a mixture goes to one species."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpupick
from gpupick.formats import Picks, read_labels
from tests import support
from tests.facility import helpers, mixtures

pytestmark = pytest.mark.usefixtures("project")
CALL = "pick", "mixed", "--backend", "cpu", "--out", "out"
BOTH = "--species", "ball=ball", "--species", "ring=ring"


def test_few_labels_gain_what_the_general_model_finds_of_their_kind_only(trainings):
    mixtures.write(3)
    assert support.run(*CALL, "--labels", "ring", "--diameter", "150A").exit_code == 0
    taught = gpupick.Model.load("out/model.npz").training
    assert taught["seeds"] > 4 * taught["labels"] > 0 and taught["micrographs"] == 3
    found = mixtures.shares_found("out")
    assert found["ring"] > 0.9 and found["ball"] < 0.1


def test_each_species_gets_an_ordinary_folder_and_each_object_one_pick(trainings, scanned):
    mixtures.write(3)
    assert support.run(*CALL, *BOTH).exit_code == 0
    assert len(trainings) == 2 and len(scanned) == 2 * 3
    for name, other in (("ball", "ring"), ("ring", "ball")):
        found = mixtures.shares_found(f"out/{name}")
        assert found[name] > 0.9 and found[other] < 0.05
    before = helpers.coordinate_files("out/ball")
    assert support.run(*CALL).stdout.count("3 up to date") == 2
    assert "3 up to date" in support.run(*CALL[:-1], "out/ball").stdout
    assert helpers.coordinate_files("out/ball") == before
    support.run(*CALL, "--threshold", 0)
    balls, rings = (read_labels(f"out/{name}", None).picks.values() for name in ("ball", "ring"))
    assert min(cdist(a.xy, b.xy).min() for a, b in zip(balls, rings, strict=True)) > 10
    assert len(trainings) == 2 and len(scanned) == 2 * 3
    support.run(*CALL, "--species=ball=model.npz", "--reset", "threshold")
    support.run(*CALL, "--species=ball=ball")
    assert len(trainings) == 2 and helpers.coordinate_files("out/ball") == before


def test_models_serve_as_species_and_a_new_one_reaches_the_other(small_model):
    hollow = support.train_on([support.micrograph(s, particle="hollow") for s in (0, 1)])
    hollow.save("hollow.npz")
    mixtures.write(1)
    assert (
        support.run(*CALL, "--species=ball=model.npz", "--species=ring=hollow.npz").exit_code == 0
    )
    assert mixtures.shares_found("out/ball")["ball"] > 0.8
    assert "the same model" in support.run(*CALL, "--species=ring=model.npz").stderr
    replace(small_model, threshold=0.6).save("other.npz")
    assert support.run(*CALL, "--species=ring=other.npz").stdout.count("1 scanned") == 2
    assert mixtures.shares_found("out/ball")["ball"] < 0.8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("--species a=model.npz", "two species or more"),
        ("--species model.npz", "NAME=PATH"),
        ("--species ../a=model.npz --species b=model.npz", "NAME=PATH"),
        ("--species a=model.npz --species A=model.npz", "given twice"),
        ("--species a=model.npz --species b=model.npz --diameter 9px", "size of its own"),
    ],
)
def test_wrong_call(call, message):
    result = support.run("pick", "mics", "--out", "out", *call.split())
    assert result.exit_code == 2 and message in result.stderr


def test_classes_sort_by_shape_and_show_their_defocus():
    defocus_um = [0.6, 2.5, 0.6, 2.5]
    images, truth = zip(*(mixtures.mixture(*pair) for pair in enumerate(defocus_um)), strict=True)
    picks = [Picks.at(np.concatenate(list(one.values()))) for one in truth]
    classes = gpupick.classify(images, picks, 30, n_classes=2, defocus_um=defocus_um)
    numbers = np.array([own.column("rlnClassNumber") for own in classes.picks])
    assert abs(numbers[:, :45].mean(axis=1) - numbers[:, 45:].mean(axis=1)).min() > 0.8
    assert all(caption.endswith("0.6 to 2.5 µm") for caption in classes.captions())
