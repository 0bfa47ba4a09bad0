"""What kernels need and Numba lacks: single instructions, short vectors and kinds of memory."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir

from kernels_cuda.jit.language import INT, LONG, Pointer, device, unrolled
from kernels_cuda.jit.toolkit import cgutils, extending, types
from kernels_cuda.runtime.views import WIDEST_ACCESS

WARP = 32  # The threads that run in step, and can pass values to each other.

_I16, _I32, _I64 = (ir.IntType(bits) for bits in (16, 32, 64))
_F32, _F64 = ir.FloatType(), ir.DoubleType()
_REAL = types.float32
_REGISTERS = {_I16: "h", _I32: "r", _F32: "f"}  # PTX's letters for them.
_SHARED = 3  # An address space.
_DOWN, _BUTTERFLY = 2, 3  # Kinds of shuffle, as NVVM numbers them.
_WARP_BITS = WARP.bit_length() - 1

intrinsic = extending.intrinsic


def emitted(result: Any, parameters: Sequence[Any], emit: Callable[..., Any]) -> Any:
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


def _unary(result: Any, parameter: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, value: emitted(result, [parameter], emit))


def _binary(kind: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, first, second: emitted(kind, [kind, kind], emit))


# Single instructions. Each also needs a line in tests/cuda/host_code.py.


def _ptx(name: str, result: Any = _F32) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        inputs = [operand.type for operand in operands]
        text = f"{name} {', '.join(f'${i}' for i in range(len(operands) + 1))};"
        registers = "=" + ",".join(_REGISTERS[kind] for kind in [result, *inputs])
        return builder.asm(ir.FunctionType(result, inputs), text, registers, operands, False)

    return emit


# An explicit rounding mode forbids fusing a product with a sum, which could change a pixel's bin.
unfused_product = _binary(_REAL, _ptx("mul.rn.f32"))
unfused_sum = _binary(_REAL, _ptx("add.rn.f32"))
# If one operand is NaN, these give the other.
smaller, larger = _binary(_REAL, _ptx("min.f32")), _binary(_REAL, _ptx("max.f32"))
magnitude = _unary(_REAL, _REAL, _ptx("abs.f32"))
# Clamps to 0..1, and turns NaN into 0.
saturate = _unary(_REAL, _REAL, _ptx("cvt.sat.f32.f32"))
# The nearest integer, or the even one at a tie. NaN gives 0.
nearest_int = _unary(INT, _REAL, _ptx("cvt.rni.s32.f32", _I32))
# These are good to about two units in the last place. The last three treat subnormals as zero.
log2 = _unary(_REAL, _REAL, _ptx("lg2.approx.f32"))
exp2 = _unary(_REAL, _REAL, _ptx("ex2.approx.ftz.f32"))
reciprocal = _unary(_REAL, _REAL, _ptx("rcp.approx.ftz.f32"))
inverse_square_root = _unary(_REAL, _REAL, _ptx("rsqrt.approx.ftz.f32"))

float_to_bits = _unary(INT, _REAL, lambda builder, a: builder.bitcast(a, _I32))
bits_to_float = _unary(_REAL, INT, lambda builder, a: builder.bitcast(a, _F32))
half_to_float = _unary(_REAL, INT, lambda b, a: _ptx("cvt.f32.f16")(b, b.trunc(a, _I16)))
float_to_half = _unary(INT, _REAL, lambda b, a: b.zext(_ptx("cvt.rn.f16.f32", _I16)(b, a), _I32))


@intrinsic
def divide(_: Any, dividend: Any, divisor: Any) -> Any:
    """`divmod` for numbers that are not negative, without the code for those that are."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        quotient = builder.udiv(a, b)
        return [quotient, builder.sub(a, builder.mul(quotient, b))]

    kind = LONG if LONG in (dividend, divisor) else INT
    return emitted(types.UniTuple(kind, 2), [kind, kind], emit)


# Warps. Every thread of a warp must take part, so none may have returned or branched away.


def _shuffle(mode: int) -> Any:
    def emit(builder: Any, value: Any, lanes: Any) -> Any:
        kind = ir.FunctionType(ir.LiteralStructType([_I32, ir.IntType(1)]), [_I32] * 5)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.nvvm.shfl.sync.i32")
        everyone, last_lane = _I32(-1), _I32(WARP - 1)
        arguments = everyone, _I32(mode), builder.bitcast(value, _I32), lanes, last_lane
        return builder.bitcast(
            builder.extract_value(builder.call(function, arguments), 0), value.type
        )

    def shuffle(_: Any, value: Any, lanes: Any) -> Any:
        kind = _REAL if isinstance(value, types.Float) else INT
        return emitted(kind, [kind, INT], emit)

    return intrinsic(shuffle)


# The value of the thread that lies this many lanes on, or past the warp's end the thread's own.
shuffle_down = _shuffle(_DOWN)
# The value of the thread whose lane differs from this one's in these bits.
shuffle_xor = _shuffle(_BUTTERFLY)


@device
def warp_sum(value: float) -> float:
    """Every lane gets the same sum, added in an order that never changes."""
    for bit in unrolled(_WARP_BITS):
        value += shuffle_xor(value, 1 << bit)
    return value


@device
def warp_or(bits: int) -> int:
    for bit in unrolled(_WARP_BITS):
        bits |= shuffle_xor(bits, 1 << bit)
    return bits


# Vectors


@intrinsic
def add_scaled(_: Any, total: Any, vector: Any, weight: Any) -> Any:
    """total + vector * weight"""

    def emit(builder: Any, totals: Any, values: Any, w: Any) -> Any:
        return [builder.fadd(t, builder.fmul(v, w)) for t, v in zip(totals, values, strict=True)]

    return emitted(total, [total, total, total.dtype], emit)


@intrinsic
def lerp(_: Any, start: Any, end: Any, fraction: Any) -> Any:
    """start + (end - start) * fraction, for two floats or two vectors."""

    def one(builder: Any, a: Any, b: Any, t: Any) -> Any:
        return builder.fadd(a, builder.fmul(builder.fsub(b, a), t))

    def each(builder: Any, starts: Any, ends: Any, t: Any) -> Any:
        return [one(builder, a, b, t) for a, b in zip(starts, ends, strict=True)]

    if isinstance(start, types.Float):
        return emitted(start, [start] * 3, one)
    return emitted(start, [start, start, start.dtype], each)


@intrinsic
def dot(_: Any, first: Any, second: Any) -> Any:
    def emit(builder: Any, firsts: Any, seconds: Any) -> Any:
        return reduce(builder.fadd, list(map(builder.fmul, firsts, seconds)))

    return emitted(first.dtype, [first, first], emit)


# Vectors in memory. They are indexed as wholes, and must be aligned to their size or to 16 bytes.


def _vector_at(builder: Any, kind: Any, pointer: Any, index: Any, lanes: int) -> tuple[Any, int]:
    """A vector's address, and its alignment."""
    vectors = builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, lanes).as_pointer())
    size = kind.dtype.bitwidth // 8 * lanes
    return builder.gep(vectors, [index], inbounds=True), min(size, WIDEST_ACCESS)


def _vector_loader(lanes: int) -> Any:
    def load_vector(_: Any, pointer: Any, index: Any) -> Any:
        def emit(builder: Any, p: Any, i: Any) -> Any:
            address, alignment = _vector_at(builder, pointer, p, i, lanes)
            whole = builder.load(address, align=alignment)
            return [builder.extract_element(whole, _I32(lane)) for lane in range(lanes)]

        return emitted(types.UniTuple(pointer.dtype, lanes), [pointer, LONG], emit)

    return intrinsic(load_vector)


load_pair, load_quad = _vector_loader(2), _vector_loader(4)


@intrinsic
def store_vector(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def emit(builder: Any, p: Any, i: Any, values: Any) -> None:
        address, alignment = _vector_at(builder, pointer, p, i, len(values))
        whole = ir.Constant(address.type.pointee, ir.Undefined)
        for lane, value in enumerate(values):
            whole = builder.insert_element(whole, value, _I32(lane))
        builder.store(whole, address, align=alignment)

    return emitted(types.void, [pointer, LONG, types.UniTuple(pointer.dtype, len(vector))], emit)


@intrinsic
def add_atomically(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    """For `Ints` and `Doubles`, in global or shared memory."""

    def emit(builder: Any, p: Any, i: Any, v: Any) -> None:
        address = builder.gep(p, [i])
        if pointer.dtype == INT:
            builder.atomic_rmw("add", address, v, "monotonic")
        else:
            function = ir.FunctionType(ir.VoidType(), [_I64, _F64])
            operands = [builder.ptrtoint(address, _I64), v]
            builder.asm(function, "red.add.f64 [$0], $1;", "l,d,~{memory}", operands, True)

    return emitted(types.void, [pointer, LONG, pointer.dtype], emit)


def _caster(dtype: Any) -> Any:
    def cast(_: Any, pointer: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(Pointer(dtype)))

        return Pointer(dtype)(pointer), generate

    return intrinsic(cast)


# The same address, as a pointer to another type.
as_shorts, as_ints = _caster(types.uint16), _caster(INT)
as_longs, as_floats, as_doubles = _caster(LONG), _caster(_REAL), _caster(types.float64)


# Kinds of memory


def _register_allocator(dtype: Any, element: Any) -> Any:
    def allocate(_: Any, count: Any) -> Any:
        def emit(builder: Any, _: Any) -> Any:
            array = cgutils.alloca_once(builder, ir.ArrayType(element, count.literal_value))
            return builder.gep(array, [_I32(0), _I32(0)], inbounds=True)

        is_constant = isinstance(count, types.IntegerLiteral)
        return emitted(Pointer(dtype), [count], emit) if is_constant else None

    return intrinsic(allocate)


# A thread's own array, whose length is a literal or a module's constant. Elements that are never
# used cost nothing. It stays in registers as long as every index is made of constants, `fixed`
# values and the counters of `unrolled` loops. Pass it to functions, but never return it from one.
registers, int_registers = _register_allocator(_REAL, _F32), _register_allocator(INT, _I32)
long_registers = _register_allocator(LONG, _I64)
double_registers = _register_allocator(types.float64, _F64)


@intrinsic
def shared_floats(_: Any) -> Any:
    """The start of the block's shared memory, whose size the launch sets. It is not cleared."""

    def emit(builder: Any) -> Any:
        memory = builder.module.globals.get("shared")
        if memory is None:
            memory = ir.GlobalVariable(builder.module, ir.ArrayType(_F32, 0), "shared", _SHARED)
            memory.linkage, memory.align = "external", WIDEST_ACCESS
        first = builder.bitcast(memory, _F32.as_pointer(_SHARED))
        return builder.addrspacecast(first, _F32.as_pointer())

    return emitted(Pointer(_REAL), [], emit)
