import pytest

from tests.support import micrograph, save_labels, save_micrograph


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with three micrographs in `mics` and their `labels`."""
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        save_micrograph(tmp_path / f"mics/m{seed}.mrc", micrograph(seed).image)
        save_labels(tmp_path / f"labels/m{seed}.star", micrograph(seed).particles.xy)
    return tmp_path
