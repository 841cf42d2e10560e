"""Launches the kernels. Each calling thread has its own stream, so copies overlap with kernels."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.cuda.launch import Kernels
from gpupick.backends.frames import Frames
from gpupick.backends.network import CHANNEL_GROUP, NOTHING, Network
from gpupick.backends.protocol import BackendArray, Cascade, FeatureBins, Splits
from gpupick.backends.shrinking import PIXEL_DTYPES, Taps, shrink_array
from gpupick.backends.workers import Workers
from gpupick.errors import BackendError, DeviceMemoryError

# Block shapes, as the kernels define them.
WARP = 32
ROW_WARPS, COLUMN_SEGMENTS = 8, 16
TILE_WIDTH, TILE_HEIGHT, SCAN_THREADS = 64, 32, 256
PEAK_THREADS = 256
WINDOW_THREADS, FEATURE_THREADS = 128, 512
CUT_THREADS, INTERVAL_THREADS, TAKE_THREADS, TAKE_ROWS_PER_BLOCK = 1024, 256, 256, 4096
SHRINK_THREADS = 128
CONVOLVE_THREADS, POOL_THREADS = 128, 256

OUT_OF_MEMORY_STATUS = 2  # in the runtime and in the driver alike
PIXELS_PER_EXPECTED_PEAK, PIXELS_PER_EXPECTED_CANDIDATE = 128, 12
TABLE_BYTES_CAP = 1 << 30  # for all threads' batches together, since others share the card


def _real_cupy() -> Any:
    import cupy

    return cupy


def _blocks(count: int, per_block: int) -> int:
    return -(-count // per_block)


def device_count() -> int:
    return _real_cupy().cuda.runtime.getDeviceCount()


class CudaBackend:
    """See `protocol.Backend` for what each method takes and returns."""

    name = "cuda"
    batch_size = 4

    def __init__(self, threads: int | None = None, device: int = 0, cupy: Any = None) -> None:
        cupy = cupy or _real_cupy()
        n_devices = cupy.cuda.runtime.getDeviceCount()
        if not 0 <= device < n_devices:
            raise BackendError(f"there is no GPU number {device}; {n_devices} can be seen")
        self.workers = Workers(threads)
        self._cupy, self._device = cupy, device
        self._kernels = Kernels(cupy)
        self._thread = threading.local()

    def describe(self) -> str:
        name = self._cupy.cuda.runtime.getDeviceProperties(self._device)["name"].decode()
        return f"{name}, device {self._device}"

    def shrink(self, image: Any, rows: Taps, columns: Taps) -> NDArray[np.float32]:
        if isinstance(image, np.ndarray):
            return shrink_array(image, rows, columns)
        cupy = self._cupy
        with self._on_stream():
            dtype = image.dtype if image.dtype in PIXEL_DTYPES else np.dtype(np.float32)
            pixels = cupy.ascontiguousarray(cupy.asarray(image, dtype=dtype))
            out = cupy.empty((len(rows.first), len(columns.first)), np.float32)
            self._kernels.launch(
                "shrink", (_blocks(out.shape[1], SHRINK_THREADS), out.shape[0]), SHRINK_THREADS,
                pixels.view(np.uint8), PIXEL_DTYPES.index(dtype), image.shape[1],
                *map(cupy.asarray, rows), rows.weights.shape[1],
                *map(cupy.asarray, columns), columns.weights.shape[1], out.shape[1], out,
            )  # fmt: skip
            return out.get()

    def tables(self, images: NDArray[np.uint8], frames: Frames) -> BackendArray:
        n_images, n_channels, height, width = images.shape
        n_frames, (rows, columns) = len(frames.placement), frames.table_shape
        n_tables = n_images * n_frames * n_channels
        sharing = self.workers.threads // self.workers.available
        if n_images > 1 and 4 * n_tables * rows * columns * sharing > TABLE_BYTES_CAP:
            raise DeviceMemoryError(f"a batch of {n_images} images would pass the GPU memory cap")
        with self._on_stream():
            tables = self._cupy.empty((n_images, n_frames, n_channels, rows, columns), np.uint32)
            self._kernels.launch(
                "turn_and_sum_rows", _blocks(n_tables * rows, ROW_WARPS), ROW_WARPS * WARP,
                self._upload(images), n_channels, height, width,
                self._thread.placements(frames), n_frames, n_tables, rows, columns, tables,
            )  # fmt: skip
            self._kernels.launch(
                "sum_columns", n_tables * _blocks(columns, WARP), COLUMN_SEGMENTS * WARP,
                tables, rows, columns,
            )  # fmt: skip
        return tables

    def scan(self, tables: BackendArray, frames: Frames, cascade: Cascade) -> BackendArray:
        with self._on_stream():
            hits = self._cupy.zeros((tables.shape[0], *frames.image_shape), np.uint32)
            self._launch_scan(tables, frames, cascade, 0, hits)
        return hits

    def peaks(self, hits: BackendArray, radius_px: float) -> NDArray[np.int64]:
        n_images, height, width = hits.shape
        with self._on_stream():
            if isinstance(hits, np.ndarray):
                hits = self._upload(hits)

            def launch(capacity: int, table: BackendArray) -> None:
                self._kernels.launch(
                    "find_peaks", n_images * _blocks(height * width, PEAK_THREADS), PEAK_THREADS,
                    hits, height, width, int(radius_px), int(radius_px * radius_px),
                    capacity, table,
                )  # fmt: skip

            expected = hits.size // PIXELS_PER_EXPECTED_PEAK
            peaks = self._listed(launch, expected, protocol.PEAK_COLUMNS).astype(np.int64)
        peaks[:, protocol.HIT] &= 0xFFFFFFFF
        row = peaks[:, protocol.IMAGE] * height + peaks[:, protocol.Y]
        return peaks[np.argsort(row * width + peaks[:, protocol.X])]

    def candidates(
        self, tables: BackendArray, frames: Frames, cascade: Cascade
    ) -> NDArray[np.int32]:
        def launch(capacity: int, table: BackendArray) -> None:
            self._launch_scan(tables, frames, cascade, capacity, table.view(np.uint32))

        n_pixels = tables.shape[0] * math.prod(frames.image_shape)
        with self._on_stream():
            expected = 1 + n_pixels // PIXELS_PER_EXPECTED_CANDIDATE
            rows = self._listed(launch, expected, protocol.CANDIDATE_COLUMNS)
        view = rows[:, protocol.IMAGE] * frames.orientations.count + rows[:, protocol.ORIENTATION]
        return rows[np.argsort((view.astype(np.int64) << 32) + rows[:, protocol.WINDOW])]

    def feature_bins(
        self, windows: NDArray[np.uint8], boxes: NDArray[np.int32], n_bins: int
    ) -> FeatureBins:
        n_windows, n_channels, side_px, _ = windows.shape
        n_features, n_copies, side = len(boxes), boxes.shape[1], side_px + 1
        grid = (_blocks(n_windows, WINDOW_THREADS), side, n_channels)
        with self._on_stream():
            tables = self._cupy.empty((n_channels, side, side, n_windows), np.uint32)
            bins = self._cupy.empty((n_features, n_copies, n_windows), np.uint8)
            scales = self._cupy.empty((n_features, 2), np.int32)
            self._kernels.launch(
                "sum_window_rows", grid, WINDOW_THREADS,
                self._upload(windows), n_windows, n_channels, side_px, tables,
            )  # fmt: skip
            self._kernels.launch(
                "sum_window_columns", grid, WINDOW_THREADS, tables, n_windows, side_px
            )
            offsets = self._upload(protocol.box_offsets(boxes, side, side * side))
            self._kernels.launch(
                "bin_features", n_features, FEATURE_THREADS,
                tables, n_windows, offsets, n_copies, n_bins, bins, scales,
            )  # fmt: skip
            low, step = scales.get().T.copy()
        return FeatureBins(bins, low, step, n_bins)

    def best_splits(
        self,
        matrix: FeatureBins,
        derivatives: NDArray[np.int32],
        candidates: NDArray[np.int32],
        damping: float,
    ) -> Splits:
        with self._on_stream():
            search, pairs = _Search(self, matrix, candidates), self._upload(derivatives)
            for level in range(len(candidates)):
                self._kernels.launch(
                    "search_cuts", candidates.shape[1], CUT_THREADS,
                    matrix.bins, *matrix.bins.shape[1:], matrix.n_bins, pairs,
                    search.candidates[level], search.leaf, level, damping,
                    search.merits, search.bounds,
                    shared_bytes=8 * matrix.n_bins << level,
                )  # fmt: skip
                search.take_best(level)
            return search.splits()

    def best_interval(self, matrix: FeatureBins, weights: NDArray[np.int32]) -> Splits:
        n_features = matrix.bins.shape[0]
        with self._on_stream():
            search = _Search(self, matrix, np.arange(n_features, dtype=np.int32)[None])
            self._kernels.launch(
                "search_intervals", n_features, INTERVAL_THREADS,
                matrix.bins, *matrix.bins.shape[1:], matrix.n_bins, self._upload(weights),
                search.merits, search.bounds,
            )  # fmt: skip
            search.take_best(0)
            return search.splits()

    def infer(self, network: Network, inputs: NDArray[np.int16]) -> list[NDArray[np.int16]]:
        with self._on_stream():
            tensors, shapes = [self._upload(inputs)], network.shapes(inputs.shape)[1:]
            uploaded = self._thread.weights(network)
            for layer, arrays, shape in zip(network.layers, uploaded, shapes, strict=True):
                source, added = tensors[layer.source], tensors[layer.added]
                source = self._pooled(source) if layer.pools else source
                added_shape = (0, 0) if layer.added == NOTHING else added.shape[:2]
                tensors.append(self._cupy.empty(shape, np.int16))
                grid = _blocks(shape[0] * shape[1], CONVOLVE_THREADS), shape[2] // CHANNEL_GROUP
                self._kernels.launch(
                    "convolve", grid, CONVOLVE_THREADS, source, *source.shape, *arrays,
                    len(layer.weights), layer.stride, layer.padding, layer.shift, layer.floor,
                    added, *added_shape, layer.added_scale, *shape, tensors[-1],
                )  # fmt: skip
            return [tensors[number].get() for number in network.outputs]

    def to_host(self, array: BackendArray) -> NDArray[Any]:
        with self._on_stream():
            return array.get()

    def _pooled(self, tensor: BackendArray) -> BackendArray:
        rows, columns, n_channels = tensor.shape
        out = self._cupy.empty((1, 1, n_channels), np.int16)
        self._kernels.launch(
            "pool", n_channels, POOL_THREADS, tensor, rows * columns, n_channels, out
        )
        return out

    def _launch_scan(
        self, tables: BackendArray, frames: Frames, cascade: Cascade, capacity: int, out: Any
    ) -> None:
        """Raise a map of hits if the capacity is 0, and else list up to so many candidates."""
        n_images, n_frames, n_channels, rows, columns = tables.shape
        n_trees, depth = cascade.trees.feature.shape
        (down, across), overlap = frames.grid_shape, 2 if capacity else 0
        n_tiles = _blocks(down, TILE_HEIGHT - overlap) * _blocks(across, TILE_WIDTH - overlap)
        tile_bytes, template, tests, leaves, stages = self._thread.program(
            cascade, frames, n_channels
        )
        self._kernels.launch(
            "scan_shared_tiles" if tile_bytes else "scan_global_tiles",
            n_images * frames.orientations.count * n_tiles, SCAN_THREADS,
            tables, n_frames, n_channels, rows, columns,
            self._thread.placements(frames), frames.window_px, frames.stride,
            frames.orientations.quarters, template, template.shape[1] - 1,
            tests, leaves, depth, n_trees, stages, stages.shape[0], *frames.image_shape,
            capacity, out, shared_bytes=tile_bytes,
        )  # fmt: skip

    def _listed(
        self, launch: Callable[[int, BackendArray], None], expected: int, n_columns: int
    ) -> NDArray[np.int32]:
        """Return the rows that a kernel appends to a table, launching again if they overflow."""
        capacity, n_found = -1, expected
        while n_found > capacity:
            capacity = n_found
            table = self._cupy.zeros((1 + capacity, n_columns), np.int32)
            launch(capacity, table)
            found = table.get()
            n_found = int(found[0, 0])
        return found[1 : 1 + n_found]

    def _upload(self, array: NDArray[Any]) -> BackendArray:
        """Queue a copy. CuPy stages it in its pool of pinned memory and does not wait."""
        return self._cupy.asarray(np.ascontiguousarray(array))

    @contextlib.contextmanager
    def _on_stream(self) -> Iterator[None]:
        """Select the card and this thread's stream, and report any lack of memory as one error."""
        thread, cuda = self._thread, self._cupy.cuda
        try:
            # Leaving a `with` block would select card 0 again, and so create a context there.
            cuda.Device(self._device).use()
            if not hasattr(thread, "stream"):
                thread.stream = cuda.Stream(non_blocking=True)
                thread.program = functools.lru_cache(4)(self._upload_program)
                thread.weights = functools.lru_cache(4)(self._upload_weights)
                thread.placements = functools.lru_cache(16)(lambda f: self._upload(f.placement))
            with thread.stream:
                yield
        except (
            cuda.memory.OutOfMemoryError,  # the pool
            cuda.runtime.CUDARuntimeError,  # a context, a stream or pinned memory
            cuda.driver.CUDADriverError,  # a module, which loads at its first launch
        ) as error:
            if getattr(error, "status", OUT_OF_MEMORY_STATUS) != OUT_OF_MEMORY_STATUS:
                raise
            raise DeviceMemoryError(
                f"GPU {self._device} is out of memory ({error}); free some, or use the CPU"
            ) from None

    def _upload_weights(self, network: Network) -> list[tuple[BackendArray, BackendArray]]:
        return [
            (self._upload(layer.weights.astype(np.int32)), self._upload(layer.bias))
            for layer in network.layers
        ]

    def _upload_program(self, cascade: Cascade, frames: Frames, n_channels: int) -> tuple[Any, ...]:
        """Return the bytes of a shared tile, or 0 if it does not fit, and the cascade's arrays."""
        rows, columns = TILE_HEIGHT + cascade.window_px, TILE_WIDTH + cascade.window_px
        tile_bytes = 4 * n_channels * rows * columns
        limit_bytes = self._kernels.shared_limit_bytes()
        if tile_bytes + self._kernels.static_shared_bytes("scan_shared_tiles") > limit_bytes:
            tile_bytes, (rows, columns) = 0, frames.table_shape
        tests = protocol.packed_tests(
            cascade, frames.orientations.quarters, columns, rows * columns
        )
        template = protocol.packed_template(
            cascade, frames.orientations.quarters, columns, rows * columns
        )
        arrays = template, tests, cascade.trees.leaves, protocol.packed_stages(cascade)
        return tile_bytes, *map(self._upload, arrays)


class _Search:
    """The device buffers of one boosting round. Its tests and leaves come back in one copy."""

    def __init__(
        self, backend: CudaBackend, matrix: FeatureBins, candidates: NDArray[np.int32]
    ) -> None:
        cupy, (depth, width) = backend._cupy, candidates.shape
        self._kernels, self._bins = backend._kernels, matrix.bins
        self._test_bytes = depth * 3 * 4
        self._result = cupy.empty(
            self._test_bytes + matrix.bins.size // matrix.bins.shape[0], np.uint8
        )
        self._tests = self._result[: self._test_bytes].view(np.int32)
        self.leaf = self._result[self._test_bytes :]
        self.candidates = backend._upload(candidates)
        self.merits = cupy.empty(width, np.float64)
        self.bounds = cupy.empty((width, 2), np.int32)

    def take_best(self, level: int) -> None:
        self._kernels.launch(
            "take_best", _blocks(self.leaf.size, TAKE_ROWS_PER_BLOCK), TAKE_THREADS,
            self.merits, self.bounds, self.candidates[level], self.merits.size,
            self._bins, self.leaf.size, level, self._tests, self.leaf,
        )  # fmt: skip

    def splits(self) -> Splits:
        result = self._result.get()
        tests = result[: self._test_bytes].view(np.int32).reshape(-1, 3)
        leaf = result[self._test_bytes :].reshape(self._bins.shape[1:])
        return Splits(tests[:, 0], tests[:, 1:], leaf)
