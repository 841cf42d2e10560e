"""Looking inside a cascade: what each stage rejects, and which features it chose."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import Orientations, frames_for
from gpupick.backends.protocol import Backend, Cascade, Stages


def windows_left(
    backend: Backend, cascade: Cascade, images: Sequence[NDArray[np.uint8]]
) -> list[int]:
    """Count the windows of prepared (channels, h, w) images: all, then those past each stage.

    It scans upright windows only, one a pixel. Particles lie every way, so those stand for all.
    """
    counts = [0] * (1 + len(cascade.stages.end))
    for image in images:
        frames = frames_for(image.shape[1:], cascade.window_px, Orientations())
        tables = backend.tables(image[None], frames)
        counts[0] += image[0].size
        for n_stages in range(1, len(counts)):
            hits = backend.scan(tables, frames, first_stages(cascade, n_stages))
            counts[n_stages] += int(np.count_nonzero(backend.to_host(hits)))
    return counts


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

    Turned and mirrored copies of a tree follow it with the same bounds and votes; they are skipped.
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
