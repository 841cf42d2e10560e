"""The default: cascades of boosted trees over Haar features, scanned by a backend.

A cascade after the first also reads the scores of the one before it. That context closes gaps
in membranes and clears away specks.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import Orientations, frames_for
from gpupick.backends.protocol import Backend, Cascade, hit_score, to_host
from gpupick.engine import model_file
from gpupick.engine.cascade import unit_score
from gpupick.imaging.scale import to_bytes
from gpupick.sections.haar import channels
from gpupick.sections.tiles import trimmed


@dataclass(frozen=True, eq=False)
class HaarClassifier:
    preset: ClassVar[str] = "haar"
    cascades: tuple[Cascade, ...]

    @property
    def margin_px(self) -> int:
        return sum(channels.MARGIN_PX + cascade.window_px // 2 for cascade in self.cascades)

    def scores(self, backend: Backend, grey: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return scores in 0..1 inside the margin; 0 where the last cascade rejects."""
        planes = channels.of_grey(grey)
        for cascade in self.cascades[:-1]:
            planes = with_context(planes, scan(backend, cascade, planes))
        return _scores(scan(backend, self.cascades[-1], planes))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {
            "next_" * i + name: array
            for i, cascade in enumerate(self.cascades)
            for name, array in model_file.cascade_arrays(cascade).items()
        }

    @classmethod
    def from_arrays(cls, arrays: model_file.Arrays) -> Self:
        cascades = [model_file.cascade_from(arrays, channels.N_OF_GREY)]
        while arrays := {k[5:]: v for k, v in arrays.items() if k.startswith("next_")}:
            cascades.append(
                model_file.cascade_from(arrays, channels.N_OF_GREY + channels.N_OF_SCORES)
            )
        if not all(cascade.window_px % 2 for cascade in cascades):
            raise ValueError("a window has no central pixel")
        return cls(tuple(cascades))


def scan(backend: Backend, cascade: Cascade, planes: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """Return the hits of the windows that lie wholly inside (channels, h, w) planes."""
    frames = frames_for(planes.shape[1:], cascade.window_px, Orientations())
    hits = backend.scan(backend.tables(planes[None], frames), frames, cascade)
    return trimmed(to_host(backend, hits)[0], cascade.window_px // 2)


def with_context(planes: NDArray[np.uint8], hits: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """Return the grey level's channels and those of the scores, over the area that both cover."""
    context = channels.of_scores(to_bytes(255 * _scores(hits)))
    own = trimmed(planes[: channels.N_OF_GREY], (planes.shape[-1] - context.shape[-1]) // 2)
    return np.concatenate([own, context])


def _scores(hits: NDArray[np.uint32]) -> NDArray[np.float32]:
    scores, passed = np.zeros(hits.shape, np.float32), hits > 0
    scores[passed] = unit_score(hit_score(hits[passed]))
    return scores
