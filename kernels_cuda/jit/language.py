"""The types in which kernels are written: integers of a fixed width, pointers, and loops.

Numba widens every integer to 64 bits, which a GPU can only emulate. Here an `int` has 32 bits and
keeps them, as in C. A `Long` has 64, and a result is as wide as its widest operand. Literals adapt.
A sum or a product must not overflow: use `int64` first, or `step` for a pointer.

Numba's arrays would add wrap-around code to every index, so memory is reached through pointers,
which can be indexed and added to. A `range` over an `int` is never unrolled, and its step must be
positive unless it is made of constants.
"""

import operator
import re
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from llvmlite import ir

from kernels_cuda.jit.toolkit import (
    RefType,
    cgutils,
    define_typing,
    device_function,
    extending,
    iternext_impl,
    signature,
    types,
)

# Annotations, besides `int`, `float` and `bool`.
Long = Annotated[int, "64 bits"]
Bytes = Annotated[Any, "pointer to uint8"]
Ints = Annotated[Any, "pointer to int32"]
Longs = Annotated[Any, "pointer to int64"]
Floats = Annotated[Any, "pointer to float32"]
Doubles = Annotated[Any, "pointer to float64"]
Vector = Any  # A tuple of floats, of a length that the compiler knows.


class Whole(types.Type):
    def __init__(self, bitwidth: int) -> None:
        self.bitwidth = bitwidth
        super().__init__(f"Whole{bitwidth}")

    def unify(self, context: Any, other: Any) -> Any:
        return _widest(self, other)


class Pointer(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Pointer[{dtype}]")


class _Loop(types.SimpleIteratorType):
    def __init__(self, unroll: str, may_fall: bool = False) -> None:
        self.unroll, self.may_fall = unroll, may_fall
        super().__init__(f"Loop[{unroll}, {may_fall}]", INT)


INT, LONG = Whole(32), Whole(64)
BYTES = Pointer(types.uint8)
TYPES: dict[Any, Any] = {
    int: INT,
    Long: LONG,
    bool: types.boolean,
    float: types.float32,
    np.float64: types.float64,
    Bytes: BYTES,
    Ints: Pointer(INT),
    Longs: Pointer(LONG),
    Floats: Pointer(types.float32),
    Doubles: Pointer(types.float64),
}
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def device(function: Callable[..., Any]) -> Any:
    """Make a function callable from kernels. Python reaches the original as `.py_func`."""

    def adapt(kind: Any) -> Any:
        return INT if isinstance(kind, types.Integer) else types.unliteral(kind)

    return device_function(function, adapt)


def int32(value: Any) -> int:
    """Floats are cut towards zero, and must fit."""
    return int(value)


def int64(value: Any) -> int:
    return int(value)


def float32(value: Any) -> Any:
    """Write constants with this too: a bare `0.5` is a float64, and makes one of its result."""
    return np.float32(value)


def float64(value: Any) -> Any:
    return np.float64(value)


def unrolled(count: int) -> range:
    """`range`, unrolled completely if `count` is a constant or `fixed`. See `registers`."""
    return range(count)


# A loop's first block, which `_advance_loop` has named after the wish, and the test that ends it.
# Python needs an extra instruction to jump over a long body, which makes a block before that one.
_LOOP = re.compile(
    r'(?:^(?P<before>B\d+):\n  br label %"llvm\.loop.*\n)?'
    r"^(?P<head>(?P<wish>llvm\.loop\.unroll\.[a-z]+).*):\n(?:.*\n)*?(?P<test>  br i1 .*)",
    re.MULTILINE,
)


def mark_loops(module: str) -> str:
    """Say in a module's IR which loops to unroll and which not, as `#pragma unroll` would in C.

    LLVM reads the wish from the jump back. It may drop that jump and move the test into its place,
    so both carry it.
    """
    number = module.count("\n!") + 1  # No other metadata has this one, or any after it.
    for before, head, wish, test in _LOOP.findall(module):
        for jump in (f'br label %"{before or head}"', test):
            module = module.replace(f"{jump}\n", f"{jump}, !llvm.loop !{number}\n")
        module += f"\n!{number} = distinct !{{!{number}, !{number + 1}}}"
        module += f'\n!{number + 1} = !{{!"{wish}"}}'
        number += 2
    return module


# How the types are stored, and converted


@extending.register_model(Whole)
class _WholeModel(extending.core_models.PrimitiveModel):
    def __init__(self, models: Any, kind: Whole) -> None:
        super().__init__(models, kind, ir.IntType(kind.bitwidth))


@extending.register_model(Pointer)
class _PointerModel(extending.core_models.PrimitiveModel):
    def __init__(self, models: Any, kind: Pointer) -> None:
        super().__init__(models, kind, models.lookup(kind.dtype).get_value_type().as_pointer())


@extending.register_model(_Loop)
class _LoopModel(extending.core_models.StructModel):
    def __init__(self, models: Any, kind: _Loop) -> None:
        super().__init__(models, kind, [("counter", Pointer(INT)), ("stop", INT), ("step", INT)])


def _widest(*kinds: Any) -> Any:
    """The type of a result, or None unless all operands are whole and one of them is ours."""
    ours = [kind for kind in kinds if isinstance(kind, Whole)]
    if ours and all(isinstance(kind, Whole | types.Integer | types.Boolean) for kind in kinds):
        return max(ours, key=lambda kind: kind.bitwidth)
    return None


def _convert(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    """Ours are stored as Numba's integers are, so they convert as those do."""
    source, target = (
        types.Integer.from_bitwidth(kind.bitwidth) if isinstance(kind, Whole) else kind
        for kind in (source, target)
    )
    return context.cast(builder, value, source, target)


extending.lower_cast(Whole, Whole)(_convert)
for _other in (types.Integer, types.Boolean, types.Float):
    extending.lower_cast(Whole, _other)(_convert)
    extending.lower_cast(_other, Whole)(_convert)


def _define(function: Any, typer: Callable[..., Any], kinds: tuple[Any, ...], emit: Any) -> None:
    """Teach Numba a function. It converts the arguments to the signature that `typer` gives."""
    define_typing(function, typer)
    extending.lower_builtin(function, *kinds)(
        lambda context, builder, _, values: emit(builder, *values)
    )


def _define_conversion(function: Any, target: Any) -> None:
    _define(
        function, lambda value: signature(target, target), (target,), lambda builder, value: value
    )


_define_conversion(int32, INT)
_define_conversion(int64, LONG)
_define_conversion(float32, types.float32)
_define_conversion(float64, types.float64)


# Arithmetic


def _define_binary(function: Any, emit: Any, result: Any = None) -> None:
    def typer(a: Any, b: Any) -> Any:
        if whole := _widest(a, b):
            return signature(result or whole, whole, whole)
        real = a if isinstance(b, Whole) else b if isinstance(a, Whole) else None
        return signature(result or real, real, real) if isinstance(real, types.Float) else None

    _define(function, typer, (Whole, Whole), emit)


def _define_unary(function: Any, emit: Any, result: Any = None) -> None:
    def typer(a: Any) -> Any:
        return signature(result or a, a) if isinstance(a, Whole) else None

    _define(function, typer, (Whole,), emit)


def _floor_divide(builder: Any, a: Any, b: Any) -> Any:
    """For a positive divisor. `divide` is quicker where the dividend is not negative."""
    is_over = builder.icmp_signed("<", builder.srem(a, b), a.type(0))
    return builder.sub(builder.sdiv(a, b), builder.zext(is_over, a.type))


def _compare(relation: str) -> Any:
    return lambda builder, a, b: builder.icmp_signed(relation, a, b)


def _choose(relation: str) -> Any:
    return lambda builder, a, b: builder.select(builder.icmp_signed(relation, a, b), a, b)


_NO_OVERFLOW = ["nsw"]  # This lets the compiler move constants from an index into an address.
for _name, _emit in {
    "add": lambda builder, a, b: builder.add(a, b, flags=_NO_OVERFLOW),
    "sub": lambda builder, a, b: builder.sub(a, b, flags=_NO_OVERFLOW),
    "mul": lambda builder, a, b: builder.mul(a, b, flags=_NO_OVERFLOW),
    "floordiv": _floor_divide,
    "mod": lambda builder, a, b: builder.sub(a, builder.mul(_floor_divide(builder, a, b), b)),
    "lshift": ir.IRBuilder.shl,
    "rshift": ir.IRBuilder.ashr,
    "and": ir.IRBuilder.and_,
    "or": ir.IRBuilder.or_,
    "xor": ir.IRBuilder.xor,
}.items():
    _define_binary(getattr(operator, f"__{_name}__"), _emit)
    _define_binary(getattr(operator, f"__i{_name}__"), _emit)
for _name, _relation in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define_binary(getattr(operator, _name), _compare(_relation), types.boolean)
_define_binary(min, _choose("<"))
_define_binary(max, _choose(">"))
_define_unary(operator.neg, ir.IRBuilder.neg)
_define_unary(operator.invert, ir.IRBuilder.not_)
_define_unary(abs, lambda builder, a: _choose(">")(builder, a, builder.neg(a)))
_define_unary(bool, lambda builder, a: _compare("!=")(builder, a, a.type(0)), types.boolean)
_define_unary(operator.not_, cgutils.is_null, types.boolean)


# Pointers and tuples


def _is_indexed(pointer: Any, index: Any) -> bool:
    return isinstance(pointer, Pointer) and _widest(INT, index) is not None


def _element(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.gep(pointer, [index], inbounds=True)


def _type_offset(pointer: Any, index: Any) -> Any:
    return signature(pointer, pointer, LONG) if _is_indexed(pointer, index) else None


def _type_load(source: Any, index: Any) -> Any:
    if isinstance(source, types.UniTuple | types.NamedUniTuple) and isinstance(index, Whole):
        return signature(source.dtype, source, types.intp)
    return signature(source.dtype, source, LONG) if _is_indexed(source, index) else None


def _type_store(pointer: Any, index: Any, value: Any) -> Any:
    if not _is_indexed(pointer, index):
        return None
    return signature(types.void, pointer, LONG, pointer.dtype)


def _store(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    builder.store(value, _element(builder, pointer, index))


_define(operator.add, _type_offset, (Pointer, Whole), _element)
_define(operator.iadd, _type_offset, (Pointer, Whole), _element)
_define(operator.getitem, _type_load, (Pointer, Whole), lambda b, *at: b.load(_element(b, *at)))
_define(operator.setitem, _type_store, (Pointer, Whole, types.Any), _store)


@device
def step(pointer: Any, count: int, pitch: int) -> Any:
    """`pointer + count * pitch`, where the product may need more than 32 bits."""
    return pointer + int64(count) * pitch


# Loops


def _type_range(*given: Any) -> Any:
    # Arithmetic on constants gives Numba's int64, whose sign the compiler will know.
    loop = _Loop("disable", may_fall=len(given) == 3 and types.unliteral(given[2]) == types.int64)
    return signature(loop, *[INT] * len(given)) if _widest(*given) == INT else None


define_typing(range, _type_range)
define_typing(unrolled, lambda count: signature(_Loop("full"), INT))


@extending.lower_builtin(unrolled, Whole)
@extending.lower_builtin(range, Whole)
@extending.lower_builtin(range, Whole, Whole)
@extending.lower_builtin(range, Whole, Whole, Whole)
def _start_loop(context: Any, builder: Any, _: Any, given: Any) -> Any:
    start, stop, step, *_ = [_I32(0)] * (len(given) == 1) + [*given, _I32(1)]
    fields = cgutils.alloca_once_value(builder, start), stop, step
    return cgutils.make_anonymous_struct(builder, fields)


@extending.lower_builtin("iternext", _Loop)
@iternext_impl(RefType.UNTRACKED)
def _advance_loop(context: Any, builder: Any, call: Any, given: Any, result: Any) -> None:
    builder.block.name = f"llvm.loop.unroll.{call.args[0].unroll}"  # For `mark_loops` to find.
    counter, stop, step = cgutils.unpack_tuple(builder, given[0], 3)
    value = builder.load(counter)
    goes_on = builder.icmp_signed("<", value, stop)
    if call.args[0].may_fall:
        falls = builder.icmp_signed("<", step, _I32(0))
        goes_on = builder.select(falls, builder.icmp_signed(">", value, stop), goes_on)
    result.set_valid(goes_on)
    result.yield_(value)
    builder.store(builder.add(value, step, flags=_NO_OVERFLOW), counter)
