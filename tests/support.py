"""What several test files share."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import gpupick
from gpupick.backends import open_backend
from gpupick.backends.cuda.backend import CudaBackend
from gpupick.cli import main
from gpupick.formats.images.mrc import write_mrc
from gpupick.scoring import match, precision_recall
from gpupick.simulation import Specimen, simulate

SPECIMEN = Specimen((421, 517), pixel_size_angstrom=5, diameter_angstrom=150, count=45, snr=0.3)
QUICK = {"trees": 12, "features": 200}


@functools.cache
def backend_named(name, threads=2):
    if name.startswith("emulated"):
        from tools.emulator import emulated_cupy

        cupy = emulated_cupy(checked="unchecked" not in name, reverse="reversed" in name)
        return CudaBackend(threads, cupy=cupy)
    if name == "cuda" and not _has_gpu():
        pytest.skip("needs a GPU")
    return open_backend(name, threads=threads)


def _has_gpu():
    import cupy

    return cupy.is_available()


@functools.cache
def micrograph(seed, **changes):
    return simulate(replace(SPECIMEN, **changes), seed)


def train_on(simulated, labels="all", backend="cpu", **options):
    if isinstance(labels, str):
        labels = [one.particles.xy for one in simulated]
    scale = {"diameter_angstrom": 150, "pixel_size_angstrom": SPECIMEN.pixel_size_angstrom}
    images = [one.image for one in simulated]
    return gpupick.train(images, labels, backend=backend, **scale | QUICK | options)


def pick(model, image, backend="cpu", **options):
    return gpupick.Picker(model, backend, **options).pick(image, SPECIMEN.pixel_size_angstrom)


def f1(picks, simulated):
    truth, shape = simulated.particles.xy, simulated.image.shape
    matching = match(picks.xy, picks.score, truth, shape, SPECIMEN.diameter_px)
    return precision_recall([matching]).at(0).f1


def assert_same_picks(found, expected):
    assert len(expected) > 0
    for field in ("xy", "score", "angle_deg"):
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))


def save_micrograph(path, image):
    write_mrc(path, image, SPECIMEN.pixel_size_angstrom)
    return path


def save_labels(path, xy):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = "".join(f"{x} {y}\n" for x, y in xy)
    path.write_text(f"data_\nloop_\n_rlnCoordinateX\n_rlnCoordinateY\n{rows}")
    return path


def run(*arguments):
    """Run the command line. A traceback fails the test."""
    return CliRunner().invoke(main, [str(word) for word in arguments], catch_exceptions=False)
