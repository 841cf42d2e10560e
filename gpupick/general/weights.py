"""The files that hold the networks. `python -m tools.general_model` writes them."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from gpupick.backends.network import Layer, Network

FOLDER = Path(__file__).parent


@functools.cache
def load(name: str, folder: Path = FOLDER) -> Network:
    with np.load(folder / f"{name}.npz") as arrays:
        header = json.loads(arrays["header"].tobytes())
        layers = (
            Layer(arrays[f"weights_{i}"], arrays[f"bias_{i}"], **fields)
            for i, fields in enumerate(header["layers"])
        )
        return Network(tuple(layers), tuple(header["outputs"]))


def save(network: Network, name: str, folder: Path = FOLDER) -> None:
    layers = [vars(layer).copy() for layer in network.layers]
    arrays: dict[str, Any] = {}
    for i, fields in enumerate(layers):
        arrays |= {f"{member}_{i}": fields.pop(member) for member in ("weights", "bias")}
    header = json.dumps({"layers": layers, "outputs": network.outputs}).encode()
    np.savez(folder / f"{name}.npz", header=np.frombuffer(header, np.uint8), **arrays)
