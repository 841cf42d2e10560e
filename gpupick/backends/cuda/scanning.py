"""Launches tables.cu, scan.cu, peaks.cu, pooling.cu and matching.cu."""

import functools
import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.cuda.card import WARP, Card, Listing, blocks
from gpupick.backends.frames import NEUTRAL_GREY, ONE_PIXEL, Frames, Orientations, frames_for
from gpupick.backends.protocol import CANDIDATE_COLUMNS, BackendArray, Cascade, Pooling
from gpupick.errors import DeviceMemoryError

# Block shapes, as the kernels define them.
ROW_WARPS, COLUMN_SEGMENTS, CUT_THREADS = 8, 32, 256
TILE_WIDTH, TILE_HEIGHT, SCAN_THREADS = 64, 32, 256
PEAK_THREADS, POOLING_THREADS = 256, 128
MATCH_THREADS, EXCESS_THREADS = 128, 512

# These set the tables' initial capacities. A default model's candidates fit the second.
PIXELS_PER_PEAK, PIXELS_PER_CANDIDATE, PIXELS_PER_POOLED_PEAK = 128, 8, 88.0
TABLE_BYTES_CAP = 1 << 30  # for all threads' batches together, since others share the GPU
_HEADROOM = 1.25


class Scanning(Card):
    @functools.cached_property
    def _pixels_per_pooled_peak(self) -> dict[Pooling, float]:
        """The table of pooled peaks is downloaded whole, so it starts small and grows per model."""
        return defaultdict(lambda: PIXELS_PER_POOLED_PEAK)

    def tables(self, images: BackendArray, frames: Frames) -> BackendArray:
        n_images, n_channels, height, width = images.shape
        n_frames, (rows, columns) = len(frames.placement), frames.table_shape
        n_tables = n_images * n_frames * n_channels
        self._require_under_cap(n_images, 4 * n_tables * rows * columns)
        with self._on_stream():
            tables = self._cupy.empty((n_images, n_frames, n_channels, rows, columns), np.uint32)
            self._kernels.launch(
                "rotate_and_sum_rows", blocks(n_tables * rows, ROW_WARPS), ROW_WARPS * WARP,
                self._on_card(images), n_channels, height, width,
                *self._constant(_placements, frames), n_frames,
                n_tables, rows, columns, tables,
            )  # fmt: skip
            self._kernels.launch(
                "sum_columns", n_tables * blocks(columns, WARP), COLUMN_SEGMENTS * WARP,
                tables, rows, columns,
            )  # fmt: skip
        return tables

    def windows(
        self, channels: BackendArray, placements: NDArray[np.int32], side_px: int
    ) -> BackendArray:
        with self._on_stream():
            out = self._cupy.empty((len(placements), len(channels), side_px, side_px), np.uint8)
            self._kernels.launch(
                "cut_windows", out.shape[:2], CUT_THREADS, self._on_card(channels),
                *channels.shape[1:], self._on_card(placements), side_px, out,
            )  # fmt: skip
        return out

    def scan(self, tables: BackendArray, frames: Frames, cascade: Cascade) -> BackendArray:
        with self._on_stream():
            hits = self._cupy.zeros((len(tables), *frames.image_shape), np.uint32)
            self._launch_scan(self._on_card(tables), frames, cascade, 0, hits)
        return hits

    def peaks(self, hits: BackendArray, radius_px: float, capacity: int = 0) -> Listing:
        n_images, height, width = hits.shape
        capacity = capacity or hits.size // PIXELS_PER_PEAK
        with self._on_stream():
            table = self._cupy.zeros((1 + capacity, protocol.PEAK_COLUMNS), np.int32)
            self._kernels.launch(
                "find_peaks", n_images * blocks(height * width, PEAK_THREADS), PEAK_THREADS,
                self._on_card(hits), height, width, int(radius_px), int(radius_px * radius_px),
                capacity, table,
            )  # fmt: skip
        return Listing(table, lambda count, _: self.peaks(hits, radius_px, count), _sorted_peaks)

    def candidates(
        self, tables: BackendArray, frames: Frames, cascade: Cascade, capacity: int = 0
    ) -> Listing:
        n_windows = len(tables) * math.prod(frames.image_shape) * frames.orientations.count
        if not capacity:
            capacity = 1 + n_windows // PIXELS_PER_CANDIDATE
            # Pooling copies the list, and links its rows.
            list_bytes = 4 * capacity * (2 * CANDIDATE_COLUMNS + 1)
            self._require_under_cap(len(tables), tables.nbytes + list_bytes)
        with self._on_stream():
            table = self._cupy.zeros((1 + capacity, CANDIDATE_COLUMNS), np.int32)
            self._launch_scan(
                self._on_card(tables), frames, cascade, capacity, table.view(np.uint32)
            )
        return Listing(
            table,
            lambda count, _: self.candidates(tables, frames, cascade, count),
            _sorted_candidates,
        )

    def pooled(
        self,
        candidates: BackendArray,
        shape: tuple[int, int, int],
        pooling: Pooling,
        capacity: int = 0,
    ) -> Listing:
        capacity = capacity or math.ceil(math.prod(shape) / self._pixels_per_pooled_peak[pooling])
        first, second = pooling.passes()
        with self._on_stream():
            table = (
                candidates.table
                if isinstance(candidates, Listing)
                else self._on_card(_with_header(candidates))
            )
            table = self._local_maxima(table, shape, *first, len(table) - 1)
            table = self._local_maxima(table, shape, *second, capacity)

        def again(count: int, n_candidates: int) -> Listing:
            if count > capacity:
                self._pixels_per_pooled_peak[pooling] = math.prod(shape) / (_HEADROOM * count)
            whole = candidates.again(n_candidates, 0) if n_candidates else candidates
            return self.pooled(whole, shape, pooling, max(count, capacity))

        return Listing(table, again, protocol.ranked)

    def match_excess(self, images: BackendArray, cascade: Cascade) -> BackendArray:
        n_images, shape = len(images), images.shape[2:]
        grid = protocol.match_grid(shape, cascade.window_px)
        tables = self.tables(images, frames_for(shape, 1, Orientations()))
        with self._on_stream():
            responses = self._cupy.empty((n_images, *grid), np.int32)
            out = self._cupy.empty((n_images, *(n // protocol.MATCH_BLOCK for n in grid)), np.int16)
            self._kernels.launch(
                "match_template", (blocks(math.prod(grid), MATCH_THREADS), n_images), MATCH_THREADS,
                tables, *tables.shape[3:], *self._constant(_template, cascade, tables.shape[4]),
                *grid, responses,
            )  # fmt: skip
            self._kernels.launch("count_excess", n_images, EXCESS_THREADS, responses, *grid, out)
        return out

    def _require_under_cap(self, n_images: int, n_bytes: int) -> None:
        sharing = self.workers.threads // self.workers.available
        if n_images > 1 and n_bytes * sharing > TABLE_BYTES_CAP:
            raise DeviceMemoryError(f"a batch of {n_images} images would pass the GPU memory cap")

    def _local_maxima(
        self, table: BackendArray, shape: tuple[int, int, int], peak: int, pool: int, capacity: int
    ) -> BackendArray:
        cupy, steps_per_px = self._cupy, ONE_PIXEL >> protocol.POOLING_SHIFT
        radius, n_blocks = max(peak, pool, steps_per_px), blocks(len(table), POOLING_THREADS)
        grid = [(n * steps_per_px + 2 * protocol.POOLING_MARGIN) // radius + 3 for n in shape[1:]]
        heads, links = cupy.zeros((shape[0], *grid), np.int32), cupy.empty(len(table), np.int32)
        chains = table, len(table) - 1, radius, *grid, heads, links
        out = cupy.zeros((1 + capacity, CANDIDATE_COLUMNS), np.int32)
        self._kernels.launch("chain_candidates", n_blocks, POOLING_THREADS, *chains)
        self._kernels.launch(
            "keep_maxima", n_blocks, POOLING_THREADS, *chains, peak, pool, capacity, out
        )
        return out

    def _launch_scan(
        self, tables: BackendArray, frames: Frames, cascade: Cascade, capacity: int, out: Any
    ) -> None:
        """If `capacity` is 0, fill `out` with hits. Otherwise list up to that many candidates."""
        n_images, n_frames, n_channels, rows, columns = tables.shape
        n_trees, depth = cascade.trees.feature.shape
        (down, across), overlap = frames.grid_shape, 2 if capacity else 0
        n_tiles = blocks(down, TILE_HEIGHT - overlap) * blocks(across, TILE_WIDTH - overlap)
        tile_bytes, template, tests, leaves, stages = self._constant(
            self._program,
            cascade,
            frames,
            n_channels,
            protocol.table_shift_for(cascade) if capacity else 0,
        )
        self._kernels.launch(
            "scan_shared_tiles" if tile_bytes else "scan_global_tiles",
            n_images * frames.orientations.count * n_tiles, SCAN_THREADS,
            tables, n_frames, n_channels, rows, columns,
            *self._constant(_placements, frames), frames.window_px, frames.stride,
            frames.orientations.quarters, template, template.shape[1] - 1,
            tests, leaves, depth, n_trees, stages, stages.shape[0], *frames.image_shape,
            capacity, out, shared_bytes=tile_bytes,
        )  # fmt: skip

    def _program(
        self, cascade: Cascade, frames: Frames, n_channels: int, table_shift: int
    ) -> tuple[Any, ...]:
        """Return the bytes of a shared tile, or 0 if it does not fit, and the cascade's arrays."""
        row_bytes = 4 * (TILE_WIDTH + cascade.window_px) + 1  # scan.cu says why
        channel_bytes = 4 * blocks((TILE_HEIGHT + cascade.window_px) * row_bytes, 4)
        tile_bytes, limit_bytes = n_channels * channel_bytes, self._kernels.shared_limit_bytes()
        if tile_bytes + self._kernels.static_shared_bytes("scan_shared_tiles") > limit_bytes:
            tile_bytes, row_bytes, channel_bytes = (
                0,
                4 * frames.table_shape[1],
                4 * math.prod(frames.table_shape),
            )
        layout = frames.orientations.quarters, (channel_bytes, row_bytes, 4)
        template, tests = (
            protocol.packed_template(cascade, *layout),
            protocol.packed_tests(cascade, *layout),
        )
        tests[..., 0, 2] = -1 << table_shift
        return tile_bytes, template, tests, cascade.trees.leaves, protocol.packed_stages(cascade)


def _sorted_peaks(rows: NDArray[np.int32]) -> NDArray[np.int64]:
    peaks = rows.astype(np.int64)
    peaks[:, protocol.HIT] &= 0xFFFFFFFF
    return peaks[np.argsort(peaks[:, : protocol.X + 1] @ [1 << 40, 1 << 20, 1])]


def _sorted_candidates(rows: NDArray[np.int32]) -> NDArray[np.int32]:
    return rows.take(np.argsort(rows[:, : protocol.WINDOW + 1] @ [1 << 40, 1 << 32, 1]), axis=0)


def _placements(frames: Frames) -> list[NDArray[np.int32]]:
    return [frames.placement]


def _with_header(rows: NDArray[np.int32]) -> NDArray[np.int32]:
    """Prepend the row that holds the count, as in a `Listing`."""
    table = np.pad(rows, ((1, 0), (0, 0)))
    table[0, 0] = len(rows)
    return table


def _template(cascade: Cascade, table_columns: int) -> tuple[NDArray[np.int32], int, int]:
    """Return the template's box offsets, their count, and its sum on neutral grey mod 2**32."""
    boxes = cascade.template.boxes
    area = boxes[:, protocol.WIDTH : protocol.WEIGHT + 1].prod(axis=1).sum()
    offsets = protocol.box_offsets(boxes, (0, 4 * table_columns, 4))
    return offsets, len(boxes), NEUTRAL_GREY * int(area) % (1 << 32)
