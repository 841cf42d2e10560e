from pathlib import Path

import pytest

from gpupick.particles import training
from gpupick.particles.picker import Picker
from tests import support
from tests.facility import helpers


@pytest.fixture
def project(tmp_path, monkeypatch, small_model):
    """The current folder, with model.npz and three micrographs in mics/."""
    monkeypatch.chdir(tmp_path)
    small_model.save("model.npz")
    helpers.add_micrographs(range(3))
    return tmp_path


@pytest.fixture
def scanned(monkeypatch):
    """The names of the files that this process has scanned."""
    names, scan_many = [], Picker.scan_many

    def recording(self, micrographs, *more):
        for micrograph, outcome in scan_many(self, micrographs, *more):
            names.append(Path(micrograph.path).name)
            yield micrograph, outcome

    monkeypatch.setattr(Picker, "scan_many", recording)
    return names


@pytest.fixture
def trainings(monkeypatch):
    """The names of the micrographs of each training, which is made a small one."""
    calls, train = [], training.train

    def quick(micrographs, labels=None, **options):
        calls.append([micrograph.name for micrograph in micrographs])
        return train(micrographs, labels, **support.QUICK | options)

    monkeypatch.setattr(training, "train", quick)
    return calls


@pytest.fixture
def launch():
    """Start processes, none of which outlives the test."""
    processes = []

    def launch(*arguments, **options):
        processes.append(helpers.start(*arguments, **options))
        return processes[-1]

    yield launch
    for process in processes:
        process.kill()
        process.communicate()
