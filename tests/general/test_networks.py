"""The networks that ship in the package."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import cKDTree

from gpupick.backends.network import ACTIVATION_LIMIT, CHANNEL_GROUP
from gpupick.backends.parity import random_network
from gpupick.backends.preparation import Preparation
from gpupick.backends.reference.preparing import block_features
from gpupick.general import weights
from gpupick.general.junk import Junk
from gpupick.general.particles import DIAMETER_PX, predict
from tests.support import backend_named, micrograph

CPU = backend_named("cpu")


def at_network_scale(seed=0, diameter_px=DIAMETER_PX, **changes):
    scale = {"shape_yx": (211, 303), "pixel_size_angstrom": 150 / diameter_px, "count": 30}
    return micrograph(seed, **scale | changes)


def prepared(image):
    return CPU.prepare([image], Preparation(10)).channels[0, 0]


def predicted(image, **options):
    return predict(CPU, prepared(image), **options)


def test_the_weights_are_under_two_megabytes():
    files = list(weights.FOLDER.glob("*.npz"))
    assert len(files) == 2
    assert sum(file.stat().st_size for file in files) < 2_000_000


@pytest.mark.parametrize("name", ["particles", "junk"])
def test_no_input_can_overflow_a_sum(name):
    for layer in weights.load(name).layers:
        side, _, n_inputs, n_outputs = layer.weights.shape
        most = np.abs(layer.weights.astype(np.int64)).sum((0, 1, 2)) * ACTIVATION_LIMIT
        assert (most + np.abs(layer.bias)).max() < 2**31
        assert side <= 6 and side * n_inputs % 2 == 0 and n_outputs % CHANNEL_GROUP == 0


def test_a_saved_network_loads_the_same(tmp_path):
    network = random_network(np.random.default_rng(0), n_inputs=2)
    weights.save(network, "random", tmp_path)
    loaded = weights.load("random", tmp_path)
    assert loaded.outputs == network.outputs
    np.testing.assert_equal(*([vars(layer) for layer in one.layers] for one in (loaded, network)))


def test_every_backend_gives_the_same_outputs(quick_backend):
    image = at_network_scale().image[:77, :93].copy()
    grey = prepared(image)
    assert_array_equal(predict(quick_backend, grey).cells, predict(CPU, grey).cells)


@pytest.mark.parametrize("also_transposed", [False, True])
def test_peaks_lie_on_the_particles_as_x_then_y(also_transposed):
    made = at_network_scale()
    peaks = predicted(made.image, also_transposed=also_transposed).peaks(0.5)
    distance_px, nearest = cKDTree(peaks.xy).query(made.particles.xy)
    assert len(peaks) == pytest.approx(30, abs=2)
    assert np.quantile(distance_px, 0.9) < 2.5
    assert_allclose(np.median(peaks.xy[nearest] - made.particles.xy, axis=0), 0, atol=0.4)


@pytest.mark.parametrize("diameter_px", [15, 20, 27])
def test_size_is_measured(diameter_px):
    made = at_network_scale(diameter_px=diameter_px)
    found_px = np.median(predicted(made.image).diameter_px_at(made.particles.xy))
    assert found_px == pytest.approx(diameter_px, rel=0.2)


def test_presence_needs_particles_of_its_own_size_and_contrast():
    image = at_network_scale().image
    others = -image, at_network_scale(count=0).image, at_network_scale(diameter_px=7).image
    assert predicted(image).presence > 0.8
    assert max(predicted(other).presence for other in others) < 0.4


@pytest.mark.parametrize("axis", [0, 1])
def test_a_bad_row_or_column_is_a_defect(axis):
    image = at_network_scale().image.copy()
    np.moveaxis(image, axis, 0)[84] -= 4 * image.std()
    log_odds = CPU.infer(weights.load("junk"), block_features(image, Preparation(10))[None])[0]
    is_defect = np.moveaxis(log_odds[0, ..., Junk.DEFECT] > 0, axis, 0)
    assert is_defect[8].mean() > 0.9
    assert not np.delete(is_defect, [7, 8, 9], axis=0).any()
