"""What kernels need and Numba lacks: single instructions, short vectors and raw memory access.

A vector is a tuple of floats, and lives in registers. Memory is reached through pointers and
addresses, as Numba's arrays would add wrap-around code to every index.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir

from kernels_cuda._toolkit import cgutils, float32, intrinsic, types

# Pixel types. A kernel switches on one at run time, and all of its threads take the same branch.
UINT8, UINT16, FLOAT16, FLOAT32, FLOAT64 = range(5)
WIDEST_ACCESS = 16  # Bytes.

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_F32, _F64 = ir.FloatType(), ir.DoubleType()
_STORED_AS = {
    UINT8: (_I8, 1),
    UINT16: (_I16, 2),
    FLOAT16: (_I16, 2),
    FLOAT32: (_F32, 4),
    FLOAT64: (_F64, 8),
}
_REGISTERS = {_I16: "h", _I32: "r", _F32: "f"}
_GLOBAL, _SHARED = 1, 3  # Address spaces.


def _emitted(result: Any, parameters: Sequence[Any], emit: Callable[..., Any]) -> Any:
    """An intrinsic's signature and body. `emit` takes tuples as lists, and may return a list."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        unpacked = [
            cgutils.unpack_tuple(builder, value) if isinstance(kind, types.BaseTuple) else value
            for kind, value in zip(parameters, arguments, strict=True)
        ]
        value = emit(builder, *unpacked)
        if result == types.void:
            return context.get_dummy_value()
        return context.make_tuple(builder, result, value) if isinstance(value, list) else value

    return result(*parameters), generate


# Single instructions


def _ptx(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    inputs = [operand.type for operand in operands]
    text = f"{name} {', '.join(f'${i}' for i in range(len(operands) + 1))};"
    registers = "=" + ",".join(_REGISTERS[kind] for kind in [result, *inputs])
    return builder.asm(ir.FunctionType(result, inputs), text, registers, operands, False)


def _unary(name: str) -> Any:
    def instruction(_: Any, value: Any) -> Any:
        return _emitted(float32, [float32], lambda builder, a: _ptx(builder, name, _F32, a))

    return intrinsic(instruction)


def _binary(name: str) -> Any:
    def instruction(_: Any, first: Any, second: Any) -> Any:
        return _emitted(float32, [float32] * 2, lambda builder, *ab: _ptx(builder, name, _F32, *ab))

    return intrinsic(instruction)


# An explicit rounding mode forbids fusing a product with a sum, which could change a pixel's bin.
exact_product, exact_sum = _binary("mul.rn.f32"), _binary("add.rn.f32")
# If one operand is NaN, these give the other.
smaller, larger = _binary("min.f32"), _binary("max.f32")
magnitude, nearest_whole = _unary("abs.f32"), _unary("cvt.rni.f32.f32")
log2, exp2 = _unary("lg2.approx.f32"), _unary("ex2.approx.f32")


@intrinsic
def divide(_: Any, dividend: Any, divisor: Any) -> Any:
    """`divmod` for numbers that are not negative, without the code for those that are."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        quotient = builder.udiv(a, b)
        return [quotient, builder.sub(a, builder.mul(quotient, b))]

    return _emitted(types.UniTuple(types.int64, 2), [types.int64] * 2, emit)


# Vectors


@intrinsic
def add_scaled(_: Any, total: Any, vector: Any, weight: Any) -> Any:
    """total + vector * weight"""

    def emit(builder: Any, totals: Any, values: Any, w: Any) -> Any:
        return [builder.fadd(t, builder.fmul(v, w)) for t, v in zip(totals, values, strict=True)]

    return _emitted(total, [total, total, total.dtype], emit)


@intrinsic
def mix(_: Any, start: Any, end: Any, fraction: Any) -> Any:
    """start + (end - start) * fraction"""

    def emit(builder: Any, starts: Any, ends: Any, t: Any) -> Any:
        pairs = zip(starts, ends, strict=True)
        return [builder.fadd(a, builder.fmul(builder.fsub(b, a), t)) for a, b in pairs]

    return _emitted(start, [start, start, start.dtype], emit)


@intrinsic
def dot(_: Any, first: Any, second: Any) -> Any:
    def emit(builder: Any, firsts: Any, seconds: Any) -> Any:
        return reduce(builder.fadd, list(map(builder.fmul, firsts, seconds)))

    return _emitted(first.dtype, [first, first], emit)


# Memory behind pointers. Vectors are indexed as wholes, and must be aligned.


def _load(builder: Any, pointer: Any, size: int, lanes: int) -> list[Any]:
    value = builder.load(pointer, align=min(size * lanes, WIDEST_ACCESS))
    return (
        [value] if lanes == 1 else [builder.extract_element(value, _I32(i)) for i in range(lanes)]
    )


def _store(builder: Any, pointer: Any, size: int, values: list[Any]) -> None:
    whole = values[0]
    if len(values) > 1:
        whole = ir.Constant(ir.VectorType(whole.type, len(values)), ir.Undefined)
        for lane, value in enumerate(values):
            whole = builder.insert_element(whole, value, _I32(lane))
    builder.store(whole, pointer, align=min(size * len(values), WIDEST_ACCESS))


def _vector_at(builder: Any, pointer: Any, index: Any, lanes: int) -> Any:
    vector = ir.VectorType(pointer.type.pointee, lanes)
    return builder.gep(builder.bitcast(pointer, vector.as_pointer()), [index])


def vector_loader(lanes: int) -> Any:
    def load_vector(_: Any, pointer: Any, index: Any) -> Any:
        def emit(builder: Any, p: Any, i: Any) -> Any:
            size = pointer.dtype.bitwidth // 8
            return _load(builder, _vector_at(builder, p, i, lanes), size, lanes)

        return _emitted(types.UniTuple(pointer.dtype, lanes), [pointer, types.int64], emit)

    return intrinsic(load_vector)


load_pair, load_quad = vector_loader(2), vector_loader(4)


@intrinsic
def store_vector(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def emit(builder: Any, p: Any, i: Any, values: Any) -> None:
        _store(builder, _vector_at(builder, p, i, len(values)), pointer.dtype.bitwidth // 8, values)

    lanes = types.UniTuple(pointer.dtype, len(vector))
    return _emitted(types.void, [pointer, types.int64, lanes], emit)


@intrinsic
def add_atomically(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    def emit(builder: Any, p: Any, i: Any, v: Any) -> None:
        address = builder.ptrtoint(builder.gep(p, [i]), _I64)
        function = ir.FunctionType(ir.VoidType(), [_I64, _F64])
        builder.asm(function, "red.add.f64 [$0], $1;", "l,d,~{memory}", [address, v], True)

    return _emitted(types.void, [types.CPointer(types.float64), types.int64, types.float64], emit)


def shared_floats(count: int) -> Any:
    """A function whose every call site gets its own `count` floats of shared memory."""

    def emit(builder: Any) -> Any:
        module, array = builder.module, ir.ArrayType(_F32, count)
        memory = ir.GlobalVariable(module, array, module.get_unique_name("shared"), _SHARED)
        memory.linkage, memory.align = "internal", WIDEST_ACCESS
        memory.initializer = ir.Constant(array, ir.Undefined)
        first = builder.bitcast(memory, _F32.as_pointer(_SHARED))
        return builder.addrspacecast(first, _F32.as_pointer())

    def allocate(_: Any) -> Any:
        return _emitted(types.CPointer(float32), [], emit)

    return intrinsic(allocate)


# Pixels behind addresses. Several go in one call, so that their loads are in flight together.


def _at(builder: Any, address: Any, kind: int, lanes: int) -> Any:
    element = _STORED_AS[kind][0]
    whole = element if lanes == 1 else ir.VectorType(element, lanes)
    return builder.inttoptr(address, whole.as_pointer(_GLOBAL))


def _switch(builder: Any, kind: Any, emit: Callable[[int], Any]) -> list[Any]:
    """Emit a branch for each pixel type, and merge the floats that they return."""
    blocks = {each: builder.append_basic_block() for each in _STORED_AS}
    end = builder.append_basic_block()
    switch = builder.switch(kind, blocks[FLOAT32])
    results = []
    for each, block in blocks.items():
        switch.add_case(_I64(each), block)
        builder.position_at_end(block)
        results.append(emit(each) or [])
        builder.branch(end)
    builder.position_at_end(end)
    merged = [builder.phi(_F32) for _ in results[0]]
    for block, values in zip(blocks.values(), results, strict=True):
        for phi, value in zip(merged, values, strict=True):
            phi.add_incoming(value, block)
    return merged


def _to_float(builder: Any, kind: int, value: Any) -> Any:
    if kind == FLOAT16:
        return _ptx(builder, "cvt.f32.f16", _F32, value)
    if kind in (UINT8, UINT16):
        return builder.uitofp(value, _F32)
    return builder.fptrunc(value, _F32) if kind == FLOAT64 else value


def _from_float(builder: Any, kind: int, value: Any) -> Any:
    if kind == FLOAT16:
        return _ptx(builder, "cvt.rn.f16.f32", _I16, value)
    if kind in (UINT8, UINT16):
        element = _STORED_AS[kind][0]
        capped = _ptx(builder, "min.f32", _F32, value, _F32(2**element.width - 1))
        return builder.trunc(_ptx(builder, "cvt.rni.u32.f32", _I32, capped), element)
    return builder.fpext(value, _F64) if kind == FLOAT64 else value


def _gatherer(lanes: int) -> Any:
    def gather(_: Any, kind: Any, addresses: Any) -> Any:
        def emit(builder: Any, chosen: Any, places: Any) -> Any:
            def load_as(each: int) -> Any:
                size = _STORED_AS[each][1]
                runs = [_load(builder, _at(builder, a, each, lanes), size, lanes) for a in places]
                return [_to_float(builder, each, value) for run in runs for value in run]

            return _switch(builder, chosen, load_as)

        result = types.UniTuple(float32, lanes * len(addresses))
        return _emitted(result, [types.int64, types.UniTuple(types.int64, len(addresses))], emit)

    return intrinsic(gather)


# As float32, the element at each address, or the four that start there.
gather, gather_quads = _gatherer(1), _gatherer(4)


@intrinsic
def scatter(_: Any, kind: Any, addresses: Any, values: Any) -> Any:
    """Store an equal run of the values at each address. Integers round and saturate."""
    lanes = len(values) // len(addresses)

    def emit(builder: Any, chosen: Any, places: Any, floats: Any) -> None:
        def store_as(each: int) -> None:
            stored = [_from_float(builder, each, value) for value in floats]
            for index, address in enumerate(places):
                run = stored[index * lanes : (index + 1) * lanes]
                _store(builder, _at(builder, address, each, lanes), _STORED_AS[each][1], run)

        _switch(builder, chosen, store_as)

    tuples = types.UniTuple(types.int64, len(addresses)), types.UniTuple(float32, len(values))
    return _emitted(types.void, [types.int64, *tuples], emit)


@intrinsic
def copy_bits(_: Any, kind: Any, destination: Any, source: Any) -> Any:
    def emit(builder: Any, chosen: Any, to: Any, origin: Any) -> None:
        def copy_as(each: int) -> None:
            size = _STORED_AS[each][1]
            value = _load(builder, _at(builder, origin, each, 1), size, 1)
            _store(builder, _at(builder, to, each, 1), size, value)

        _switch(builder, chosen, copy_as)

    return _emitted(types.void, [types.int64] * 3, emit)
