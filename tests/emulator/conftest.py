from pathlib import Path

import pytest

from gpupick.backends.cuda.launch import Kernels
from tools.emulator import emulated_cupy


@pytest.fixture
def sample_folder():
    return Path(__file__).parent / "kernels"


@pytest.fixture
def cupy():
    return emulated_cupy()


@pytest.fixture
def kernels(cupy, sample_folder):
    return Kernels(cupy, sample_folder)
