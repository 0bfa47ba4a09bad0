"""Moving lanes: transposing, looking up in tables, and joining vectors into long ones.

Shuffles are cheap within a *block* of four lanes and, without AVX-512, slow across blocks. So
these operations first move whole blocks, and then work within them.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from kernels_cpu.jit.target import HAS_PERMUTE, HAS_WIDE_PERMUTE, LANES
from kernels_cpu.jit.toolkit import cgutils
from kernels_cpu.simd.core import I32, VectorType, call_llvm, concatenate, constant, fence, shuffle
from kernels_cpu.simd.memory import are_constants, emit_load

BLOCK = 4
FLOATS = VectorType(types.float32, LANES)
_PERMUTE = {
    8: HAS_PERMUTE and "llvm.x86.avx2.permps",
    16: HAS_WIDE_PERMUTE and "llvm.x86.avx512.permvar.sf.512",
}[LANES]


def rearrange(builder: Any, vectors: list[Any], order: list[int]) -> list[Any]:
    """New vectors, whose lanes are those that `order` picks from the old ones laid end to end."""
    every = concatenate(builder, vectors)
    parts = [order[start : start + LANES] for start in range(0, len(order), LANES)]
    # Fenced, or LLVM would merge two cheap steps into one slow one.
    return [fence(builder, shuffle(builder, every, every, part)) for part in parts]


def plane_order(run: int) -> list[int]:
    """From runs that lie end to end, to a vector of their first elements, and so on."""
    return [lane * run + element for element in range(run) for lane in range(LANES)]


def block_order(run: int) -> list[int]:
    """From runs that lie end to end, to where each is in the block of its own lane."""
    starts = range(0, LANES, BLOCK)
    return [
        s * run + vector * BLOCK + i for vector in range(run) for s in starts for i in range(BLOCK)
    ]


def _column_order(run: int) -> list[int]:
    """The rest of the way from block order to plane order."""
    place = inverse(block_order(run))
    return [place[index] for index in plane_order(run)]


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _pairwise(*recipes: tuple[int, tuple[int, int]]) -> list[int]:
    """For each (vector, lanes): those lanes of each block of that vector, then of the next."""
    return [
        vector * LANES + start + lane
        for first, lanes in recipes
        for start in range(0, LANES, BLOCK)
        for vector in (first, first + 1)
        for lane in lanes
    ]


def transpose(builder: Any, vectors: list[Any], backwards: bool = False) -> list[Any]:
    if len(vectors) == 4:  # Its own inverse, in two rounds of two-input shuffles.
        low, high, even, odd = (0, 1), (2, 3), (0, 2), (1, 3)
        halves = rearrange(builder, vectors, _pairwise((0, low), (2, low), (0, high), (2, high)))
        return rearrange(builder, halves, _pairwise((0, even), (0, odd), (2, even), (2, odd)))
    order = _column_order(len(vectors))
    return rearrange(builder, vectors, inverse(order) if backwards else order)


@intrinsic(prefer_literal=True)
def gather(_: Any, table: Any, offsets: Any, run: Any) -> Any:
    """The `run` (2 or 4) elements at each of LANES offsets, in one long vector.

    Do what arithmetic can be done on that, and then take its `columns`. One short load for each
    run beats the gather instructions, and unlike a permute it suits a table of any size. In place
    of a pointer to the offsets, a number gives their spacing.
    """
    if not are_constants(run):
        return None
    length = run.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        runs = []
        for first in block_order(length)[::length]:
            if isinstance(offsets, types.Integer):
                spacing = context.cast(builder, arguments[1], offsets, types.intp)
                offset = builder.mul(spacing, spacing.type(first // length))
            else:
                offset = builder.load(builder.gep(arguments[1], [I32(first // length)]))
                offset = builder.zext(offset, cgutils.intp_t)
            runs.append(emit_load(builder, builder.gep(arguments[0], [offset]), length))
        return concatenate(builder, runs)

    return VectorType(table.dtype, length * LANES)(table, offsets, run), generate


@intrinsic
def columns(_: Any, runs: Any) -> Any:
    """What `gather` gave, as a tuple: the runs' first elements, their second, and so on."""
    result = types.UniTuple(VectorType(runs.dtype, LANES), runs.lanes // LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = rearrange(builder, [arguments[0]], list(range(runs.lanes)))
        return context.make_tuple(builder, result, transpose(builder, vectors))

    return result(runs), generate


@intrinsic(prefer_literal=True)
def repeat(_: Any, vector: Any, times: Any) -> Any:
    """A long vector of copies, end to end."""
    if not are_constants(times):
        return None
    lanes = [*range(vector.lanes)] * times.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return shuffle(builder, arguments[0], arguments[0], lanes)

    return VectorType(vector.dtype, len(lanes))(vector, times), generate


@intrinsic
def join(_: Any, vectors: Any) -> Any:
    """One long vector from a tuple of 2 or 4. It takes as many registers as they did."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return concatenate(builder, cgutils.unpack_tuple(builder, arguments[0]))

    return VectorType(vectors[0].dtype, vectors[0].lanes * len(vectors))(vectors), generate


@intrinsic
def split(_: Any, vector: Any) -> Any:
    """A long vector as a tuple of ordinary ones."""
    result = types.UniTuple(VectorType(vector.dtype, LANES), vector.lanes // LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        runs = [range(start, start + LANES) for start in range(0, vector.lanes, LANES)]
        parts = [shuffle(builder, arguments[0], arguments[0], run) for run in runs]
        return context.make_tuple(builder, result, parts)

    return result(vector), generate


@intrinsic
def permute(_: Any, floats: Any, lanes: Any) -> Any:
    """`floats[lanes % LANES]`. It never spans registers, so AVX2 does it in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, picks = arguments
        if _PERMUTE:  # LLVM loses sight of the pattern below once it has hoisted half of it.
            return call_llvm(builder, _PERMUTE, source.type, source, picks)
        picks = builder.and_(picks, constant(picks, LANES - 1))
        result = source.type(None)
        for lane in map(I32, range(LANES)):
            picked = builder.extract_element(source, builder.extract_element(picks, lane))
            result = builder.insert_element(result, picked, lane)
        return result

    return FLOATS(floats, lanes), generate
