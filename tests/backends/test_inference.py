"""Running a network, on every backend."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from gpupick.backends.network import ACTIVATION_LIMIT, POOLED_GAIN, Layer, Network
from gpupick.backends.parity import random_network
from tests.support import backend_named


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 19, 4), (21, 3, 2), (27, 41, 1), (32, 16, 4)])
def test_a_random_network_gives_the_same_bits(backend, shape):
    rng = np.random.default_rng(shape)
    network = random_network(rng, n_inputs=shape[2])
    inputs = rng.integers(-ACTIVATION_LIMIT, ACTIVATION_LIMIT, (2, *shape), np.int16)
    expected = backend_named("reference").infer(network, inputs)
    for found, wanted in zip(
        backend.download(*backend.infer(network, inputs)), expected, strict=True
    ):
        assert_array_equal(found, wanted, strict=True)


def test_the_random_network_reaches_both_limits_and_much_between():
    rng = np.random.default_rng(0)
    inputs = rng.integers(-ACTIVATION_LIMIT, ACTIVATION_LIMIT, (1, 27, 41, 1), np.int16)
    out, *_ = backend_named("reference").infer(random_network(rng, n_inputs=1), inputs)
    assert (out.min(), out.max()) == (-ACTIVATION_LIMIT, ACTIVATION_LIMIT)
    assert len(np.unique(out)) > 1000


def output_of(backend, layer, inputs):
    return backend.download(*backend.infer(Network((layer,), (1,)), inputs[None]))[0][0]


def test_a_layer_is_a_correlation_with_zeros_beyond_the_edge(backend):
    rng = np.random.default_rng(1)
    inputs = rng.integers(-20, 20, (7, 11, 2), np.int16)
    weights, bias = rng.integers(-9, 9, (3, 3, 2, 16), np.int16), np.arange(16, dtype=np.int32)
    out = output_of(backend, Layer(weights, bias, shift=1, source=0), inputs)
    for i in range(16):
        planes = (
            ndimage.correlate(inputs[..., c], weights[..., c, i], mode="constant") for c in (0, 1)
        )
        assert_array_equal(out[..., i], np.maximum((sum(planes) + i) // 2, 0))


def test_pooling_takes_the_mean_of_the_whole_image(backend):
    inputs = np.random.default_rng(2).integers(0, 500, (23, 19, 16), np.int16)
    identity = np.eye(16, dtype=np.int16)[None, None]
    layer = Layer(identity, np.zeros(16, np.int32), shift=0, source=0, pools=True)
    out = output_of(backend, layer, inputs)
    assert_array_equal(out[0, 0], np.floor(POOLED_GAIN * inputs.mean((0, 1))))
