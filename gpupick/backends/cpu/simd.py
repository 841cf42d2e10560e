"""Vectors of eight integers for compiled code, in portable LLVM.

No loop of the scan would be auto-vectorised. After changing this file, delete `__pycache__`, as
Numba's cache of the scan does not notice.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, models, register_model

LANES = 8


class _Vector(numba.types.Type):
    """Eight int32 lanes, with wrapping arithmetic."""

    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR, _INT32 = _Vector(), ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(_INT32, LANES)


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


@intrinsic
def splat(_typing: Any, value: Any) -> Any:
    def build(builder: Any, value: Any) -> Any:
        first = builder.insert_element(_LLVM_VECTOR(None), value, _INT32(0))
        return builder.shuffle_vector(first, first, _LLVM_VECTOR(None))

    return _VECTOR(numba.int32), _emits(build)


@intrinsic
def add(_typing: Any, a: Any, b: Any) -> Any:
    return _VECTOR(a, b), _emits(ir.IRBuilder.add)


@intrinsic
def sub(_typing: Any, a: Any, b: Any) -> Any:
    return _VECTOR(a, b), _emits(ir.IRBuilder.sub)


@intrinsic
def mul(_typing: Any, a: Any, b: Any) -> Any:
    return _VECTOR(a, b), _emits(ir.IRBuilder.mul)


@intrinsic
def append_bit(_typing: Any, bits: Any, value: Any, span: Any) -> Any:
    """2 * bits + (0 <= value <= span)."""

    def build(builder: Any, bits: Any, value: Any, span: Any) -> Any:
        passes = builder.sext(builder.icmp_unsigned("<=", value, span), _LLVM_VECTOR)
        return builder.sub(builder.add(bits, bits), passes)

    return _VECTOR(bits, value, span), _emits(build)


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
def transpose(_typing: Any, source: Any, offset: Any, starts: Any, out: Any, index: Any) -> Any:
    """out[index + 8 * i + lane] = source[offset + starts[lane] + i], for i and lane below 8."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def vector_at(array: int, index: Any) -> Any:
            data = context.make_array(signature.args[array])(context, builder, arguments[array])
            return builder.bitcast(builder.gep(data.data, [index]), _LLVM_VECTOR.as_pointer())

        firsts = [builder.extract_value(arguments[2], lane) for lane in range(LANES)]
        rows = [builder.load(vector_at(0, builder.add(arguments[1], f)), align=4) for f in firsts]
        # Each round swaps one bit of the row's number with the same bit of the lane's.
        for bit in (4, 2, 1):
            low = _LLVM_VECTOR([i + (LANES - bit) * bool(i & bit) for i in range(LANES)])
            high = _LLVM_VECTOR([i + (LANES if i & bit else bit) for i in range(LANES)])
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], high if i & bit else low)
                for i in range(LANES)
            ]
        for i, row in enumerate(rows):
            at = builder.add(arguments[4], ir.IntType(64)(i * LANES))
            builder.store(row, vector_at(3, at), align=4)

    return numba.void(source, numba.int64, starts, out, numba.int64), build
