"""The CPU backend: serial Numba functions under one thread pool."""

from __future__ import annotations  # or those of the inner functions are built for every image

import itertools
import math
import platform
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.cpu import convolution, features, peaks, scan, simd, splits
from gpupick.backends.frames import Frames
from gpupick.backends.network import Network
from gpupick.backends.protocol import Cascade, FeatureBins, Splits
from gpupick.backends.shrinking import Taps, shrink_array
from gpupick.backends.turning import turn_and_integrate
from gpupick.backends.workers import Workers


class CpuBackend:
    """See `protocol.Backend` for what each method takes and returns."""

    name = "cpu"
    batch_size = 1

    def __init__(self, threads: int | None = None) -> None:
        self.workers = Workers(threads)

    def describe(self) -> str:
        return f"{platform.machine()}, {self.workers.threads} threads"

    def shrink(self, image: Any, rows: Taps, columns: Taps) -> NDArray[np.float32]:
        return shrink_array(image if isinstance(image, np.ndarray) else image.get(), rows, columns)

    def tables(self, images: NDArray[np.uint8], frames: Frames) -> NDArray[np.uint32]:
        shape = (len(images), len(frames.placement), images.shape[1], *frames.table_shape)
        # The scan's last vector may read a few entries past the last table.
        size = math.prod(shape)
        out = np.empty(size + 2 * simd.LANES, np.uint32)[:size].reshape(shape)

        def integrate(index: tuple[int, ...]) -> None:
            image, frame, channel = index
            turn_and_integrate(images[image, channel], frames.placement[frame], out[index])

        self.workers.map(integrate, itertools.product(*map(range, shape[:3])))
        return out

    def scan(
        self, tables: NDArray[np.uint32], frames: Frames, cascade: Cascade
    ) -> NDArray[np.uint32]:
        hits = np.zeros((len(tables), *frames.image_shape), np.uint32)
        program = scan.program_for(cascade, frames)

        def scan_band(task: tuple[int, tuple[int, int]]) -> None:
            image, (top, bottom) = task
            scan.scan_rows(tables[image], *program, top, bottom, hits[image])

        bands = self.workers.spans(frames.image_shape[0], per_thread=4)
        self.workers.map(scan_band, itertools.product(range(len(tables)), bands))
        return hits

    def peaks(self, hits: NDArray[np.uint32], radius_px: float) -> NDArray[np.int64]:
        return peaks.find_peaks(hits, int(radius_px * radius_px))

    def candidates(
        self, tables: NDArray[np.uint32], frames: Frames, cascade: Cascade
    ) -> NDArray[np.int32]:
        placement, window_px, stride, template, _, leaves, stages = scan.program_for(
            cascade, frames
        )
        tests = scan.gathered_tests(cascade, frames.orientations.quarters)

        def search(task: tuple[int, int, tuple[int, int]]) -> NDArray[np.int32]:
            image, orientation, (top, bottom) = task
            turns, frame = divmod(orientation, len(placement))
            return scan.candidate_rows(
                tables[image, frame], placement[frame], window_px, stride, template[turns],
                tests[turns], leaves, stages, frames.image_shape, (image, orientation), top, bottom,
            )  # fmt: skip

        bands = self.workers.spans(frames.grid_shape[0])
        tasks = itertools.product(range(len(tables)), range(frames.orientations.count), bands)
        parts = self.workers.map(search, tasks)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def feature_bins(
        self, windows: NDArray[np.uint8], boxes: NDArray[np.int32], n_bins: int
    ) -> FeatureBins:
        side = windows.shape[-1] + 1
        offsets = protocol.box_offsets(boxes, side, side * side)
        spans = self.workers.spans(len(windows))
        ranges = np.array(self.workers.map(lambda s: features.ranges(windows, offsets, *s), spans))
        low = ranges[:, 0].min(axis=0)
        step = (ranges[:, 1].max(axis=0) - low) // n_bins + 1
        bins = np.empty((*boxes.shape[:2], len(windows)), np.uint8)
        self.workers.map(lambda s: features.fill_bins(windows, offsets, low, step, *s, bins), spans)
        return FeatureBins(bins, low, step, n_bins)

    def best_splits(
        self,
        matrix: FeatureBins,
        derivatives: NDArray[np.int32],
        candidates: NDArray[np.int32],
        damping: float,
    ) -> Splits:
        pairs = splits.packed_pairs(derivatives)
        leaf = np.zeros(matrix.bins.shape[1:], np.uint8)
        feature = np.empty(len(candidates), np.int32)
        bounds = np.zeros((len(candidates), 2), np.int32)

        def search(level: int, span: tuple[int, int]) -> tuple[float, int, int]:
            share = candidates[level, span[0] : span[1]]
            return splits.best_cut(
                matrix.bins, share, pairs, leaf, 1 << level, matrix.n_bins, damping
            )

        for level in range(len(candidates)):
            found = self.workers.map(
                partial(search, level), self.workers.spans(candidates.shape[1])
            )
            _, feature[level], bounds[level, 1] = max(found, key=lambda cut: cut[0])
            leaf[:] = 2 * leaf + (matrix.bins[feature[level]] <= int(bounds[level, 1]))
        return Splits(feature, bounds, leaf)

    def best_interval(self, matrix: FeatureBins, weights: NDArray[np.int32]) -> Splits:
        pairs = splits.packed_pairs(weights)
        found = self.workers.map(
            lambda span: splits.best_discriminant(matrix.bins, *span, pairs, matrix.n_bins),
            self.workers.spans(len(matrix.bins)),
        )
        _, feature, low, high = min(found)
        leaf = (matrix.bins[feature] >= low) & (matrix.bins[feature] <= high)
        bounds = np.array([[low, high]], np.int32)
        return Splits(np.array([feature], np.int32), bounds, leaf.view(np.uint8))

    def infer(self, network: Network, inputs: NDArray[np.int16]) -> list[NDArray[np.int16]]:
        return convolution.infer(network, inputs)

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array
