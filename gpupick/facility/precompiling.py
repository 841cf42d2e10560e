"""Fills the cache of compiled code by running small jobs, whose results are dropped."""

import tempfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gpupick import sections
from gpupick.backends import open_backend, parity
from gpupick.backends.protocol import Backend
from gpupick.backends.shrinking import PIXEL_DTYPES, shrink_stored
from gpupick.formats import open_image
from gpupick.formats.coordinates.number_text import table_text
from gpupick.formats.images.mrc import write_mrc
from gpupick.particles.picker import Picker
from gpupick.particles.training import train
from gpupick.progress import Progress
from gpupick.simulation import FilamentSpecimen, Specimen, simulate, simulate_filaments


def compile_everything(progress: Progress) -> None:
    backend = open_backend("cpu")
    jobs = {
        "files": _files,
        "particles": _particles,
        "filaments": _filaments,
        "sections": _sections,
    }
    for i, (name, job) in enumerate(jobs.items()):
        progress(f"Compiling for {name}", i / len(jobs))
        job(backend)
    list(parity.results(backend))


def _files(_backend: Backend) -> None:
    """Each pixel type has code of its own. MRC stores unsigned bytes as if they were signed."""
    with tempfile.TemporaryDirectory() as folder:
        for dtype in PIXEL_DTYPES:
            pixels = (np.indices((40, 40))[1] + 100 * (dtype.kind == "u")).astype(dtype)
            write_mrc(f"{folder}/a.mrc", pixels.view("i1") if dtype == "u1" else pixels, 1)
            shrink_stored(open_image(Path(folder, "a.mrc")), 2.0)
    table_text("%d", np.ones((1, 1)))


def _particles(backend: Backend) -> None:
    specimen = Specimen((400, 560), 5, 150, count=45, snr=0.5)
    images = [simulate(specimen, seed).image for seed in range(2)]
    model = train(images, backend=backend, trees=16)
    Picker(model, backend).pick(images[0])
    directed = simulate(replace(specimen, particle="elongated"), 0)
    for options in {"trees": 16}, {"preset": "paper", "features": 200}:
        labels = [directed.particles.xy]
        model = train([directed.image], labels, diameter_px=30, backend=backend, **options)
        Picker(model, backend).pick(directed.image)


def _filaments(backend: Backend) -> None:
    specimen = FilamentSpecimen((521, 613), 5, count=3, snr=0.3)
    images = [simulate_filaments(specimen, seed).image for seed in range(2)]
    model = train(images, filament_width_px=specimen.width_px, backend=backend)
    Picker(model, backend).pick(images[0])


def _sections(backend: Backend) -> None:
    walls = np.logical_or(*np.indices((120, 150)) % 40 < 5)
    image = np.random.default_rng(0).normal(180 - 100 * walls, 15).astype(np.uint8)
    for preset in ("haar", "discs") if find_spec("skimage") else ("haar",):
        model = sections.train(image, membranes=walls, preset=preset, backend=backend)
        sections.detect(image, model, backend=backend)
