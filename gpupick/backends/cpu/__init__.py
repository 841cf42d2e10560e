"""The CPU backend: serial Numba functions under one thread pool."""

from __future__ import annotations  # else inner functions' annotations are evaluated per image

import itertools
import math
import platform
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.cpu import (
    convolution,
    features,
    matching,
    peaks,
    preparing,
    scan,
    simd,
    splits,
)
from gpupick.backends.cpu.boosting import boost
from gpupick.backends.cpu.candidates import candidate_rows, gathered_tests
from gpupick.backends.cpu.pooling import local_maxima
from gpupick.backends.frames import Frames
from gpupick.backends.host import HostBackend
from gpupick.backends.hot_pixels import shrink_on_host
from gpupick.backends.network import Network, activations
from gpupick.backends.preparation import Preparation, Prepared
from gpupick.backends.protocol import Boosted, Boosting, Cascade, FeatureBins, Pooling, Splits
from gpupick.backends.rotation import cut_windows, rotate_and_integrate


class CpuBackend(HostBackend):
    """See `protocol.Backend` for what each method takes and returns."""

    name = "cpu"

    def describe(self) -> str:
        return f"{platform.machine()}, {self.workers.threads} threads"

    shrink = staticmethod(shrink_on_host)

    def prepare(
        self,
        images: Sequence[NDArray[np.float32]],
        preparation: Preparation,
        cells: NDArray[np.uint8] | None = None,
    ) -> Prepared:
        channels, blanked = (
            np.empty((len(images), 1, *images[0].shape), np.uint8) for _ in range(2)
        )
        flags = np.zeros((len(images), *preparation.cells_shape(images[0].shape)), np.uint8)
        if cells is not None:
            flags |= cells
        for i, image in enumerate(images):
            preparing.prepare_one(image, preparation, channels[i, 0], blanked[i, 0], flags[i])
        return Prepared(channels, blanked, flags)

    def tables(self, images: NDArray[np.uint8], frames: Frames) -> NDArray[np.uint32]:
        shape = (len(images), len(frames.placement), images.shape[1], *frames.table_shape)
        # The scan's last vector may read a few entries past the last table.
        size = math.prod(shape)
        out = np.empty(size + 2 * simd.LANES, np.uint32)[:size].reshape(shape)

        def integrate(index: tuple[int, ...]) -> None:
            image, frame, channel = index
            rotate_and_integrate(images[image, channel], frames.placement[frame], out[index])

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
        tests, shift = (
            gathered_tests(cascade, frames.orientations.quarters),
            protocol.table_shift_for(cascade),
        )

        def search(task: tuple[int, int, tuple[int, int]]) -> NDArray[np.int32]:
            image, orientation, (top, bottom) = task
            turns, frame = divmod(orientation, len(placement))
            return candidate_rows(
                tables[image, frame], placement[frame], window_px, stride, shift,
                template[turns], tests[turns], leaves, stages, frames.image_shape,
                (image, orientation), top, bottom,
            )  # fmt: skip

        bands = self.workers.spans(frames.grid_shape[0])
        tasks = itertools.product(range(len(tables)), range(frames.orientations.count), bands)
        parts = self.workers.map(search, tasks)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def pooled(
        self, candidates: NDArray[np.int32], shape: tuple[int, int, int], pooling: Pooling
    ) -> NDArray[np.int32]:
        tables = protocol.by_image(np.ascontiguousarray(candidates), shape[0])
        for peak, pool in pooling.passes():
            tables = [local_maxima(table, *shape[1:], peak, pool) for table in tables]
        return protocol.ranked(np.concatenate(tables))

    def match_excess(self, images: NDArray[np.uint8], cascade: Cascade) -> NDArray[np.int16]:
        grid = protocol.match_grid(images.shape[2:], cascade.window_px)
        response = np.empty(grid, np.int32)
        out = np.empty((len(images), *(n // protocol.MATCH_BLOCK for n in grid)), np.int16)
        for image, excess in zip(images, out, strict=True):
            matching.fill_responses(image[0], cascade.template.boxes, cascade.window_px, response)
            matching.count_excess(response, excess)
        return out

    def windows(
        self, channels: NDArray[np.uint8], placements: NDArray[np.int32], side_px: int
    ) -> NDArray[np.uint8]:
        return cut_windows(np.ascontiguousarray(channels), placements, side_px)

    def feature_bins(
        self, windows: NDArray[np.uint8], boxes: NDArray[np.int32], n_bins: int
    ) -> FeatureBins:
        side = windows.shape[-1] + 1
        offsets = protocol.box_offsets(boxes, (side * side, side, 1))
        spans = self.workers.spans(len(windows))
        ranges = np.array(self.workers.map(lambda s: features.ranges(windows, offsets, *s), spans))
        low = ranges[:, 0].min(axis=0)
        step = (ranges[:, 1].max(axis=0) - low) // n_bins + 1
        bins = np.empty((*boxes.shape[:2], len(windows)), np.uint8)
        self.workers.map(lambda s: features.fill_bins(windows, offsets, low, step, *s, bins), spans)
        return FeatureBins(bins, low, step, n_bins)

    def boost(self, matrix: FeatureBins, boosting: Boosting) -> Boosted:
        return boost(self.workers, matrix, boosting)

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

    def infer(self, network: Network, inputs: NDArray[Any]) -> list[NDArray[np.int16]]:
        each = (convolution.infer(network, activations(one)) for one in inputs)
        return list(map(np.stack, zip(*each, strict=True)))
