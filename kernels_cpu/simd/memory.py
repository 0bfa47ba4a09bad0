"""Making vectors, and moving them to and from memory. Counts of lanes must be constants."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kernels_cpu.jit.target import LANES
from kernels_cpu.jit.toolkit import cgutils
from kernels_cpu.simd.core import (
    I32,
    ConstantType,
    PointerType,
    VectorType,
    call_llvm,
    emit_broadcast,
)


def emit_load(builder: Any, address: Any, lanes: int, skip: int = 0) -> Any:
    vectors = ir.VectorType(address.type.pointee, lanes).as_pointer()
    return builder.load(builder.bitcast(builder.gep(address, [I32(skip)]), vectors), align=1)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


def are_constants(*counts: Any) -> bool:
    return all(isinstance(count, types.IntegerLiteral | ConstantType) for count in counts)


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """An integer address as a pointer to `dtype`."""
    result = PointerType(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.intp, dtype), generate


@intrinsic(prefer_literal=True)
def broadcast(_: Any, number: Any, dtype: Any, lanes: Any) -> Any:
    """The same number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_broadcast(builder, arguments[0], lanes.literal_value)

    if not are_constants(lanes):
        return None
    element = dtype.instance_type
    return VectorType(element, lanes.literal_value)(element, dtype, lanes), generate


@intrinsic
def uniform(_: Any, number: Any) -> Any:
    """The usual `broadcast`, to LANES of float32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_broadcast(builder, arguments[0], LANES)

    return VectorType(types.float32, LANES)(types.float32), generate


@intrinsic
def iota(_: Any) -> Any:
    """The int32 vector 0, 1, 2, ..."""
    lanes = ir.Constant(ir.VectorType(I32, LANES), list(range(LANES)))
    return VectorType(types.int32, LANES)(), lambda *_: lanes


def _load(lanes: int, source: Any, *unused: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_load(builder, arguments[0], lanes)

    return VectorType(source.dtype, lanes)(source, *unused), generate


@intrinsic
def load(_: Any, source: Any) -> Any:
    return _load(LANES, source)


@intrinsic(prefer_literal=True)
def load_lanes(_: Any, source: Any, lanes: Any) -> Any:
    return _load(lanes.literal_value, source, lanes) if are_constants(lanes) else None


@intrinsic
def load_like(_: Any, source: Any, model: Any) -> Any:
    """As many lanes as another vector has."""
    return _load(model.lanes, source, model)


@intrinsic
def store(_: Any, destination: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_store(builder, *arguments)

    is_same_type = destination.dtype == vector.dtype
    return (types.void(destination, vector), generate) if is_same_type else None


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Ask for the cache line at a pointer or an integer address, which need not be valid."""
    is_pointer = isinstance(address, PointerType)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = (builder.bitcast if is_pointer else builder.inttoptr)(*arguments, cgutils.voidptr_t)
        for_reading, second_level, data = I32(0), I32(2), I32(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, for_reading, second_level, data)

    return types.void(address if is_pointer else types.intp), generate


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Stop LLVM from unrolling the loop that this is in. It emits no instruction.

    In a loop that mostly runs once or twice, setting up the unrolled form costs more than it saves.
    LLVM does not unroll a loop that holds assembly code, even if that is empty.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # It touches no memory, and being "convergent" keeps it from being moved out of the loop.
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(nothing, [], attrs=("readnone", "convergent"))

    return types.void(), generate
