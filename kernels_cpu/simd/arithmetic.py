"""Lane-by-lane arithmetic. A number next to a vector takes the vector's type, never the reverse."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, type_callable

from kernels_cpu.simd.core import (
    I32,
    PointerType,
    VectorType,
    call_llvm,
    emit_broadcast,
    fence,
    shuffle,
    suffix,
)

# A product and a sum may fuse. Unlike the other fast-math flags, this keeps NaN and infinity.
_CONTRACT = ("contract",)


def _common_type(operands: tuple[Any, ...]) -> VectorType | None:
    vectors = {each for each in operands if isinstance(each, VectorType)}
    if len(vectors) == 1 and all(isinstance(each, VectorType | types.Number) for each in operands):
        return vectors.pop()
    return None


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation that turns numbers into vectors, then calls `emit(builder, dtype, ...)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = signature.return_type
        operands = list(arguments)
        for index, kind in enumerate(signature.args):
            if kind != vector:
                number = context.cast(builder, operands[index], kind, vector.dtype)
                operands[index] = emit_broadcast(builder, number, vector.lanes)
        return emit(builder, vector.dtype, *operands)

    return generate


def _typed(emit: Callable[..., Any], *operands: Any) -> Any:
    vector = _common_type(operands)
    return vector and (vector(*map(types.unliteral, operands)), _lanewise(emit))


def _define_operator(name: str, on_floats: str | None, on_signed: str, on_unsigned: str) -> None:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return getattr(builder, str(on_floats))(left, right, flags=_CONTRACT)
        return getattr(builder, on_signed if dtype.signed else on_unsigned)(left, right)

    for function in (getattr(operator, name), getattr(operator, "i" + name.rstrip("_"))):
        type_callable(function)(lambda _: lambda left, right: _common_type((left, right)))
        for pair in ((VectorType,) * 2, (VectorType, types.Number), (types.Number, VectorType)):
            lower_builtin(function, *pair)(_lanewise(emit))


_define_operator("add", "fadd", "add", "add")
_define_operator("sub", "fsub", "sub", "sub")
_define_operator("mul", "fmul", "mul", "mul")
_define_operator("truediv", "fdiv", "sdiv", "udiv")  # Truncates integers, as in C.
_define_operator("lshift", None, "shl", "shl")
_define_operator("rshift", None, "ashr", "lshr")
_define_operator("and_", None, "and_", "and_")


@type_callable(operator.add)
def _type_pointer_sum(_: Any) -> Any:
    def typer(base: Any, count: Any) -> Any:
        return base if isinstance(base, PointerType) and isinstance(count, types.Integer) else None

    return typer


@lower_builtin(operator.add, PointerType, types.Integer)
def _pointer_sum(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    count = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(arguments[0], [count])


def choose(builder: Any, dtype: Any, test: str, left: Any, right: Any, *choices: Any) -> Any:
    """IR for `choices[0] if left <test> right else choices[1]`; by default, left or right."""
    if isinstance(dtype, types.Float):
        compare = builder.fcmp_ordered
    else:
        compare = builder.icmp_signed if dtype.signed else builder.icmp_unsigned
    return builder.select(compare(test, left, right), *(choices or (left, right)))


@intrinsic
def minimum(_: Any, value: Any, limit: Any) -> Any:
    """The smaller of each pair. NaN gives `limit`, so a clamped value is safe as an index."""
    return _typed(lambda builder, dtype, *pair: choose(builder, dtype, "<", *pair), value, limit)


@intrinsic
def maximum(_: Any, value: Any, limit: Any) -> Any:
    """The larger of each pair. NaN gives `limit`."""
    return _typed(lambda builder, dtype, *pair: choose(builder, dtype, ">", *pair), value, limit)


def _where(test: str) -> Any:
    def emit(builder: Any, dtype: Any, *operands: Any) -> Any:
        return choose(builder, dtype, test, *operands)

    return intrinsic(lambda _, left, right, then, other: _typed(emit, left, right, then, other))


# Each takes (left, right, then, otherwise). A comparison with NaN gives `otherwise`.
where_less, where_equal = _where("<"), _where("==")


@intrinsic
def unfused_product(_: Any, left: Any, right: Any) -> Any:
    """A product that is rounded before it is used, as in NumPy. For choosing bins."""
    # Leaving out the flag is not enough: on Arm, a sum that may fuse takes any product with it.
    return _typed(lambda builder, _, *pair: fence(builder, builder.fmul(*pair)), left, right)


@intrinsic
def lerp(_: Any, start: Any, end: Any, fraction: Any) -> Any:
    def emit(builder: Any, _: Any, start: Any, end: Any, fraction: Any) -> Any:
        way = builder.fmul(builder.fsub(end, start), fraction, flags=_CONTRACT)
        return builder.fadd(start, way, flags=_CONTRACT)

    return _typed(emit, start, end, fraction)


def _unary(name: str) -> Any:
    def emit(builder: Any, _: Any, floats: Any) -> Any:
        return call_llvm(builder, f"llvm.{name}.{suffix(floats.type)}", floats.type, floats)

    return intrinsic(lambda _, floats: _typed(emit, floats))


floor, absolute, square_root = _unary("floor"), _unary("fabs"), _unary("sqrt")
nearest = _unary("rint")  # The nearest whole numbers, as floats. Ties go to the even one.


@intrinsic
def largest(_: Any, integers: Any) -> Any:
    """The largest of a vector's signed integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.smax.{suffix(arguments[0].type)}"
        return call_llvm(builder, name, arguments[0].type.element, *arguments)

    return integers.dtype(integers), generate


@intrinsic
def total(_: Any, floats: Any) -> Any:
    """The sum of a vector's lanes, by adding its halves again and again."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        while (half := sums.type.count // 2) > 0:
            halves = (shuffle(builder, sums, sums, range(i, i + half)) for i in (0, half))
            sums = builder.fadd(*halves)
        return builder.extract_element(sums, I32(0))

    return floats.dtype(floats), generate


@intrinsic
def bitcast(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits, as lanes of another type of the same width."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_value_type(dtype.instance_type)
        return builder.bitcast(arguments[0], ir.VectorType(element, vector.lanes))

    return VectorType(dtype.instance_type, vector.lanes)(vector, dtype), generate
