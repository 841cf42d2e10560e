"""A network's layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.network import ACTIVATION_LIMIT, NOTHING, POOLED_GAIN, Network, activations


def infer(network: Network, inputs: NDArray[Any]) -> list[NDArray[np.int16]]:
    return list(map(np.stack, zip(*(_infer_one(network, one) for one in inputs), strict=True)))


def _infer_one(network: Network, inputs: NDArray[Any]) -> list[NDArray[np.int16]]:
    tensors = [activations(inputs).astype(np.int64)]
    for layer, (rows, columns, _) in zip(
        network.layers, network.shapes(inputs.shape)[1:], strict=True
    ):
        source, side, step = tensors[layer.source], len(layer.weights), layer.stride
        if layer.pools:
            mean = POOLED_GAIN * source.sum((0, 1), keepdims=True) // source[..., 0].size
            source = np.minimum(mean, ACTIVATION_LIMIT)
        # Sums of 32 bits are exact in float64, whose products are far quicker.
        padded = np.pad(source.astype(np.float64), [(layer.padding, side)] * 2 + [(0, 0)])
        sums = layer.bias + sum(
            padded[y::step, x::step][:rows, :columns] @ layer.weights[y, x]
            for y, x in np.ndindex(side, side)
        )
        out = sums.astype(np.int64) >> layer.shift
        if layer.added != NOTHING:
            added = tensors[layer.added]
            y, x = np.indices((rows, columns)) >> layer.added_scale
            out += added[y.clip(max=added.shape[0] - 1), x.clip(max=added.shape[1] - 1)]
        tensors.append(out.clip(layer.floor, ACTIVATION_LIMIT))
    return [tensors[number].astype(np.int16) for number in network.outputs]
