"""A convolutional network in fixed point, as every backend reads it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY

ACTIVATION_ONE = 128
ACTIVATION_LIMIT = 4095  # no activation is further from 0
POOLED_GAIN = 8  # means are small, and would otherwise lose precision
GREY_GAIN = 4  # from grey levels to activations
CHANNEL_GROUP = 16  # every layer has a multiple of this many outputs
NOTHING = -1


def activations(inputs: NDArray[Any]) -> NDArray[np.int16]:
    """Return a network's inputs, which may be grey levels, as activations."""
    is_grey = inputs.dtype == np.uint8
    return (inputs.astype(np.int16) - NEUTRAL_GREY) * GREY_GAIN if is_grey else inputs


@dataclass(frozen=True, eq=False)
class Layer:
    """Convolves tensor `source`, adds tensor `added`, and clips to `floor` and the limit.

    Tensors are (rows, columns, channels). Number 0 is the input, and layer i makes number i + 1.
    `weights` is (side, side, inputs, outputs), with an even `side * inputs`. The source is padded
    with zeros. Each sum has `bias` added and is then shifted right by `shift`; it must fit 32 bits.
    A layer that `pools` is 1 x 1. Its input is the mean of its source, times `POOLED_GAIN` and
    rounded down. That source must not be negative.
    `added` is upsampled by 2**`added_scale` (nearest neighbour), and its edge repeats if too small.
    """

    weights: NDArray[np.int16]
    bias: NDArray[np.int32]
    shift: int
    source: int
    stride: int = 1
    pools: bool = False
    added: int = NOTHING
    added_scale: int = 0
    floor: int = 0

    @property
    def padding(self) -> int:
        """The rows of zeros above the source, and columns to its left, that centre the outputs."""
        return (len(self.weights) - self.stride) // 2


@dataclass(frozen=True, eq=False)
class Network:
    """`outputs` are the numbers of the tensors that are its results."""

    layers: tuple[Layer, ...]
    outputs: tuple[int, ...]

    def shapes(self, input_shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Return the shape of every tensor."""
        shapes = [input_shape]
        for layer in self.layers:
            rows, columns, _ = (1, 1, 0) if layer.pools else shapes[layer.source]
            shapes.append((-(-rows // layer.stride), -(-columns // layer.stride), len(layer.bias)))
        return shapes
