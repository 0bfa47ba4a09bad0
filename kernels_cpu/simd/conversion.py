"""Conversions between the types of lanes, float16 included."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from kernels_cpu.jit.target import HAS_HALF
from kernels_cpu.simd.arithmetic import choose
from kernels_cpu.simd.core import I32, VectorType, call_llvm, constant, suffix


class _BitsType(types.Integer):
    """The bits of a 16-bit float, for which Numba has no type on the CPU."""

    def __init__(self, name: str) -> None:
        super().__init__(name, bitwidth=16, signed=False)

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return context.can_convert(other, types.uint16)


register_model(_BitsType)(models.IntegerModel)
HALF, BFLOAT = _BitsType("half"), _BitsType("bfloat")
# By the character code of the NumPy type.
STORAGE = {
    "B": types.uint8,
    "H": types.uint16,
    "h": types.int16,
    "e": HALF,
    "V": BFLOAT,
    "f": types.float32,
    "d": types.float64,
}

_FLOAT, _I16 = ir.FloatType(), ir.IntType(16)
_DROPPED_BITS = 13  # float32 has 23 bits of mantissa, and float16 has 10.
_REBIAS = (127 - 15) << 23
_HALF_INFINITY, _HALF_NAN, _HALF_SMALLEST_NORMAL = 0x7C00, 0x7E00, 0x0400
_FLOAT_INFINITY, _FLOAT_NAN = 0x7F800000, 0x7FC00000


class _HalfType(ir.Type):
    def _to_string(self) -> str:
        return "half"


def _like(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count)


def _half_to_float(builder: Any, half: Any) -> Any:
    floats = _like(half, _FLOAT)
    if HAS_HALF:
        return builder.fpext(builder.bitcast(half, _like(half, _HalfType())), floats)
    bits = builder.zext(half, _like(half, I32))
    size = builder.and_(bits, constant(bits, 0x7FFF))
    shifted = builder.shl(size, constant(bits, _DROPPED_BITS))
    whole = builder.sitofp(size, floats)
    subnormal = builder.bitcast(builder.fmul(whole, constant(whole, 2.0**-24)), bits.type)
    result = builder.or_(shifted, constant(bits, _FLOAT_INFINITY))
    normal = builder.add(shifted, constant(bits, _REBIAS))
    for limit, smaller in ((_HALF_INFINITY, normal), (_HALF_SMALLEST_NORMAL, subnormal)):
        result = choose(builder, types.int32, "<", size, constant(bits, limit), smaller, result)
    sign = builder.shl(builder.xor(bits, size), constant(bits, 16))
    return builder.bitcast(builder.or_(result, sign), floats)


def _float_to_half(builder: Any, value: Any) -> Any:
    if HAS_HALF:
        half = builder.fptrunc(value, _like(value, _HalfType()))
        return builder.bitcast(half, _like(value, _I16))
    bits = builder.bitcast(value, _like(value, I32))
    size = builder.and_(bits, constant(bits, 0x7FFFFFFF))
    # Beside 0.5, float32 has the spacing of float16's subnormals, so the addition rounds to them.
    beside_half = builder.fadd(builder.bitcast(size, value.type), constant(value, 0.5))
    subnormal = builder.and_(builder.bitcast(beside_half, bits.type), constant(bits, 0x7FF))
    # Add just under half a step, and one more if odd, so that ties go to even.
    odd = builder.and_(builder.lshr(size, constant(bits, _DROPPED_BITS)), constant(bits, 1))
    rounded = builder.add(builder.add(size, odd), constant(bits, 0xFFF - _REBIAS))
    result = constant(bits, _HALF_NAN)
    for limit, smaller in (
        (_FLOAT_INFINITY + 1, constant(bits, _HALF_INFINITY)),
        ((_HALF_INFINITY << _DROPPED_BITS) + _REBIAS, builder.lshr(rounded, constant(bits, 13))),
        ((_HALF_SMALLEST_NORMAL << _DROPPED_BITS) + _REBIAS, subnormal),
    ):
        result = choose(builder, types.int32, "<", size, constant(bits, limit), smaller, result)
    sign = builder.lshr(builder.xor(bits, size), constant(bits, 16))
    return builder.trunc(builder.or_(result, sign), _like(value, _I16))


def _bfloat_to_float(builder: Any, bfloat: Any) -> Any:
    bits = builder.zext(bfloat, _like(bfloat, I32))
    return builder.bitcast(builder.shl(bits, constant(bits, 16)), _like(bfloat, _FLOAT))


def _float_to_bfloat(builder: Any, value: Any) -> Any:
    """It is the upper half of a float32. Ties go to even, and NaN must not carry over to zero."""
    bits = builder.bitcast(value, _like(value, I32))
    odd = builder.and_(builder.lshr(bits, constant(bits, 16)), constant(bits, 1))
    rounded = builder.add(builder.add(bits, odd), constant(bits, 0x7FFF))
    kept = choose(builder, types.float32, "==", value, value, rounded, constant(bits, _FLOAT_NAN))
    return builder.trunc(builder.lshr(kept, constant(bits, 16)), _like(value, _I16))


def emit_convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if source == HALF:
        value, source = _half_to_float(builder, value), types.float32
    if source == BFLOAT:
        value, source = _bfloat_to_float(builder, value), types.float32
    if source == target:
        return value
    wanted = _like(value, context.get_value_type(target))
    wider = target.bitwidth > source.bitwidth
    match isinstance(source, types.Float), isinstance(target, types.Float):
        case True, True:
            return (builder.fpext if wider else builder.fptrunc)(value, wanted)
        case True, False:
            return builder.fptosi(value, wanted)
        case False, True:
            return (builder.sitofp if source.signed else builder.uitofp)(value, wanted)
    extend = builder.sext if source.signed else builder.zext
    return (extend if wider else builder.trunc)(value, wanted)


def emit_narrow(context: Any, builder: Any, value: Any, target: Any) -> Any:
    if target == HALF:
        return _float_to_half(builder, value)
    if target == BFLOAT:
        return _float_to_bfloat(builder, value)
    if isinstance(target, types.Float):
        return emit_convert(context, builder, value, types.float32, target)
    # The first limit keeps the conversion from overflowing. The integer clamp that follows is the
    # pattern from which LLVM makes one saturating pack.
    value = choose(builder, types.float32, "<", value, constant(value, 2.0**24))
    integers = _like(value, I32)
    whole = call_llvm(
        builder, f"llvm.lrint.{suffix(integers)}.{suffix(value.type)}", integers, value
    )
    whole = choose(builder, types.int32, ">", whole, constant(whole, target.minval))
    whole = choose(builder, types.int32, "<", whole, constant(whole, target.maxval))
    return builder.trunc(whole, _like(value, context.get_value_type(target)))


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Change type as C does: floats are cut towards zero, and must fit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_convert(context, builder, arguments[0], vector.dtype, dtype.instance_type)

    return VectorType(dtype.instance_type, vector.lanes)(vector, dtype), generate


@intrinsic
def narrow(_: Any, floats: Any, dtype: Any) -> Any:
    """float32 to a type of pixel: rounded to nearest, and saturated if that is an integer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_narrow(context, builder, arguments[0], dtype.instance_type)

    return VectorType(dtype.instance_type, floats.lanes)(floats, dtype), generate
