"""A stand-in for a card of endless speed, to time what no card could take over."""

import dataclasses
from typing import Any

import numpy as np

from gpupick.backends.protocol import Backend

# What the cuda backend runs on the card. Images from files are shrunk on the host.
ON_THE_CARD = (
    "tables",
    "scan",
    "peaks",
    "candidates",
    "feature_bins",
    "boost",
    "best_interval",
)
_SAMPLED_VALUES = 61


class Replay:
    """Wraps a backend, and answers each call that it has seen before from memory."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.answers = backend, {}

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._backend, name)

        def replayed(*arguments: Any) -> Any:
            key = name, *map(_fingerprint, arguments)
            if key not in self.answers:
                self.answers[key] = member(*arguments)
            return self.answers[key]

        return replayed if name in ON_THE_CARD else member


def _fingerprint(value: Any) -> Any:
    """Reading whole arrays would take longer than the steps that are timed."""
    if isinstance(value, np.ndarray):
        return value.shape, value.flat[:: value.size // _SAMPLED_VALUES | 1].tobytes()
    if dataclasses.is_dataclass(value):
        return tuple(map(_fingerprint, vars(value).values()))
    return value
