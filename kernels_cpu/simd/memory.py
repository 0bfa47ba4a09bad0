"""Making vectors, and moving them to and from memory. Counts of lanes are compile-time constants."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernels_cpu.simd.conversion import emit_convert, emit_narrow
from kernels_cpu.simd.core import (
    I32,
    LANES,
    ConstantType,
    PointerType,
    VectorType,
    broadcast,
    call_llvm,
    concatenate,
    shuffle,
)

_BLOCK = 4  # Shuffles are cheapest within blocks of this many lanes.


def _load(builder: Any, address: Any, lanes: int, skip: int = 0) -> Any:
    vector = ir.VectorType(address.type.pointee, lanes)
    return builder.load(
        builder.bitcast(builder.gep(address, [I32(skip)]), vector.as_pointer()), align=1
    )


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


def _constants(*counts: Any) -> bool:
    return all(isinstance(count, types.IntegerLiteral | ConstantType) for count in counts)


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """An integer address as a pointer to `dtype`."""
    result = PointerType(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.intp, dtype), generate


@intrinsic(prefer_literal=True)
def splat(_: Any, number: Any, dtype: Any, lanes: Any) -> Any:
    """The same number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return broadcast(builder, arguments[0], lanes.literal_value)

    if not _constants(lanes):
        return None
    element = dtype.instance_type
    return VectorType(element, lanes.literal_value)(element, dtype, lanes), generate


@intrinsic
def iota(_: Any) -> Any:
    """The int32 vector 0, 1, 2, ..."""
    lanes = ir.Constant(ir.VectorType(I32, LANES), list(range(LANES)))
    return VectorType(types.int32, LANES)(), lambda *_: lanes


@intrinsic
def load(_: Any, source: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(builder, arguments[0], LANES)

    return VectorType(source.dtype, LANES)(source), generate


@intrinsic(prefer_literal=True)
def load_lanes(_: Any, source: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(builder, arguments[0], lanes.literal_value)

    if not _constants(lanes):
        return None
    return VectorType(source.dtype, lanes.literal_value)(source, lanes), generate


@intrinsic
def store(_: Any, destination: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _store(builder, *arguments)

    return (
        (types.void(destination, vector), generate) if destination.dtype == vector.dtype else None
    )


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Ask for the cache line at an integer address, which need not be valid."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        for_reading, second_level, data = I32(0), I32(2), I32(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, for_reading, second_level, data)

    return types.void(types.intp), generate


@intrinsic(prefer_literal=True)
def load_pixels(_: Any, source: Any, channels: Any) -> Any:
    """LANES interleaved pixels of any type, as a tuple with a float32 vector for each channel."""
    if not _constants(channels):
        return None
    count = channels.literal_value
    result = types.UniTuple(VectorType(types.float32, LANES), count)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        raw = [_load(builder, arguments[0], LANES, part * LANES) for part in range(count)]
        floats = [emit_convert(context, builder, v, source.dtype, types.float32) for v in raw]
        every = concatenate(builder, floats)
        planes = [
            shuffle(builder, every, every, range(c, count * LANES, count)) for c in range(count)
        ]
        return context.make_tuple(builder, result, planes)

    return result(source, channels), generate


@intrinsic
def store_pixels(_: Any, destination: Any, planes: Any) -> Any:
    """Interleave a tuple of float32 vectors, and store it as `narrow` would convert it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        count, lanes = planes.count, planes.dtype.lanes
        every = concatenate(builder, cgutils.unpack_tuple(builder, arguments[1]))
        order = [c * lanes + pixel for pixel in range(lanes) for c in range(count)]
        for start in range(0, len(order), lanes):
            part = shuffle(builder, every, every, order[start : start + lanes])
            stored = emit_narrow(context, builder, part, destination.dtype)
            _store(builder, builder.gep(arguments[0], [I32(start)]), stored)

    return types.void(destination, planes), generate


@intrinsic(prefer_literal=True)
def gather(_: Any, table: Any, offsets: Any, run: Any) -> Any:
    """`run` (2 or 4) vectors, of which vector k holds `table[offsets[lane] + k]`.

    Each lane's run is one short load, and a transposition follows. That is faster than the gather
    instructions, and unlike a permute it does not need the table to fit in a register.
    """
    if not _constants(run):
        return None
    length = run.literal_value
    result = types.UniTuple(VectorType(table.dtype, LANES), length)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        runs = []
        for lane in range(LANES):
            offset = builder.load(builder.gep(arguments[1], [I32(lane)]))
            start = builder.gep(arguments[0], [builder.zext(offset, cgutils.intp_t)])
            runs.append(_load(builder, start, length))
        # Place the runs so that every lane's values are already in that lane's block.
        rows = [
            concatenate(
                builder, [r for i, r in enumerate(runs) if i % _BLOCK * length // _BLOCK == row]
            )
            for row in range(length)
        ]
        return context.make_tuple(builder, result, _transpose_blocks(builder, rows))

    return result(table, offsets, run), generate


def _transpose_blocks(builder: Any, rows: list[Any]) -> list[Any]:
    """Within each block, turn 2 or 4 vectors of runs into as many vectors of like elements."""

    def pick(first: Any, second: Any, a: int, b: int) -> Any:
        pattern = (a, b, LANES + a, LANES + b)
        return shuffle(
            builder, first, second, [s + p for s in range(0, LANES, _BLOCK) for p in pattern]
        )

    if len(rows) == 2:
        return [pick(rows[0], rows[1], k, k + 2) for k in (0, 1)]
    halves = [[pick(rows[i], rows[i + 1], k, k + 1) for i in (0, 2)] for k in (0, 2)]
    return [plane for pair in halves for plane in _transpose_blocks(builder, pair)]
