"""The scenes that the general model learns from. Training itself needs PyTorch, and is not run."""

import numpy as np
import pytest

from gpupick.general.junk import Junk
from tools.general_model import examples, junk
from tools.general_model.canvas import Canvas
from tools.general_model.scene import random_scene


def test_a_seed_gives_one_example():
    first, again, other = (examples.for_particles(np.random.default_rng(s)) for s in (3, 3, 4))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[0], other[0])


def test_particles_are_dark_at_their_labels_as_x_then_y():
    at_labels, swapped = [], []
    for seed in range(40):
        scene = random_scene(np.random.default_rng(seed), 96, 8, dirtiness=0)
        image = (scene.image - np.median(scene.image)) / scene.image.std()
        xy = np.rint(scene.particles[:, :2]).astype(int)
        x, y = xy[((xy >= 0) & (xy < 96)).all(axis=1)].T
        at_labels += list(image[y, x])
        swapped += list(image[x, y])
    assert np.mean(at_labels) < np.mean(swapped) - 0.3


@pytest.mark.parametrize("draw", junk.IN_ICE | junk.IN_STAIN, ids=lambda draw: draw.__name__)
def test_every_kind_of_junk_is_drawn_and_labelled(draw):
    canvases = [Canvas(128, np.random.default_rng(seed)) for seed in range(6)]
    for canvas in canvases:
        draw(canvas, junk.Scale(8, 20, protein=0.2, particle=1, dose=30))
    drawn = np.array([(one.phase, one.absorbed, one.defects) for one in canvases])
    assert np.isfinite(drawn).all() and drawn.any()
    assert any(canvas.junk.any() for canvas in canvases)


def test_the_junk_networks_example_has_a_label_for_each_cell():
    features, labels, padding, *_ = examples.for_junk(np.random.default_rng(0))
    assert (features.shape, labels.shape) == ((6, 96, 96), (len(Junk), 48, 48))
    assert padding.shape == (1, 48, 48)
