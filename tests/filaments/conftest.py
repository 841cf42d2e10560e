import pytest

from tests.filaments import specimens


@pytest.fixture(scope="session")
def model():
    return specimens.model()


@pytest.fixture
def folder(tmp_path, monkeypatch, model):
    """The current folder, with two micrographs in `mics`, their axes in `true`, and model.npz."""
    monkeypatch.chdir(tmp_path)
    for seed in (10, 11):
        specimens.save(tmp_path, f"m{seed}", specimens.micrograph(seed))
    model.save("model.npz")
    return tmp_path
