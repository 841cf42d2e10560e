"""Runs a whole network in one compiled call. Reference: `reference.inference`.

All tensors lie in one buffer, each inside a margin of zeros, so no loop tests for an edge.
"""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from gpupick.backends.network import ACTIVATION_LIMIT, CHANNEL_GROUP, NOTHING, POOLED_GAIN, Network
from gpupick.compiling import compiled, helper

_MARGIN = 3  # enough for kernels of up to 6 x 6
_PIXELS = 8  # convolved at a time, so that their sums stay in registers

_INT16, _INT32, _INT64 = map(ir.IntType, (16, 32, 64))
_SUMS = ir.VectorType(_INT32, CHANNEL_GROUP)
_ACTIVATIONS = ir.VectorType(_INT16, CHANNEL_GROUP)
_PAIRS = ir.VectorType(_INT16, 2 * CHANNEL_GROUP)


class _Program(NamedTuple):
    """A network laid out for `_run`.

    Each row of `tensors` is (start, row step, rows, columns, channels). The last tensor is scratch
    space for pooled means.
    """

    tensors: NDArray[np.int64]
    layers: NDArray[np.int64]
    weights: NDArray[np.int16]
    biases: NDArray[np.int32]
    size: int


def infer(network: Network, inputs: NDArray[np.int16]) -> list[NDArray[np.int16]]:
    program = _program(network, inputs.shape)
    buffer = np.zeros(program.size, np.int16)

    def tensor(number: int) -> NDArray[np.int16]:
        start, row_step, rows, columns, channels = program.tensors[number].tolist()
        lines = buffer[start : start + rows * row_step].reshape(rows, -1, channels)
        return lines[:, :columns]

    tensor(0)[:] = inputs
    _run(buffer, *program[:4])
    return [tensor(number).copy() for number in network.outputs]


@functools.lru_cache(maxsize=32)
def _program(network: Network, input_shape: tuple[int, ...]) -> _Program:
    shapes, tensors, size = network.shapes(input_shape), [], 0
    most_channels = max(shape[2] for shape in shapes)
    for rows, columns, channels in [*shapes, (1, 1, most_channels)]:
        row_step = (columns + _MARGIN) * channels  # neighbouring rows share a margin
        tensors.append((size + _MARGIN * (row_step + channels), row_step, rows, columns, channels))
        size += (rows + 2 * _MARGIN + 1) * row_step
    # The last group of pixels reads past the row's end, so pad the buffer. Those sums are unused.
    return _Program(np.array(tensors), *_packed(network), size + 4 * _PIXELS * most_channels)


@functools.lru_cache(maxsize=4)
def _packed(network: Network) -> tuple[NDArray[np.int64], NDArray[np.int16], NDArray[np.int32]]:
    """Order the weights by group of outputs, pair of inputs, output, and member of the pair."""
    layers = [
        (len(a.weights), a.padding, a.stride, a.shift, a.floor,
         a.source, a.pools, a.added, a.added_scale)
        for a in network.layers
    ]  # fmt: skip
    weights = [
        a.weights.reshape(-1, 2, len(a.bias) // CHANNEL_GROUP, CHANNEL_GROUP).transpose(2, 0, 3, 1)
        for a in network.layers
    ]
    biases = [layer.bias for layer in network.layers]
    return np.array(layers), np.concatenate(weights, axis=None), np.concatenate(biases)


@compiled
def _run(
    buffer: NDArray[np.int16],
    tensors: NDArray[np.int64],
    layers: NDArray[np.int64],
    weights: NDArray[np.int16],
    biases: NDArray[np.int32],
) -> None:
    sums, first_weight, first_bias = np.empty(_PIXELS * CHANNEL_GROUP, np.int32), 0, 0
    for number in range(len(layers)):
        side, padding, stride, shift, floor, source, pools, added, scale = layers[number]
        start, row_step, _, _, n_inputs = tensors[source]
        if pools:
            start = tensors[-1, 0]
            _pool(buffer, tensors[source], start)
        start -= padding * (row_step + n_inputs)
        out, out_step, rows, columns, n_outputs = tensors[number + 1]
        other, other_step, other_rows, other_columns, _ = tensors[added]
        for y in range(rows):
            other_row = other + min(y >> scale, other_rows - 1) * other_step
            for group in range(0, n_outputs, CHANNEL_GROUP):
                for left in range(0, columns, _PIXELS):
                    _convolve(
                        buffer, start + stride * (y * row_step + left * n_inputs),
                        stride * n_inputs, row_step, side, side * n_inputs // 2,
                        weights, first_weight + group * side * side * n_inputs,
                        biases, first_bias + group, sums,
                    )  # fmt: skip
                    for x in range(left, min(left + _PIXELS, columns)):
                        addend = other_row + min(x >> scale, other_columns - 1) * n_outputs + group
                        if added == NOTHING:
                            addend = tensors[-1, 0] - CHANNEL_GROUP  # zeros, in a margin
                        at = out + y * out_step + x * n_outputs + group
                        _activate(
                            sums, (x - left) * CHANNEL_GROUP, shift, floor, buffer, addend, at
                        )
        first_weight += side * side * n_inputs * n_outputs
        first_bias += n_outputs


@helper
def _pool(buffer: NDArray[np.int16], tensor: NDArray[np.int64], out: int) -> None:
    start, row_step, rows, columns, channels = tensor
    down = np.zeros(columns * channels, np.int32)
    for y in range(rows):
        line = buffer[start + y * row_step :]
        for i in range(len(down)):
            down[i] += line[i]
    for channel in range(channels):
        total = 0
        for x in range(columns):
            total += down[x * channels + channel]
        buffer[out + channel] = min(POOLED_GAIN * total // (rows * columns), ACTIVATION_LIMIT)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, to: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), to.as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_SUMS(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, _SUMS(None))


def _dot_pairs(builder: Any, a: Any, b: Any) -> Any:
    """Multiply 16-bit lanes, and add adjacent pairs. LLVM compiles this to one instruction."""
    wide = ir.VectorType(_INT32, 2 * CHANNEL_GROUP)
    products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
    even, odd = (_SUMS(list(range(first, 2 * CHANNEL_GROUP, 2))) for first in (0, 1))
    return builder.add(
        *(builder.shuffle_vector(products, products, lanes) for lanes in (even, odd))
    )


@intrinsic
def _convolve(
    _typing: Any, buffer: Any, corner: Any, pixel_step: Any, row_step: Any, side: Any, n_pairs: Any,
    weights: Any, first_weight: Any, biases: Any, first_bias: Any, sums: Any,
) -> Any:  # fmt: skip
    """Fill `sums` for a few pixels of a row and one group of outputs."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def at(array: int, index: Any, to: Any) -> Any:
            return _pointer(context, builder, signature.args[array], arguments[array], index, to)

        _, corner, pixel_step, row_step, side, n_pairs, _, first_weight, _, first_bias, _ = (
            arguments
        )
        bias = builder.load(at(8, first_bias, _SUMS), align=4)
        totals = [cgutils.alloca_once_value(builder, bias) for _ in range(_PIXELS)]
        first = at(6, first_weight, _PAIRS)
        with cgutils.for_range(builder, side) as row:
            line = builder.add(corner, builder.mul(row.index, row_step))
            pixels = [
                at(0, builder.add(line, builder.mul(_INT64(i), pixel_step)), _INT32)
                for i in range(_PIXELS)
            ]
            own = builder.gep(first, [builder.mul(row.index, n_pairs)])
            with cgutils.for_range(builder, n_pairs) as pair:
                weight = builder.load(builder.gep(own, [pair.index]), align=2)
                for pixel, total in zip(pixels, totals, strict=True):
                    inputs = builder.load(builder.gep(pixel, [pair.index]), align=2)
                    term = _dot_pairs(
                        builder, builder.bitcast(_splat(builder, inputs), _PAIRS), weight
                    )
                    builder.store(builder.add(builder.load(total), term), total)
        for i, total in enumerate(totals):
            builder.store(builder.load(total), at(10, _INT64(i * CHANNEL_GROUP), _SUMS), align=4)

    index = numba.int64
    return numba.void(buffer, *[index] * 5, weights, index, biases, index, sums), build


@intrinsic
def _activate(
    _typing: Any, sums: Any, first: Any, shift: Any, floor: Any, buffer: Any, addend: Any, out: Any
) -> Any:
    """Shift one pixel's group of sums, add the activations at `addend`, clip, and store."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def at(array: int, index: Any, to: Any) -> Any:
            return _pointer(context, builder, signature.args[array], arguments[array], index, to)

        _, first, shift, floor, _, addend, out = arguments
        value = builder.ashr(builder.load(at(0, first, _SUMS), align=4), _splat(builder, shift))
        added = builder.load(at(4, addend, _ACTIVATIONS), align=2)
        value = builder.add(value, builder.sext(added, _SUMS))
        for beyond, bound in (("<", floor), (">", _INT32(ACTIVATION_LIMIT))):
            bounds = _splat(builder, bound)
            value = builder.select(builder.icmp_signed(beyond, value, bounds), bounds, value)
        builder.store(builder.trunc(value, _ACTIVATIONS), at(4, out, _ACTIVATIONS), align=2)

    index = numba.int64
    return numba.void(sums, index, numba.int32, numba.int32, buffer, index, index), build
