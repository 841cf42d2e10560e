"""A second process that compiles picking's later steps while the first run compiles the rest."""

import numpy as np

from gpupick.backends import open_backend
from gpupick.backends.frames import Orientations, frames_for
from gpupick.backends.parity import random_cascade
from gpupick.backends.protocol import Pooling
from gpupick.engine.suppression import suppress
from gpupick.formats import Picks
from gpupick.formats.coordinates.number_text import table_text
from gpupick.particles.mixture import N_BINS, Mixture
from gpupick.particles.occupancy import NO_EVIDENCE


def compile_later_steps() -> None:
    """Compile the steps that follow image preparation, by running them on a blank image."""
    backend, images = open_backend("cpu", threads=1), np.zeros((1, 1, 40, 40), np.uint8)
    cascade = random_cascade(np.random.default_rng(0), 9, 1, 4, (1,))
    frames = frames_for((40, 40), 9, Orientations())
    found = backend.candidates(backend.tables(images, frames), frames, cascade)
    backend.pooled(found, (1, 40, 40), Pooling(1.5, 3, 2))
    backend.match_excess(images, cascade)
    suppress(Picks.at(np.zeros((2, 2))), 1)
    flat = (1.0,) * N_BINS
    Mixture(flat, flat).adjustment(np.ones(1), np.ones(1), 1.0, NO_EVIDENCE, None)
    table_text("%d", np.ones((1, 1)))


if __name__ == "__main__":
    compile_later_steps()
