"""The specification of every backend, in plain NumPy: short and slow."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.frames import FRACTION_BITS, NEUTRAL_GREY, ONE_PIXEL, Frames
from gpupick.backends.integral_image import feature_values, integrate
from gpupick.backends.network import ACTIVATION_LIMIT, NOTHING, POOLED_GAIN, Network
from gpupick.backends.protocol import Cascade, FeatureBins, Splits, hit_score, quarter_turned
from gpupick.backends.shrinking import Taps
from gpupick.backends.workers import Workers


class ReferenceBackend:
    """See `protocol.Backend` for what each method takes and returns."""

    name = "reference"
    batch_size = 1

    def __init__(self, threads: int | None = None) -> None:
        self.workers = Workers(threads)

    def describe(self) -> str:
        return f"NumPy {np.__version__}"

    def shrink(self, image: Any, rows: Taps, columns: Taps) -> NDArray[np.float32]:
        pixels = (image if isinstance(image, np.ndarray) else image.get()).astype(np.float32)
        return np.ascontiguousarray(_sum_rows(_sum_rows(pixels, rows).T, columns).T)

    def tables(self, images: NDArray[np.uint8], frames: Frames) -> NDArray[np.uint32]:
        shape = frames.table_shape[0] - 1, frames.table_shape[1] - 1
        return integrate(np.stack([turned(images, at, shape) for at in frames.placement], axis=1))

    def scan(
        self, tables: NDArray[np.uint32], frames: Frames, cascade: Cascade
    ) -> NDArray[np.uint32]:
        height, width = frames.image_shape
        hits = np.zeros((len(tables), height, width), np.uint32)
        for image, orientation in np.ndindex(len(tables), frames.orientations.count):
            turns, frame = divmod(orientation, frames.orientations.per_quarter)
            v, u = np.indices(frames.grid_shape)[:, :: frames.stride, :: frames.stride].reshape(
                2, -1
            )
            x, y = _nearest_pixels(*_centres(frames, frame, u, v))
            inside = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
            kept, score = _survivors(tables[image, frame], u[inside], v[inside], cascade, turns)
            hit = ((score + protocol.SCORE_LIMIT + 1) << protocol.ORIENTATION_BITS) - 1
            at = y[inside[kept]], x[inside[kept]]
            np.maximum.at(hits[image], at, (hit - orientation).astype(np.uint32))
        return hits

    def peaks(self, hits: NDArray[np.uint32], radius_px: float) -> NDArray[np.int64]:
        reach = max(int(radius_px), protocol.CENTROID_REACH_PX)
        padded = np.pad(hits, ((0, 0), (reach, reach), (reach, reach))).astype(np.int64)
        image, y, x = np.nonzero(padded)
        for dy, dx in np.indices((2 * reach + 1,) * 2).reshape(2, -1).T - reach:
            if dx * dx + dy * dy <= radius_px * radius_px:
                own, other = padded[image, y, x], padded[image, y + dy, x + dx]
                unbeaten = own > other if (dy, dx) < (0, 0) else own >= other
                image, y, x = image[unbeaten], y[unbeaten], x[unbeaten]
        hit, near = padded[image, y, x], protocol.CENTROID_REACH_PX
        sums = np.zeros((3, len(hit)), np.int64)
        for dy, dx in np.indices((2 * near + 1,) * 2).reshape(2, -1).T - near:
            below = hit_score(hit) - hit_score(padded[image, y + dy, x + dx])
            sums += np.outer(
                [1, dx, dy], protocol.CENTROID_DROP - below.clip(0, protocol.CENTROID_DROP)
            )
        return np.stack([image, y - reach, x - reach, hit, *sums], axis=1)

    def candidates(
        self, tables: NDArray[np.uint32], frames: Frames, cascade: Cascade
    ) -> NDArray[np.int32]:
        (height, width), rows = frames.image_shape, []
        for image, orientation in np.ndindex(len(tables), frames.orientations.count):
            turns, frame = divmod(orientation, frames.orientations.per_quarter)
            v, u = np.indices(frames.grid_shape)
            response = _response(tables[image, frame], u, v, cascade, turns)
            x, y = _nearest_pixels(*_centres(frames, frame, u, v))
            inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
            v, u = np.argwhere(inside[1:-1, 1:-1]).T + 1
            is_maximum = np.ones(len(u), bool)
            for dv, du in np.indices((3, 3)).reshape(2, -1).T - 1:
                own, other = response[v, u], response[v + dv, u + du]
                is_maximum &= own > other if (dv, du) < (0, 0) else own >= other
            listed = np.flatnonzero(is_maximum | (u % frames.stride + v % frames.stride == 0))
            kept, score = _survivors(tables[image, frame], u[listed], v[listed], cascade, turns)
            v, u, is_maximum = v[listed[kept]], u[listed[kept]], is_maximum[listed[kept]]
            along = is_maximum * _vertex(response[v, u - 1], response[v, u], response[v, u + 1])
            down = is_maximum * _vertex(response[v - 1, u], response[v, u], response[v + 1, u])
            x, y = _centres(frames, frame, u + along, v + down)
            window = v * frames.grid_shape[1] + u
            rows.append(np.stack(np.broadcast_arrays(image, orientation, window, score, x, y), 1))
        return np.concatenate(rows).astype(np.int32)

    def feature_bins(
        self, windows: NDArray[np.uint8], boxes: NDArray[np.int32], n_bins: int
    ) -> FeatureBins:
        tables = np.ascontiguousarray(np.moveaxis(integrate(windows), 0, -1))
        bins = np.empty((*boxes.shape[:2], len(windows)), np.uint8)
        low, step = np.empty((2, len(boxes)), np.int32)
        for i, copies in enumerate(boxes):
            values = np.array([feature_values(tables, copy, 0, 0) for copy in copies])
            low[i], step[i] = values.min(), np.ptp(values) // n_bins + 1
            bins[i] = (values - low[i]) // step[i]
        return FeatureBins(bins, low, step, n_bins)

    def best_splits(
        self,
        matrix: FeatureBins,
        derivatives: NDArray[np.int32],
        candidates: NDArray[np.int32],
        damping: float,
    ) -> Splits:
        n_bins, leaf = matrix.n_bins, np.zeros(matrix.bins.shape[1:], np.int64)
        features, bounds = [], []
        for level, open_features in enumerate(candidates):
            gains = np.zeros((len(open_features), n_bins))
            for gain, feature in zip(gains, open_features, strict=True):
                sums = _histograms(
                    leaf * n_bins + matrix.bins[feature], derivatives, n_bins << level
                )
                for g, h in np.moveaxis(sums.reshape(2, -1, n_bins).cumsum(axis=2), 1, 0):
                    gain += g * g / (h + damping) + (g[-1] - g) ** 2 / (h[-1] - h + damping)
            best, cut = divmod(int(gains.argmax()), n_bins)
            features.append(open_features[best])
            bounds.append((0, cut))
            leaf = 2 * leaf + (matrix.bins[features[-1]] <= cut)
        return Splits(
            np.array(features, np.int32), np.array(bounds, np.int32), leaf.astype(np.uint8)
        )

    def best_interval(self, matrix: FeatureBins, weights: NDArray[np.int32]) -> Splits:
        fits = [_discriminant(*_histograms(bins, weights, matrix.n_bins)) for bins in matrix.bins]
        best = int(np.argmin([error for error, _, _ in fits]))
        _, low, high = fits[best]
        leaf = (matrix.bins[best] >= low) & (matrix.bins[best] <= high)
        bounds = np.array([[low, high]], np.int32)
        return Splits(np.array([best], np.int32), bounds, leaf.astype(np.uint8))

    def infer(self, network: Network, inputs: NDArray[np.int16]) -> list[NDArray[np.int16]]:
        tensors = [inputs.astype(np.int64)]
        for layer, (rows, columns, _) in zip(
            network.layers, network.shapes(inputs.shape)[1:], strict=True
        ):
            source, side, step = tensors[layer.source], len(layer.weights), layer.stride
            if layer.pools:
                mean = POOLED_GAIN * source.sum((0, 1), keepdims=True) // source[..., 0].size
                source = np.minimum(mean, ACTIVATION_LIMIT)
            # Sums of 32 bits are exact in float64, whose products are far quicker.
            padded = np.pad(source.astype(np.float64), [(layer.padding, side)] * 2 + [(0, 0)])
            sums = layer.bias + sum(
                padded[y::step, x::step][:rows, :columns] @ layer.weights[y, x]
                for y, x in np.ndindex(side, side)
            )
            out = sums.astype(np.int64) >> layer.shift
            if layer.added != NOTHING:
                added = tensors[layer.added]
                y, x = np.indices((rows, columns)) >> layer.added_scale
                out += added[y.clip(max=added.shape[0] - 1), x.clip(max=added.shape[1] - 1)]
            tensors.append(out.clip(layer.floor, ACTIVATION_LIMIT))
        return [tensors[number].astype(np.int16) for number in network.outputs]

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array


def turned(
    images: NDArray[np.uint8], placement: NDArray[np.int32], shape_yx: tuple[int, int]
) -> NDArray[np.uint8]:
    """Sample (..., h, w) images bilinearly, with 8-bit weights, on a turned grid."""
    v, u = np.indices(shape_yx)
    x, y = _position(placement, u, v)
    border = [(0, 0)] * (images.ndim - 2) + [(1, 1), (1, 1)]
    padded = np.pad(images, border, constant_values=NEUTRAL_GREY).astype(np.int64)
    right, down = (x >> 8) & 255, (y >> 8) & 255
    total = np.full((*images.shape[:-2], *shape_yx), 1 << 15)
    for dy, weight_y in ((0, 256 - down), (1, down)):
        for dx, weight_x in ((0, 256 - right), (1, right)):
            row = np.clip((y >> FRACTION_BITS) + dy + 1, 0, padded.shape[-2] - 1)
            column = np.clip((x >> FRACTION_BITS) + dx + 1, 0, padded.shape[-1] - 1)
            total += weight_y * weight_x * padded[..., row, column]
    return (total >> 16).astype(np.uint8)


def _position(placement: NDArray[np.int32], u: Any, v: Any) -> tuple[Any, Any]:
    x, y, cos, sin = placement.tolist()
    exact = x + u * cos - v * sin, y + u * sin + v * cos
    return np.floor(exact[0]).astype(np.int64), np.floor(exact[1]).astype(np.int64)


def _centres(frames: Frames, frame: int, u: Any, v: Any) -> tuple[Any, Any]:
    """Return where in the image the windows that start at [v, u] are centred, in fixed point."""
    half = (frames.window_px - 1) / 2
    return _position(frames.placement[frame], u + half, v + half)


def _nearest_pixels(x: Any, y: Any) -> tuple[Any, Any]:
    return (x + ONE_PIXEL // 2) >> FRACTION_BITS, (y + ONE_PIXEL // 2) >> FRACTION_BITS


def _vertex(before: Any, own: Any, after: Any) -> Any:
    """Return how far past the middle one of three values their parabola peaks, in pixels."""
    rise, bend = own - before, np.maximum(2 * own - before - after, 1)
    steps = ((rise << protocol.SUBPIXEL_BITS) + bend // 2) // bend
    return steps / (1 << protocol.SUBPIXEL_BITS) - 0.5


def _response(
    table: NDArray[np.uint32], u: NDArray[Any], v: NDArray[Any], cascade: Cascade, turns: int
) -> NDArray[np.int64]:
    """Return the template's scores before its ceiling."""
    boxes = quarter_turned(cascade.template.boxes, cascade.window_px, turns)
    return np.full(u.shape, cascade.template.bias, np.int64) + feature_values(table, boxes, u, v)


def _survivors(
    table: NDArray[np.uint32], u: NDArray[Any], v: NDArray[Any], cascade: Cascade, turns: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return which windows pass every stage, and their scores."""
    boxes = quarter_turned(cascade.boxes, cascade.window_px, turns)
    trees, stages = cascade.trees, cascade.stages
    kept, start = np.arange(len(u)), 0
    score = np.minimum(_response(table, u, v, cascade, turns), cascade.template.ceiling)
    for end, floor, restart in zip(stages.end, stages.floor, stages.restart, strict=True):
        if restart:
            score[:] = 0
        for tree in range(start, end):
            leaf = np.zeros(len(u), np.int64)
            for feature, (low, high) in zip(trees.feature[tree], trees.bounds[tree], strict=True):
                values = feature_values(table, boxes[feature], u, v)
                leaf = 2 * leaf + ((low <= values) & (values <= high))
            score += trees.leaves[tree, leaf]
        passed = score >= floor
        kept, score, u, v, start = kept[passed], score[passed], u[passed], v[passed], end
    return kept, score


def _sum_rows(image: NDArray[np.float32], taps: Taps) -> NDArray[np.float32]:
    out = np.zeros((len(taps.first), image.shape[1]), np.float32)
    for k, weights in enumerate(taps.weights.T):
        used = k < taps.length
        out[used] += weights[used, None] * image[taps.first[used] + k]
    return out


def _histograms(slots: NDArray[Any], pairs: NDArray[np.int32], size: int) -> NDArray[np.float64]:
    """Return (2, size) sums of (n, 2) pairs over (n_copies, n) slots. They are exact."""
    return np.array([np.bincount(slots.ravel(), np.tile(w, len(slots)), size) for w in pairs.T])


def _discriminant(
    positive: NDArray[np.float64], negative: NDArray[np.float64]
) -> tuple[float, int, int]:
    """Fit a Gaussian to each histogram; return the error and the narrower one's interval."""
    bins, fits = np.arange(len(positive), dtype=np.float64), []
    for weights in (positive, negative):
        total = max(weights.sum(), 1.0)
        mean = (weights * bins).sum() / total
        variance = (weights * bins * bins).sum() / total - mean * mean + 1 / 12  # a bin's own
        fits.append((variance, mean, total))
    if fits[1][0] < fits[0][0]:
        positive, negative, fits = negative, positive, fits[::-1]
    (variance, mean, total), (wide_variance, wide_mean, wide_total) = fits
    lead = _log(total * total * wide_variance / (wide_total * wide_total * variance))
    wins = np.flatnonzero(
        (bins - mean) ** 2 / variance - (bins - wide_mean) ** 2 / wide_variance <= lead
    )
    low, high = (int(wins[0]), int(wins[-1])) if len(wins) else (0, len(bins) - 1)
    wrong = positive.sum() - positive[low : high + 1].sum() + negative[low : high + 1].sum()
    return min(wrong, positive.sum() + negative.sum() - wrong), low, high


def _log(value: float) -> float:
    """A logarithm from + - * / alone, since library logarithms differ between processors."""
    fraction, exponent = math.frexp(value)
    ratio = (fraction - 1) / (fraction + 1)
    series = 0.0
    for odd in range(19, 0, -2):
        series = series * ratio * ratio + 1 / odd
    return 2 * ratio * series + exponent * 0.6931471805599453
