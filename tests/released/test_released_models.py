"""Models saved by earlier releases, of `support.SPECIMEN`, still open and pick."""

from pathlib import Path

import pytest

import gpupick
from gpupick.engine.model_file import FORMAT_VERSION
from tests.support import f1, micrograph, pick


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_model_of_every_format_version_opens_whole(version):
    model = gpupick.Model.load(Path(__file__).parent / f"particles_format_{version}.npz")
    assert model.diameter_angstrom == 150
    assert "90 labels" in model.summary()[0]
    assert f1(pick(model, micrograph(7).image), micrograph(7)) > 0.95
