"""Loading and storing interleaved pixels, so that kernels get a vector for each channel."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kernels_cpu.jit.target import HAS_WIDE_PERMUTE, LANES
from kernels_cpu.jit.toolkit import cgutils
from kernels_cpu.simd.conversion import emit_convert, emit_narrow
from kernels_cpu.simd.core import I32, concatenate, fence, shuffle
from kernels_cpu.simd.memory import are_constants, emit_load, emit_store
from kernels_cpu.simd.shuffles import (
    BLOCK,
    FLOATS,
    block_order,
    inverse,
    plane_order,
    rearrange,
    transpose,
)

_BLOCK_BYTES = 4 * BLOCK


def _pick_bytes(builder: Any, source: Any, starts: list[int], picks: Sequence[int | None]) -> Any:
    """A vector of floats from the bytes at `picks`, where None gives zero.

    Each block is loaded from its own start, so that one cheap shuffle both picks and widens.
    """
    raw = concatenate(builder, [emit_load(builder, source, _BLOCK_BYTES, s) for s in starts])
    floats = ir.VectorType(ir.FloatType(), LANES)  # Only these can be fenced.
    raw = builder.bitcast(fence(builder, builder.bitcast(raw, floats)), raw.type)
    order = [raw.type.count] * raw.type.count  # All are zero, but for each lane's lowest byte.
    for lane, pick in enumerate(picks):
        if pick is not None:
            block = lane // BLOCK
            order[4 * lane] = block * _BLOCK_BYTES + pick - starts[block]
    picked = shuffle(builder, raw, raw.type(None), order)
    return builder.sitofp(builder.bitcast(picked, ir.VectorType(I32, LANES)), floats)


@intrinsic(prefer_literal=True)
def load_pixels(_: Any, source: Any, channels: Any) -> Any:
    """LANES interleaved pixels of any type, as a tuple with a float32 vector for each channel."""
    if not are_constants(channels):
        return None
    count = channels.literal_value
    result = types.UniTuple(FLOATS, count)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if source.dtype == types.uint8 and count > 1:
            end = count * LANES
            starts = [min(start, end - _BLOCK_BYTES) for start in range(0, end, count * BLOCK)]
            picks = [range(channel, end, count) for channel in range(count)]
            planes = [_pick_bytes(builder, arguments[0], starts, each) for each in picks]
            return context.make_tuple(builder, result, planes)
        raw = [emit_load(builder, arguments[0], LANES, part * LANES) for part in range(count)]
        floats = [emit_convert(context, builder, v, source.dtype, types.float32) for v in raw]
        if HAS_WIDE_PERMUTE and count < 4:
            planes = rearrange(builder, floats, plane_order(count))
        else:
            planes = transpose(builder, rearrange(builder, floats, block_order(count)))
        return context.make_tuple(builder, result, planes)

    return result(source, channels), generate


@intrinsic
def store_pixels(_: Any, destination: Any, planes: Any) -> Any:
    """Interleave a tuple of float32 vectors, and store it as `narrow` would convert it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = cgutils.unpack_tuple(builder, arguments[1])
        interleaved = inverse(plane_order(planes.count))
        if HAS_WIDE_PERMUTE and planes.count < 4:
            parts = rearrange(builder, vectors, interleaved)
        elif destination.dtype == types.uint8 and planes.count < 4:  # Bytes take fewer shuffles.
            narrowed = [emit_narrow(context, builder, each, destination.dtype) for each in vectors]
            every = concatenate(builder, narrowed)
            emit_store(builder, arguments[0], shuffle(builder, every, every, interleaved))
            return
        else:
            blocks = transpose(builder, vectors, backwards=True)
            parts = rearrange(builder, blocks, inverse(block_order(planes.count)))
        for index, part in enumerate(parts):
            stored = emit_narrow(context, builder, part, destination.dtype)
            emit_store(builder, builder.gep(arguments[0], [I32(index * LANES)]), stored)

    return types.void(destination, planes), generate


@intrinsic(prefer_literal=True)
def load_padded(_: Any, source: Any, channels: Any) -> Any:
    """LANES pixels of three channels as float32, still interleaved: a tuple of `channels` vectors.

    If `channels` is 4, each pixel is followed by a zero.
    """
    if not are_constants(channels):
        return None
    count = channels.literal_value
    result = types.UniTuple(FLOATS, count)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = []
        for part in range(count):
            places = [divmod(part * LANES + lane, count) for lane in range(LANES)]
            picks = [3 * pixel + c if c < 3 else None for pixel, c in places]
            first = 3 * places[0][0] + places[0][1]
            if source.dtype == types.uint8:
                starts = [min(first, 3 * LANES - _BLOCK_BYTES)] * (LANES // BLOCK)
                parts.append(_pick_bytes(builder, arguments[0], starts, picks))
                continue
            start = min(first, 2 * LANES)
            raw = emit_load(builder, arguments[0], LANES, start)
            order = [LANES if pick is None else pick - start for pick in picks]
            padded = shuffle(builder, raw, raw.type(None), order)
            parts.append(emit_convert(context, builder, padded, source.dtype, types.float32))
        return context.make_tuple(builder, result, parts)

    return result(source, channels), generate
