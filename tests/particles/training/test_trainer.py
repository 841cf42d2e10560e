"""Training again and again on one dataset, and on labels from several places."""

from collections import Counter

import pytest
from scipy.spatial.distance import cdist

import gpupick
from gpupick.particles.training import dataset
from gpupick.particles.training.labels import read_marks
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.trainer import Trainer
from tests.support import QUICK, backend_named, micrograph, pick, run, save_labels, save_micrograph

TRAINING = [micrograph(seed, snr=0.1) for seed in range(3)]
XY = [one.particles.xy for one in TRAINING]


@pytest.fixture
def train():
    """Trains with one trainer, on the labels of each call."""
    options = TrainingOptions(diameter_angstrom=150, pixel_size_angstrom=5, **QUICK)
    images = [one.image for one in TRAINING]
    trainer = Trainer(dataset.Dataset(images, options, backend_named("cpu")))
    return lambda labels=None: trainer.train(read_marks(labels, None, images, options))


def test_each_micrograph_is_read_once_and_only_when_needed(train, monkeypatch):
    monkeypatch.setattr("gpupick.particles.training.trainer.MANY_LABELS", 20)
    opened, plain = [], dataset.open_micrograph
    monkeypatch.setattr(
        dataset,
        "open_micrograph",
        lambda image, *more: opened.append(id(image)) or plain(image, *more),
    )
    assert train([XY[0][:20], [], []]).training["labels"] == 20
    assert len(opened) == 1
    assert train([xy[:20] for xy in XY]).training["labels"] == 60
    train()
    assert Counter(opened) == {id(one.image): 1 for one in TRAINING}


def test_one_more_label_changes_few_picks(train):
    before, after = (
        pick(train([XY[0][:count], XY[1][:17], XY[2][:17]]), micrograph(7, snr=0.1).image)
        for count in (16, 17)
    )
    n_shared = (cdist(before.xy, after.xy).min(axis=1) < 5).sum()
    assert n_shared > 0.92 * max(len(before), len(after), 40)


def test_repeated_labels_and_negatives_all_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for i in (0, 1):
        made = micrograph(i, contaminants=6)
        save_micrograph(tmp_path / "mics" / f"m{i}.mrc", made.image)
        for kind, xy in (("good", made.particles.xy), ("bad", made.contaminant_xy)):
            for folder in (f"{kind}{i}", kind):
                save_labels(tmp_path / folder / f"m{i}.star", xy)

    def trained(words):
        common = "train mics --diameter 150A --trees 4 --features 50 --backend cpu --out m.npz"
        assert run(*common.split(), *words.split()).exit_code == 0
        return gpupick.Model.load("m.npz").to_bytes()

    together = trained("--labels good --negatives bad")
    assert trained("--labels good0 --labels good1 --negatives bad0 --negatives bad1") == together
    assert trained("--labels good --negatives bad1") != together
