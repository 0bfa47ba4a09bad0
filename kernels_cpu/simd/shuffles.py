"""Loads and stores that rearrange lanes: interleaved pixels, and look-ups in tables.

Shuffles are cheap within a *block* of four lanes and, without AVX-512, slow across blocks. So
these operations first move whole blocks, and then work within them.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kernels_cpu.jit.target import HAS_PERMUTE, HAS_WIDE_PERMUTE, LANES
from kernels_cpu.jit.toolkit import cgutils
from kernels_cpu.simd.conversion import emit_convert, emit_narrow
from kernels_cpu.simd.core import I32, VectorType, call_llvm, concatenate, constant, fence, shuffle
from kernels_cpu.simd.memory import are_constants, emit_load, emit_store

_BLOCK = 4
_FLOATS = VectorType(types.float32, LANES)
_PERMUTE = {
    8: HAS_PERMUTE and "llvm.x86.avx2.permps",
    16: HAS_WIDE_PERMUTE and "llvm.x86.avx512.permvar.sf.512",
}[LANES]


def _rearrange(builder: Any, vectors: list[Any], order: list[int]) -> list[Any]:
    """New vectors, whose lanes are those that `order` picks from the old ones laid end to end."""
    every = concatenate(builder, vectors)
    parts = [order[start : start + LANES] for start in range(0, len(order), LANES)]
    # Fenced, or LLVM would merge two cheap steps into one slow one.
    return [fence(builder, shuffle(builder, every, every, part)) for part in parts]


def _plane_order(run: int) -> list[int]:
    """From runs that lie end to end, to a vector of their first elements, and so on."""
    return [lane * run + element for element in range(run) for lane in range(LANES)]


def _block_order(run: int) -> list[int]:
    """From runs that lie end to end, to where each is in the block of its own lane."""
    starts = range(0, LANES, _BLOCK)
    return [
        s * run + vector * _BLOCK + i
        for vector in range(run)
        for s in starts
        for i in range(_BLOCK)
    ]


def _column_order(run: int) -> list[int]:
    """The rest of the way from block order to plane order."""
    place = _inverse(_block_order(run))
    return [place[index] for index in _plane_order(run)]


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _pairwise(*recipes: tuple[int, tuple[int, int]]) -> list[int]:
    """For each (vector, lanes): those lanes of each block of that vector, then of the next."""
    return [
        vector * LANES + start + lane
        for first, lanes in recipes
        for start in range(0, LANES, _BLOCK)
        for vector in (first, first + 1)
        for lane in lanes
    ]


def _transpose(builder: Any, vectors: list[Any], backwards: bool = False) -> list[Any]:
    if len(vectors) == 4:  # Its own inverse, in two rounds of two-input shuffles.
        low, high, even, odd = (0, 1), (2, 3), (0, 2), (1, 3)
        halves = _rearrange(builder, vectors, _pairwise((0, low), (2, low), (0, high), (2, high)))
        return _rearrange(builder, halves, _pairwise((0, even), (0, odd), (2, even), (2, odd)))
    order = _column_order(len(vectors))
    return _rearrange(builder, vectors, _inverse(order) if backwards else order)


@intrinsic(prefer_literal=True)
def load_pixels(_: Any, source: Any, channels: Any) -> Any:
    """LANES interleaved pixels of any type, as a tuple with a float32 vector for each channel."""
    if not are_constants(channels):
        return None
    count = channels.literal_value
    result = types.UniTuple(_FLOATS, count)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        raw = [emit_load(builder, arguments[0], LANES, part * LANES) for part in range(count)]
        floats = [emit_convert(context, builder, v, source.dtype, types.float32) for v in raw]
        if HAS_WIDE_PERMUTE and count < 4:
            planes = _rearrange(builder, floats, _plane_order(count))
        else:
            planes = _transpose(builder, _rearrange(builder, floats, _block_order(count)))
        return context.make_tuple(builder, result, planes)

    return result(source, channels), generate


@intrinsic
def store_pixels(_: Any, destination: Any, planes: Any) -> Any:
    """Interleave a tuple of float32 vectors, and store it as `narrow` would convert it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = cgutils.unpack_tuple(builder, arguments[1])
        if HAS_WIDE_PERMUTE and planes.count < 4:
            parts = _rearrange(builder, vectors, _inverse(_plane_order(planes.count)))
        else:
            blocks = _transpose(builder, vectors, backwards=True)
            parts = _rearrange(builder, blocks, _inverse(_block_order(planes.count)))
        for index, part in enumerate(parts):
            stored = emit_narrow(context, builder, part, destination.dtype)
            emit_store(builder, builder.gep(arguments[0], [I32(index * LANES)]), stored)

    return types.void(destination, planes), generate


def _pick_bytes(builder: Any, raw: Any, picks: list[int]) -> Any:
    """Pick bytes into lanes of int32, where pick LANES is zero.

    Each block gets a copy of all the bytes, so that one cheap shuffle both picks and widens.
    """
    words = builder.bitcast(raw, ir.VectorType(ir.FloatType(), LANES // 4))  # A fence needs floats.
    copies = fence(builder, shuffle(builder, words, words, [*range(LANES // 4)] * 4))
    copies = builder.bitcast(copies, ir.VectorType(raw.type.element, 4 * LANES))
    order = [4 * LANES] * (4 * LANES)  # All are zero, but for each lane's lowest byte.
    for lane, pick in enumerate(picks):
        if pick < LANES:
            order[4 * lane] = 4 * (lane - lane % _BLOCK) + pick
    picked = shuffle(builder, copies, copies.type(None), order)
    return builder.bitcast(picked, ir.VectorType(I32, LANES))


@intrinsic(prefer_literal=True)
def load_padded(_: Any, source: Any, channels: Any) -> Any:
    """LANES pixels of three channels as float32, still interleaved: a tuple of `channels` vectors.

    If `channels` is 4, each pixel is followed by a zero.
    """
    if not are_constants(channels):
        return None
    count = channels.literal_value
    result = types.UniTuple(_FLOATS, count)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = []
        for part in range(count):
            places = [divmod(part * LANES + lane, count) for lane in range(LANES)]
            start = min(3 * places[0][0] + places[0][1], 2 * LANES)
            raw = emit_load(builder, arguments[0], LANES, start)
            picks = [3 * pixel + c - start if c < 3 else LANES for pixel, c in places]
            if source.dtype == types.uint8:
                padded, dtype = _pick_bytes(builder, raw, picks), types.int32
            else:
                padded, dtype = shuffle(builder, raw, raw.type(None), picks), source.dtype
            parts.append(emit_convert(context, builder, padded, dtype, types.float32))
        return context.make_tuple(builder, result, parts)

    return result(source, channels), generate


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
        for first in _block_order(length)[::length]:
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
        vectors = _rearrange(builder, [arguments[0]], list(range(runs.lanes)))
        return context.make_tuple(builder, result, _transpose(builder, vectors))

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

    return _FLOATS(floats, lanes), generate
