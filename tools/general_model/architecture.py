"""The two U-Nets, in PyTorch, and their conversion to the backends' fixed point."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gpupick.backends.network import (
    ACTIVATION_LIMIT,
    ACTIVATION_ONE,
    NOTHING,
    POOLED_GAIN,
    Layer,
    Network,
)

_MOST_SHIFT = 12  # finer weights gain nothing
_RARE_LOG_ODDS = -3.0  # outputs start here


class Step(NamedTuple):
    """One layer. Its `source` and what is `added` are earlier steps, or "input"."""

    source: str
    channels: int
    side: int = 3
    stride: int = 1
    added: str | None = None
    pools: bool = False
    is_output: bool = False


# Names give the pixels that one cell spans. The pooled steps tell each place what the whole field
# is like: junk is what differs from the many, and a faint particle is likelier among others.
PARTICLES = {
    "2": Step("input", 16, side=6, stride=2),
    "4": Step("2", 32, side=4, stride=2),
    "4a": Step("4", 32),
    "4b": Step("4a", 32, added="4"),
    "8": Step("4b", 64, side=4, stride=2),
    "8a": Step("8", 64),
    "8b": Step("8a", 64, added="8"),
    "16": Step("8b", 64, side=4, stride=2),
    "field_8": Step("8b", 64, side=1, pools=True),
    "field_16": Step("16", 64, side=1, pools=True, added="field_8"),
    "field": Step("field_16", 64, side=1),
    "16a": Step("16", 64, added="field"),
    "16b": Step("16a", 64, added="16"),
    "8c": Step("8b", 64, added="16b"),
    "8d": Step("8c", 32),
    "4c": Step("4b", 32, added="8d"),
    "4d": Step("4c", 32),
    "cells": Step("4d", 16, side=1, is_output=True),
    "found_4": Step("4d", 64, side=1, pools=True, added="field"),
    "found_8": Step("8c", 64, side=1, pools=True, added="found_4"),
    "found": Step("found_8", 32, side=1),
    "presence": Step("found", 16, side=1, is_output=True),
}
JUNK = {
    "2": Step("input", 16, side=4, stride=2),
    "2a": Step("2", 16),
    "4": Step("2a", 32, side=2, stride=2),
    "4a": Step("4", 32),
    "8": Step("4a", 32, side=2, stride=2),
    "8a": Step("8", 32),
    "16": Step("8a", 48, side=2, stride=2),
    "field_4": Step("4a", 48, side=1, pools=True),
    "field_16": Step("16", 48, side=1, pools=True, added="field_4"),
    "field": Step("field_16", 48, side=1),
    "16a": Step("16", 48, added="field"),
    "16b": Step("16a", 48, added="16"),
    "16c": Step("16b", 32),
    "8b": Step("8a", 32, added="16c"),
    "8c": Step("8b", 32),
    "4b": Step("4a", 32, added="8c"),
    "4c": Step("4b", 16),
    "2b": Step("2a", 16, side=1, added="4c"),
    "2c": Step("2b", 16),
    "cells": Step("2c", 16, side=1, is_output=True),
}


class UNet(nn.Module):
    """Takes (n, channels, h, w), with sides that 16 divides, and returns its outputs."""

    def __init__(self, steps: dict[str, Step], n_inputs: int) -> None:
        super().__init__()
        self.steps, self.weights, self.biases = steps, nn.ParameterDict(), nn.ParameterDict()
        channels = {"input": n_inputs} | {name: step.channels for name, step in steps.items()}
        for name, step in steps.items():
            fan_in = step.side**2 * channels[step.source]
            gain = 0.2 if step.pools or step.is_output else 0.7 if step.added else 2**0.5
            # Muon wants matrices.
            self.weights[name] = torch.randn(step.channels, fan_in) * gain / fan_in**0.5
            self.biases[name] = torch.full((step.channels,), _RARE_LOG_ODDS * (name == "cells"))

    def _kernel(self, name: str) -> Tensor:
        """Return (outputs, side, side, inputs)."""
        step = self.steps[name]
        return self.weights[name].view(step.channels, step.side, step.side, -1)

    def forward(self, image: Tensor) -> list[Tensor]:
        tensors = {"input": image}
        for name, step in self.steps.items():
            source, kernel = tensors[step.source], self._kernel(name).permute(0, 3, 1, 2)
            if step.pools:
                source = POOLED_GAIN * source.mean((2, 3), keepdim=True)
            padding = (step.side - step.stride) // 2
            out = functional.conv2d(source, kernel, self.biases[name], step.stride, padding)
            if step.added:
                added = tensors[step.added]
                if 1 < added.shape[-1] < out.shape[-1]:
                    added = functional.interpolate(added, out.shape[-2:])
                out += added
            tensors[name] = out if step.is_output else out.relu_()
        return [tensors[name].float() for name, step in self.steps.items() if step.is_output]

    def load(self, network: Network) -> None:
        for name, layer in zip(self.steps, network.layers, strict=True):
            weights = torch.from_numpy(layer.weights / 2**layer.shift).permute(3, 0, 1, 2)
            bias = torch.from_numpy(layer.bias / 2**layer.shift - 0.5) / ACTIVATION_ONE
            self.weights[name].data[:], self.biases[name].data[:] = weights.flatten(1), bias

    def in_fixed_point(self) -> Network:
        number = {name: i for i, name in enumerate(["input", *self.steps])}
        scale, layers = {"input": 0}, []
        for name, step in self.steps.items():
            scale[name] = scale[step.source] + step.stride // 2
            weights = self._kernel(name).detach().permute(1, 2, 3, 0).double().numpy()
            bias = self.biases[name].detach().double().numpy() * ACTIVATION_ONE + 0.5
            most_sum = (np.abs(weights).sum((0, 1, 2)) * ACTIVATION_LIMIT + np.abs(bias)).max()
            room = min(2**30 / most_sum, (2**15 - 1) / np.abs(weights).max())
            shift = min(int(np.log2(room)), _MOST_SHIFT)
            layers.append(
                Layer(
                    np.rint(weights * 2**shift).astype(np.int16, order="C"),
                    np.rint(bias * 2**shift).astype(np.int32),
                    shift,
                    number[step.source],
                    step.stride,
                    step.pools,
                    number[step.added] if step.added else NOTHING,
                    max(scale[step.added] - scale[name], 0) if step.added else 0,
                    -ACTIVATION_LIMIT if step.is_output else 0,
                )
            )
        outputs = (number[name] for name, step in self.steps.items() if step.is_output)
        return Network(tuple(layers), tuple(outputs))
