"""Looking inside a cascade: what each stage rejects, and which features it chose."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import Orientations
from gpupick.backends.protocol import Backend, Cascade, Stages, to_host
from gpupick.particles.detector import Detector

_COUNTED_SIDE_PX = 200  # of each image; more would slow training and change the shares little


def windows_left(
    backend: Backend,
    cascade: Cascade,
    images: Sequence[NDArray[np.uint8]],
    on_candidates: bool = False,
) -> list[int]:
    """Count windows in the middle of prepared (channels, h, w) images: all, then after each stage.

    Only unrotated windows are scanned, one per pixel. Particles lie at all angles, so these are
    representative.
    """
    middles = []
    for image in images:
        top, left = np.maximum(np.subtract(image.shape[1:], _COUNTED_SIDE_PX) // 2, 0)
        middle = image[None, :, top:, left:][..., :_COUNTED_SIDE_PX, :_COUNTED_SIDE_PX]
        middles.append(np.ascontiguousarray(middle))

    def count(n_stages: int) -> int:
        upright = Detector(first_stages(cascade, n_stages), Orientations(), cascade.window_px)
        if on_candidates:
            return sum(len(upright.candidates(backend, middle[0])) for middle in middles)
        hits = (to_host(backend, upright.scan(backend, middle)) for middle in middles)
        return sum(int(np.count_nonzero(one)) for one in hits)

    counts = backend.workers.map(count, range(1, 1 + len(cascade.stages.end)))
    return [sum(middle[0, 0].size for middle in middles), *counts]


def first_stages(cascade: Cascade, count: int) -> Cascade:
    stages = cascade.stages
    kept = Stages(stages.end[:count], stages.floor[:count], stages.restart[:count])
    return replace(cascade, stages=kept)


def stage_table(cascade: Cascade, counts: Sequence[int]) -> list[str]:
    """Return the lines of a table of the stages, from `windows_left`."""
    lines = ["Stage  Trees  Rejects of its windows  Rejected so far"]
    sizes = np.diff(cascade.stages.end, prepend=0)
    for stage, (size, before, after) in enumerate(zip(sizes, counts, counts[1:], strict=False), 1):
        own = f"{1 - after / before:.1%}" if before else "-"
        lines.append(f"{stage:5}  {size:5}  {own:>22}  {1 - after / counts[0]:15.2%}")
    return lines


def chosen_features(cascade: Cascade) -> list[tuple[int, NDArray[np.int32]]]:
    """Return each test's stage, from 1, and its (3, 6) boxes, in the order that they were chosen.

    Rotated and mirrored copies of a tree are skipped. They follow it, with the same bounds and
    votes.
    """
    trees = cascade.trees
    rules = np.c_[trees.bounds.reshape(len(trees), -1), trees.leaves]
    originals = np.flatnonzero(np.r_[True, (rules[1:] != rules[:-1]).any(axis=1)])
    stages = np.searchsorted(cascade.stages.end, originals, side="right") + 1
    return [
        (int(stage), cascade.boxes[feature])
        for tree, stage in zip(originals, stages, strict=True)
        for feature in trees.feature[tree]
    ]
