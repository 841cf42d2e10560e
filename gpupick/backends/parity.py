"""A small, seeded run of every operation, to compare a backend with the reference."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.frames import Orientations, frames_for
from gpupick.backends.network import ACTIVATION_LIMIT, Layer, Network
from gpupick.backends.protocol import Backend, Cascade, Stages, Template, Trees
from gpupick.backends.reference import ReferenceBackend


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
    start = boxes[:3, 0]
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
    return Network(tuple(layers), outputs=(3, 4, 6))


def first_disagreement(backend: Backend) -> str | None:
    """Return the first operation whose result differs from the reference's, or None."""
    for (operation, found), (_, expected) in zip(
        _results(backend), _results(ReferenceBackend(threads=1)), strict=True
    ):
        if not all(map(np.array_equal, found, expected)):
            return operation
    return None


def _results(backend: Backend) -> Iterator[tuple[str, list[NDArray[Any]]]]:
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (2, 1, 23, 37), np.uint8)
    frames = frames_for(images.shape[2:], 9, Orientations(2, 2))
    tables = backend.tables(images, frames)
    yield "tables", [backend.to_host(tables)]
    cascade = random_cascade(rng, 9, 1, depth=2, ends=(2, 4, 7))
    hits = backend.scan(tables, frames, cascade)
    yield "scan", [backend.to_host(hits)]
    yield "peaks", [backend.peaks(hits, 2.5)]
    yield "candidates", [backend.candidates(tables, replace(frames, stride=3), cascade)]
    windows = rng.integers(0, 256, (101, 1, 9, 9), np.uint8)
    matrix = backend.feature_bins(windows, random_boxes(rng, (7, 2), 9, 1), n_bins=16)
    yield "feature_bins", [backend.to_host(matrix.bins), matrix.low, matrix.step]
    pairs = rng.integers(0, 1000, (len(windows), 2), np.int32)
    candidates = np.tile(np.arange(7, dtype=np.int32), (2, 1))
    splits = backend.best_splits(
        matrix, pairs - np.array([500, 0], np.int32), candidates, damping=100.0
    )
    yield "best_splits", [splits.feature, splits.bin_bounds, splits.leaf]
    splits = backend.best_interval(matrix, pairs)
    yield "best_interval", [splits.feature, splits.bin_bounds, splits.leaf]
    activations = rng.integers(-ACTIVATION_LIMIT, ACTIVATION_LIMIT, (23, 37, 1), np.int16)
    yield "infer", backend.infer(random_network(rng, n_inputs=1), activations)
