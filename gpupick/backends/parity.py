"""A small, seeded run of every operation, to compare a backend with the reference.

The inputs reach every kernel branch that real work does. Tests check this by injecting faults.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.frames import NEUTRAL_GREY, Orientations, frames_for, placements
from gpupick.backends.network import ACTIVATION_LIMIT, Layer, Network
from gpupick.backends.preparation import CONTAMINANT, FEATURE_CHANNELS, THICK, JunkRule, Preparation
from gpupick.backends.protocol import Backend, Boosting, Cascade, Pooling, Stages, Template, Trees
from gpupick.backends.reference import ReferenceBackend
from gpupick.backends.shrinking import PIXEL_DTYPES

Results = Iterator[tuple[str, list[Any]]]

# Each case is the window size, channels, image shape, orientations and the candidates' stride.
# The first leaves tiles empty, and the second overflows its table. The third's tile needs the
# shared-memory opt-in, but fits the 64 KB that most GPUs give. The last one's tile fits on no GPU.
_SCANS = (
    (9, 1, (2, 3, 85), Orientations(2, 2), 3),
    (9, 1, (1, 35, 67), Orientations(), 1),
    (22, 2, (1, 9, 13), Orientations(), 1),
    (99, 5, (1, 9, 13), Orientations(1, 2), 2),
)


def random_boxes(
    rng: np.random.Generator, shape: tuple[int, ...], window_px: int, n_channels: int
) -> NDArray[np.int32]:
    """Return (*shape, 3, 6) features of one to three arbitrary boxes."""
    shape = (*shape, protocol.MAX_BOXES)
    size = rng.integers(1, window_px + 1, (2, *shape))
    corner = rng.integers(0, window_px - size + 1)
    used = np.arange(protocol.MAX_BOXES) <= rng.integers(0, protocol.MAX_BOXES, (*shape[:-1], 1))
    weight = rng.choice([-3, -2, -1, 1, 2], shape) * used
    return np.stack([rng.integers(0, n_channels, shape), *corner, *size, weight], -1).astype(
        np.int32
    )


def random_cascade(
    rng: np.random.Generator, window_px: int, n_channels: int, depth: int, ends: tuple[int, ...]
) -> Cascade:
    """Return a cascade that lets a fair share of uniform noise through each stage."""
    boxes = random_boxes(rng, (ends[-1] * depth,), window_px, n_channels)
    signed_area = (
        boxes[..., protocol.WIDTH] * boxes[..., protocol.HEIGHT] * boxes[..., protocol.WEIGHT]
    )
    typical = (signed_area.sum(axis=1) * 127.5).reshape(-1, depth, 1)
    trees = Trees(
        np.arange(len(boxes), dtype=np.int32).reshape(-1, depth),
        (typical + np.sort(rng.normal(0, 60 * window_px, (ends[-1], depth, 2)))).astype(np.int32),
        rng.integers(-protocol.SCORE_ONE, protocol.SCORE_ONE, (ends[-1], 1 << depth), np.int32),
    )
    floor = np.full(len(ends), -protocol.SCORE_ONE // 2, np.int32)
    restart = (np.arange(len(ends)) % 3 == 2).astype(np.int32)
    start = boxes[:3, 0].copy()
    mean = (
        (start[:, protocol.WIDTH] * start[:, protocol.HEIGHT]) @ start[:, protocol.WEIGHT] * 127.5
    )
    template = Template(start, -int(mean), 20 * window_px)
    stages = Stages(np.array(ends, np.int32), floor, restart)
    return Cascade(window_px, boxes, trees, stages, template)


def random_network(rng: np.random.Generator, n_inputs: int) -> Network:
    """Return a U-Net with every kind of layer, some of whose activations reach both limits."""
    channels, layers = [n_inputs], []

    def add(side: int, n_outputs: int, source: int, **fields: Any) -> None:
        weights = rng.integers(-400, 400, (side, side, channels[source], n_outputs), np.int16)
        bias = rng.integers(-100_000, 100_000, n_outputs, np.int32)
        layers.append(Layer(weights, bias, 9 + side // 2, source, **fields))
        channels.append(n_outputs)

    add(6, 16, source=0, stride=2)
    add(4, 32, source=1, stride=2)
    add(1, 32, source=1, pools=True)
    add(3, 32, source=2, added=3)
    add(2, 16, source=4, stride=2)
    add(3, 16, source=1, added=5, added_scale=2, floor=-ACTIVATION_LIMIT)
    return Network(tuple(layers), outputs=(6, 3, 4))


def first_disagreement(backend: Backend) -> str | None:
    """Return the first operation whose result differs from the reference's, or None."""
    for (operation, found), expected in zip(results(backend), _expected(), strict=True):
        if not all(map(np.array_equal, found, expected)):
            return operation
    return None


def results(backend: Backend) -> Results:
    """Yield each operation's name and what it gave."""
    for part in (_shrinking, _preparing, _scanning, _learning):
        for operation, arrays in part(backend, np.random.default_rng(0)):
            yield operation, backend.download(*arrays)


@functools.cache
def _expected() -> list[list[NDArray[Any]]]:
    return [arrays for _, arrays in results(ReferenceBackend(threads=1))]


def _shrinking(backend: Backend, rng: np.random.Generator) -> Results:
    """Cover hot pixels in each dtype, no hot pixels, and too many outliers to count as hot."""
    noise = rng.normal(0, 1, (30, 61))
    hot, many = noise.copy(), noise.copy()
    hot[7, 60], hot[20, 9], hot[3, 3], many[::9, ::13] = 120, 120, 1e-5, 120
    images = [(abs(hot) if kind.kind == "u" else hot).astype(kind) for kind in PIXEL_DTYPES]
    images += [image.astype(np.float32) for image in (noise, many)]
    yield "shrink", [backend.shrink(backend.upload(image), 1.7, True) for image in images]


def _preparing(backend: Backend, rng: np.random.Generator) -> Results:
    """Cover both kinds of padding, junk flags, a ramp, an outlier, and an image with NaN."""
    image = (rng.normal(0, 1, (131, 134)) + np.linspace(5, 9, 134)).astype(np.float32)
    image[:9], image[:, -9:], image[60:64, 60:64] = image[9], 7, -40
    rules = JunkRule(0, 650, THICK), JunkRule(3, 0, CONTAMINANT)
    preparation = Preparation(4, network=random_network(rng, FEATURE_CHANNELS), rules=rules)
    images = [np.where(image > 11, np.nan, image), image]
    prepared = backend.prepare(images, preparation)
    yield "prepare", [prepared.channels, prepared.blanked, prepared.cells]
    grey = rng.integers(0, 256, (1, 23, 37, 1), np.uint8)
    yield "infer", backend.infer(random_network(rng, 1), grey)


def _scanning(backend: Backend, rng: np.random.Generator) -> Results:
    tall = rng.integers(0, 256, (2, 1, 530, 42), np.uint8)
    tall[0, :, :40] = NEUTRAL_GREY
    yield "tables", [backend.tables(tall[:1, ..., :3], frames_for((530, 3), 1, Orientations()))]
    yield (
        "match_excess",
        [backend.match_excess(tall[..., :90, :], random_cascade(rng, 9, 1, 1, (1,)))],
    )
    at = placements([(0, 2.5), (30, 40)], [20, 0], (17, 17))
    yield "windows", [backend.windows(tall[:, 0], at, 17)]
    for window_px, n_channels, shape, orientations, stride in _SCANS:
        images = rng.integers(0, 256, (shape[0], n_channels, *shape[1:]), np.uint8)
        # The first two stages pass whole tiles, and the others thin them out.
        cascade = random_cascade(rng, window_px, n_channels, depth=2, ends=(0, 1, 2, 4, 6))
        cascade.stages.floor[:] = [-protocol.SCORE_LIMIT] * 2 + [-protocol.SCORE_ONE] * 3
        frames = frames_for(shape[1:], window_px, orientations)
        yield "tables", [tables := backend.tables(images, frames)]
        yield "scan", [hits := backend.scan(tables, frames, cascade)]
        yield "peaks", [backend.peaks(hits, 2.5)]
        yield (
            "candidates",
            [found := backend.candidates(tables, replace(frames, stride=stride), cascade)],
        )
        yield "pooled", [backend.pooled(found, shape, Pooling(1.5, 3, 2))]


def _learning(backend: Backend, rng: np.random.Generator) -> Results:
    """Cover several thread blocks of features, and then several of samples."""
    windows = rng.integers(0, 256, (1100, 2, 5, 5), np.uint8)
    weights = np.sort(rng.integers(0, 1000, (len(windows), 2), np.int32))[:, ::-1].copy()
    for n_windows, shape in (40, (260, 1)), (len(windows), (5, 4)):
        matrix = backend.feature_bins(windows[:n_windows], random_boxes(rng, shape, 5, 2), 40)
        yield "feature_bins", [matrix.bins, matrix.low, matrix.step]
        is_positive = abs(windows[:n_windows].mean(axis=(1, 2, 3)) - 128) < 7
        splits = backend.best_interval(
            matrix, weights[:n_windows] * np.c_[is_positive, ~is_positive]
        )
        yield "best_interval", [splits.feature, splits.bin_bounds, splits.leaf]
    start = rng.normal(0, 8 * protocol.SCORE_ONE, len(windows)).astype(np.int32)
    candidates = rng.integers(0, 5, (2, 4, 3), np.int32)
    boosting = Boosting(
        weights.astype(np.float32), start, candidates, np.array([0.8, 0.4]), 500.0, 1.0
    )
    yield "boost", list(vars(backend.boost(matrix, boosting)).values())
