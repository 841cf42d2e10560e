"""Launches shrink.cu, prepare.cu and network.cu."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import hot_pixels
from gpupick.backends.cuda.card import WARP, Card, blocks
from gpupick.backends.network import CHANNEL_GROUP, NOTHING, Network
from gpupick.backends.preparation import (
    BLUR_TAPS,
    FEATURE_CHANNELS,
    Preparation,
    Prepared,
    scale_stride,
)
from gpupick.backends.protocol import BackendArray
from gpupick.backends.shrinking import PIXEL_DTYPES, area_taps

# Block shapes, as the kernels define them.
SHRINK_THREADS, SPIKE_THREADS = 128, 512
PIXEL_THREADS, CELL_THREADS, IMAGE_THREADS = 256, 64, 512
CONVOLVE_THREADS, POOL_THREADS, GREY_THREADS = 128, 256, 256

_PIXELS_PER_THREAD, _ROWS_PER_BLOCK = 16, 32  # for find_largest and count_spikes


class Preparing(Card):
    def shrink(self, image: Any, step_px: float, without_hot_pixels: bool = False) -> BackendArray:
        if isinstance(image, np.ndarray):
            return hot_pixels.shrink_on_host(image, step_px, without_hot_pixels)
        cupy, launch, (height, width) = self._cupy, self._kernels.launch, image.shape
        with self._on_stream():
            dtype = image.dtype if image.dtype in PIXEL_DTYPES else np.dtype(np.float32)
            image = cupy.asarray(image)  # copies it if it is on another GPU
            pixels = cupy.ascontiguousarray(image, dtype).view(np.uint8), PIXEL_DTYPES.index(dtype)
            rows, columns = (self._constant(area_taps, side, step_px) for side in image.shape)
            out, spikes = (
                cupy.empty((len(rows[0]), len(columns[0])), np.float32),
                cupy.empty(2, np.int32),
            )

            def resample(max_hot_pixels: int) -> None:
                launch(
                    "shrink", (blocks(out.shape[1], SHRINK_THREADS), len(out)), SHRINK_THREADS,
                    *pixels, width, *rows, rows[2].shape[1], *columns, columns[2].shape[1],
                    out.shape[1], spikes, max_hot_pixels, out,
                )  # fmt: skip

            resample(-1)
            if without_hot_pixels:
                gain, n_blocks = hot_pixels.limit_gain(step_px), blocks(height, _ROWS_PER_BLOCK)
                launch("find_spikes", 1, SPIKE_THREADS, out, *out.shape, gain, spikes)
                launch("count_spikes", n_blocks, SPIKE_THREADS, *pixels, height, width, spikes)
                resample(hot_pixels.max_hot_pixels(image.shape))
        return out

    def prepare(
        self,
        images: Sequence[BackendArray],
        preparation: Preparation,
        cells: NDArray[np.uint8] | None = None,
    ) -> Prepared:
        cupy, launch, cell_px = self._cupy, self._kernels.launch, preparation.cell_px
        n, shape = len(images), images[0].shape
        grid, n_pixels, each_image = preparation.cells_shape(shape), math.prod(shape), (1, n)
        with self._on_stream():
            batch = cupy.stack([self._on_card(image) for image in images])
            flags = cupy.zeros((n, *grid), np.uint8) if cells is None else self._on_card(cells)
            largest, sums = (
                cupy.zeros(n, np.uint32),
                cupy.empty((n, 3, 2 * grid[0], 2 * grid[1]), np.int32),
            )
            spread, scratch, clipped = (cupy.empty(flags.shape, np.int32) for _ in range(3))
            levels = batch, *shape, largest, preparation.signed_top
            n_blocks = blocks(n_pixels, PIXEL_THREADS * _PIXELS_PER_THREAD)
            launch("find_largest", (n_blocks, n), PIXEL_THREADS, batch, n_pixels, largest)
            n_blocks = blocks(math.prod(grid), CELL_THREADS)
            launch("sum_cells", (n_blocks, n), CELL_THREADS, *levels, cell_px, sums, spread)
            log_odds = self._junk_log_odds(levels, sums, preparation)
            rules, taps = self._constant(_rules_and_taps, preparation)
            launch(
                "flag_cells", each_image, IMAGE_THREADS, sums, spread, *grid, cell_px, largest,
                preparation.top_level + 1, preparation.finds_padding, log_odds, log_odds.shape[-1],
                rules, len(rules), scratch, flags, clipped,
            )  # fmt: skip
            background, gains = cupy.empty(flags.shape, np.float32), cupy.empty(n, np.float32)
            launch(
                "fit_background", each_image, IMAGE_THREADS, clipped, flags, *grid, taps,
                scratch, cupy.empty((n, 2, *grid), np.int64), background,
            )  # fmt: skip
            flat = *levels, cell_px, background, flags
            launch("find_grey_gain", each_image, IMAGE_THREADS, *flat, scale_stride(shape), gains)
            greys = [cupy.empty((n, 1, *shape), np.uint8) for _ in range(2)]
            launch(
                "quantise",
                (blocks(n_pixels, PIXEL_THREADS), n),
                PIXEL_THREADS,
                *flat,
                gains,
                *greys,
            )
        return Prepared(greys[0], greys[1], flags)

    def infer(self, network: Network, inputs: BackendArray) -> list[BackendArray]:
        cupy, launch, n = self._cupy, self._kernels.launch, len(inputs)
        with self._on_stream():
            tensors, weights = [self._activations(inputs)], iter(self._constant(_weights, network))
            for layer, shape in zip(
                network.layers, network.shapes(inputs.shape[1:])[1:], strict=True
            ):
                source, added = tensors[layer.source], tensors[layer.added]
                source = self._means(source) if layer.pools else source
                added_shape = (0, 0) if layer.added == NOTHING else added.shape[1:3]
                tensors.append(cupy.empty((n, *shape), np.int16))
                grid = blocks(shape[0] * shape[1], CONVOLVE_THREADS), shape[2] // CHANNEL_GROUP, n
                launch(
                    "convolve", grid, CONVOLVE_THREADS, source, *source.shape[1:],
                    next(weights), next(weights), len(layer.weights), layer.stride, layer.padding,
                    layer.shift, layer.floor, added, *added_shape, layer.added_scale,
                    *shape, tensors[-1],
                )  # fmt: skip
        return [tensors[number] for number in network.outputs]

    def _junk_log_odds(
        self, levels: tuple[Any, ...], sums: BackendArray, preparation: Preparation
    ) -> BackendArray:
        if not preparation.network:
            return self._cupy.empty(1, np.int16)
        launch, (n, height, width) = self._kernels.launch, levels[0].shape
        lines = self._cupy.empty((n, width + height), np.int32)
        features = self._cupy.empty((n, *sums.shape[2:], FEATURE_CHANNELS), np.int16)
        n_blocks = blocks(width + height, PIXEL_THREADS // WARP)
        launch("sum_lines", (n_blocks, n), PIXEL_THREADS, *levels, lines)
        launch(
            "block_features", (1, n), IMAGE_THREADS,
            sums, lines, height, width, preparation.cell_px, features,
        )  # fmt: skip
        return self.infer(preparation.network, features)[0]

    def _activations(self, inputs: BackendArray) -> BackendArray:
        if (inputs := self._on_card(inputs)).dtype != np.uint8:
            return inputs
        out = self._cupy.empty(inputs.shape, np.int16)
        self._kernels.launch(
            "centre_grey", blocks(out.size, GREY_THREADS), GREY_THREADS, inputs, out.size, out
        )
        return out

    def _means(self, tensor: BackendArray) -> BackendArray:
        n, rows, columns, n_channels = tensor.shape
        out = self._cupy.empty((n, 1, 1, n_channels), np.int16)
        self._kernels.launch("pool", (n_channels, n), POOL_THREADS, tensor, rows * columns, out)
        return out


def _rules_and_taps(preparation: Preparation) -> list[NDArray[np.int32]]:
    return [np.array(preparation.rules, np.int32).reshape(-1, 3), BLUR_TAPS.astype(np.int32)]


def _weights(network: Network) -> Iterator[NDArray[np.int32]]:
    for layer in network.layers:
        yield from (layer.weights.astype(np.int32), layer.bias)
