import os
from pathlib import Path

import pytest

# Before NumPy loads. The tests already run side by side, and its threads would slow them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from tests import support

OPTIONAL = {
    "shared_data": "also run the tests on ../shared/data",
    "pipelines": "also run the tests in the programs that tools/install-pipelines installs",
}


def pytest_addoption(parser):
    for marker, text in OPTIONAL.items():
        parser.addoption("--" + marker.replace("_", "-"), action="store_true", help=text)


def pytest_collection_modifyitems(config, items):
    for marker in OPTIONAL:
        if not config.getoption(marker):
            config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.fixture(scope="session")
def shared_data():
    return Path(__file__).parents[2] / "shared" / "data"


def _backends(*names):
    return [*names, pytest.param("cuda", marks=pytest.mark.hardware)]


@pytest.fixture(params=_backends("reference", "cpu", "emulated", "emulated-reversed"))
def backend(request):
    """Every backend. The emulator checks each load and store, so keep inputs small."""
    return support.backend_named(request.param)


@pytest.fixture(params=_backends("reference", "cpu", "emulated-unchecked"))
def quick_backend(request):
    """Every backend, with the emulator at full speed, for whole trainings and micrographs."""
    return support.backend_named(request.param)


@pytest.fixture(scope="session")
def small_model():
    """A quickly trained model of `support.SPECIMEN`."""
    return support.train_on([support.micrograph(seed) for seed in (0, 1)])


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with three micrographs in `mics` and their `labels`."""
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        simulated = support.micrograph(seed)
        support.save_micrograph(tmp_path / f"mics/m{seed}.mrc", simulated.image)
        support.save_labels(tmp_path / f"labels/m{seed}.star", simulated.particles.xy)
    return tmp_path
