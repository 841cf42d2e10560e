"""Vectors of eight integers for compiled code, in portable LLVM.

They are explicit because the compiler auto-vectorises none of the scan's loops.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8


class _Vector(numba.types.Type):
    """Eight int32 lanes, with wrapping arithmetic."""

    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR, _INT32 = _Vector(), ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(_INT32, LANES)
_HALVES = ir.VectorType(ir.IntType(16), 2 * LANES)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


def _emits(build: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _context, builder, _signature, arguments: build(builder, *arguments)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


@intrinsic
def word(_typing: Any, array: Any, index: Any) -> Any:
    """The array's entry at a flat index."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = builder.load(_address(context, builder, signature, arguments))
        return builder.sext(word, ir.IntType(64))

    return numba.int64(array, numba.int64), build


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _LLVM_VECTOR.as_pointer()), align=4)

    return _VECTOR(array, numba.int64), build


@intrinsic
def store(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _LLVM_VECTOR.as_pointer()), align=4)

    return numba.void(array, numba.int64, _VECTOR), build


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_LLVM_VECTOR(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, _LLVM_VECTOR(None))


@intrinsic
def splat(_typing: Any, value: Any) -> Any:
    return _VECTOR(numba.int32), _emits(_splat)


def _lanewise(operation: Callable[..., Any], lanes: Any = _LLVM_VECTOR) -> Any:
    def build(builder: Any, *vectors: Any) -> Any:
        result = operation(builder, *(builder.bitcast(vector, lanes) for vector in vectors))
        return builder.bitcast(result, _LLVM_VECTOR)

    return intrinsic(lambda _typing, a, b: (_VECTOR(a, b), _emits(build)))


def _within(builder: Any, value: Any, span: Any) -> Any:
    return builder.sext(builder.icmp_unsigned("<=", value, span), value.type)


_ARITHMETIC = ir.IRBuilder.add, ir.IRBuilder.sub, ir.IRBuilder.mul, _within
# `within` is -1 where 0 <= value <= span, and else 0.
add, sub, mul, within = map(_lanewise, _ARITHMETIC)
# These treat each lane as two 16-bit numbers.
add_halves, sub_halves, mul_halves, within_halves = (_lanewise(one, _HALVES) for one in _ARITHMETIC)
bits_and, shift_right = _lanewise(ir.IRBuilder.and_), _lanewise(ir.IRBuilder.lshr)


@intrinsic
def lane_numbers(_typing: Any) -> Any:
    return _VECTOR(), _emits(lambda _: _LLVM_VECTOR(list(range(LANES))))


def _reducing(operation: str) -> Callable[..., Any]:
    def build(builder: Any, vector: Any) -> Any:
        name, kind = (
            f"llvm.vector.reduce.{operation}.v{LANES}i32",
            ir.FunctionType(_INT32, [_LLVM_VECTOR]),
        )
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.sext(builder.call(reduce, [vector]), ir.IntType(64))

    return _emits(build)


@intrinsic
def total(_typing: Any, vector: Any) -> Any:
    return numba.int64(vector), _reducing("add")


@intrinsic
def greatest(_typing: Any, vector: Any) -> Any:
    return numba.int64(vector), _reducing("smax")


@intrinsic
def where_at_least(_typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    def build(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.icmp_signed(">=", a, b), yes, no)

    return _VECTOR(a, b, yes, no), _emits(build)


@intrinsic
def permute(_typing: Any, values: Any, index: Any) -> Any:
    """values[index % 8]."""

    def build(builder: Any, values: Any, index: Any) -> Any:
        index, out = builder.and_(index, _LLVM_VECTOR([LANES - 1] * LANES)), _LLVM_VECTOR(None)
        for lane in map(_INT32, range(LANES)):
            value = builder.extract_element(values, builder.extract_element(index, lane))
            out = builder.insert_element(out, value, lane)
        return out

    return _VECTOR(values, index), _emits(build)


@intrinsic
def maximum(_typing: Any, a: Any, b: Any) -> Any:
    def build(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.icmp_signed(">", a, b), a, b)

    return _VECTOR(a, b), _emits(build)


@intrinsic
def lanes_above(_typing: Any, a: Any, b: Any) -> Any:
    """A bit for each lane in which a > b."""

    def build(builder: Any, a: Any, b: Any) -> Any:
        above = builder.icmp_signed(">", a, b)
        return builder.zext(builder.bitcast(above, ir.IntType(LANES)), ir.IntType(64))

    return numba.int64(a, b), _emits(build)


@intrinsic
def transpose_halves(
    _typing: Any, source: Any, offset: Any, starts: Any, shift: Any, out: Any, index: Any
) -> Any:
    """Put 16 bits of source[offset + starts[lane] + i] >> shift into out[index + 8 * i + lane].

    `i` and `lane` are below 8. The upper halves take the same from `starts[8 + lane]`.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def vector_at(array: int, index: Any) -> Any:
            data = context.make_array(signature.args[array])(context, builder, arguments[array])
            return builder.bitcast(builder.gep(data.data, [index]), _LLVM_VECTOR.as_pointer())

        firsts = [builder.extract_value(arguments[2], lane) for lane in range(2 * LANES)]
        rows = [builder.load(vector_at(0, builder.add(arguments[1], f)), align=4) for f in firsts]
        down = _splat(builder, arguments[3])
        up = builder.sub(_LLVM_VECTOR([16] * LANES), down)
        blend = ir.VectorType(_INT32, 2 * LANES)(
            [i + 2 * LANES * (i % 2) for i in range(2 * LANES)]
        )
        for i in range(LANES):
            pair = builder.lshr(rows[i], down), builder.shl(rows[LANES + i], up)
            both = builder.shuffle_vector(*(builder.bitcast(one, _HALVES) for one in pair), blend)
            rows[i] = builder.bitcast(both, _LLVM_VECTOR)
        # Each round swaps one bit of the row's number with the same bit of the lane's.
        for bit in (4, 2, 1):
            low = _LLVM_VECTOR([i + (LANES - bit) * bool(i & bit) for i in range(LANES)])
            high = _LLVM_VECTOR([i + (LANES if i & bit else bit) for i in range(LANES)])
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], high if i & bit else low)
                for i in range(LANES)
            ]
        for i, row in enumerate(rows):
            at = builder.add(arguments[5], ir.IntType(64)(i * LANES))
            builder.store(row, vector_at(4, at), align=4)

    return numba.void(source, numba.int64, starts, numba.int32, out, numba.int64), build
