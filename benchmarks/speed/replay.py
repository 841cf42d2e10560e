"""A stand-in for a card of endless speed, to time what no card could take over."""

import dataclasses
import functools
from typing import Any

import numpy as np

from gpupick.backends.network import Network
from gpupick.backends.protocol import Backend
from tools.hardware_check.shadow import OPERATIONS

# All that the cuda backend runs on the card, but for `shrink`, which leaves host arrays there.
ON_THE_CARD = tuple(name for name in OPERATIONS if name != "shrink")
_SAMPLED_VALUES = 61


class Replay:
    """Wraps a backend, and answers each call that it has seen before from memory."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.answers, self._uploaded = backend, {}, set()

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._backend, name)
        return functools.partial(self._replayed, name) if name in ON_THE_CARD else member

    def upload(self, array: Any) -> Any:
        self._uploaded.add(_fingerprint(array))
        return array

    def shrink(self, image: Any, *arguments: Any) -> Any:
        if _fingerprint(image) in self._uploaded:
            return self._replayed("shrink", image, *arguments)
        return self._backend.shrink(image, *arguments)

    def _replayed(self, name: str, *arguments: Any) -> Any:
        key = name, _fingerprint(arguments)
        if key not in self.answers:
            self.answers[key] = getattr(self._backend, name)(*arguments)
        return self.answers[key]


def _fingerprint(value: Any) -> Any:
    """Reading whole arrays would take longer than the steps that are timed."""
    if isinstance(value, np.ndarray):
        return value.shape, value.flat[:: value.size // _SAMPLED_VALUES | 1].tobytes()
    if isinstance(value, Network):
        return len(value.layers), _fingerprint(value.layers[0])
    if dataclasses.is_dataclass(value):
        return tuple(map(_fingerprint, vars(value).values()))
    if isinstance(value, list | tuple):
        return tuple(map(_fingerprint, value))
    return value
