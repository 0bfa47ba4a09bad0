"""The box blur. Size 3 is here, and the other sizes are in `blur_wide`.

A row of interleaved pixels is one flat line in which neighbours are `step` elements apart, and a
planar image is a batch of grey ones. Threads take bands of rows. Each input row is summed along x
once, and added to the two before it, kept in a ring. Sums stay in the narrowest type that
holds them, so that the kernel keeps up with memory.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numba import float32, int32, uint16

from kernels_cpu import blur_wide
from kernels_cpu.borders import MODES, VALID, source_index
from kernels_cpu.compiling import inline, routine
from kernels_cpu.pixels import Image, in_place, is_interleaved, row_address
from kernels_cpu.records import address_of
from kernels_cpu.runtime import CACHE_LINE, Plan, padded
from kernels_cpu.simd import (
    LANES,
    STORAGE,
    Floats,
    Pointer,
    Vector,
    convert,
    load_lanes,
    narrow,
    pointer,
    prefetch,
    store,
)
from kernels_cpu.tiles import Stage, Tile
from refimpl.backend import Call, Fault

if TYPE_CHECKING:
    from lumagrid._operators.blur import Blur

_SPAN = 2 * LANES  # Elements in a step: a full vector of 16-bit sums.
_STRIP = 2048  # The ring stays in the first-level cache.
_EDGE_SLOTS = _STRIP + 2 * _SPAN  # Where the ring keeps elements that are taken one by one.
_PITCH = padded(_EDGE_SLOTS + _STRIP)
_SUM_TYPES = {"B": uint16, "H": int32, "h": int32}
_ROUNDING = 2**16 + 0.5  # Its whole part makes a mean positive, and is cut off with the high bits.
_HEADROOM = 16  # Floats are divided by this first, exactly, so that their sums cannot overflow.


class Job(NamedTuple):
    image: Image
    out: Image
    step: int
    mode: int


class Scratch(NamedTuple):
    ring: Floats  # Or sums of any type that is no wider.


def run(settings: "Blur", call: Call[np.ndarray]) -> int:
    box_blur(call.image.array, call.out.array, settings.size, settings.mode, settings.arithmetic)
    return Fault.NONE


def box_blur(image: np.ndarray, out: np.ndarray, size: int, mode: str, arithmetic: str) -> None:
    images, _, _, channels = image.shape
    if channels > 1 and not (is_interleaved(image) and is_interleaved(out)):
        for channel in range(channels):
            planes = image[..., channel, None], out[..., channel, None]
            box_blur(*planes, size, mode, arithmetic)
    elif size != 3:
        blur_wide.box_blur(image, out, size, MODES[mode])
    elif not is_interleaved(image):
        box_blur(np.ascontiguousarray(image), out, size, mode, arithmetic)
    elif not is_interleaved(out):
        dense = np.empty(out.shape, out.dtype)
        box_blur(image, dense, size, mode, arithmetic)
        out[...] = dense
    else:
        plan = _plan(images, out.shape[1], out.shape[2] * channels, image.dtype.char, arithmetic)
        plan.run(Job(in_place(image), in_place(out), channels, MODES[mode]))


@lru_cache(maxsize=64)
def _plan(images: int, height: int, length: int, kind: str, arithmetic: str) -> Plan:
    wraps = arithmetic == "halide"
    total = uint16 if wraps else _SUM_TYPES.get(kind, float32)
    constants = (STORAGE[kind], total, _HEADROOM if total == float32 else 1, int(wraps))
    stage = Stage(height, length, _STRIP, band=16)
    return Plan(_blur_tile, constants, images, Scratch(2 * _PITCH), stage)


@routine
def _blur_tile(
    job: Job, scratch: Scratch, tile: Tile, pixel: Any, total: Any, headroom: int, wraps: int
) -> int:
    step, width, shift = job.step, job.image.width, 1 if job.mode == VALID else 0
    # Elements from start to stop have both neighbours inside the row.
    start = max(tile.left, (1 - shift) * step)
    stop = min(tile.right, (width - 1 - shift) * step)
    if stop - start < _SPAN:
        start = stop = tile.right
    # Stores that straddle cache lines are slow, so steps are in phase with the result and the ring.
    first_row = pointer(row_address(job.out, tile.image, tile.top), pixel)
    origin = start - address_of(first_row + start) // _size_of(first_row) % _SPAN
    older = pointer(address_of(scratch.ring), total)
    newer = older + _PITCH
    for y in range(tile.top - 2, tile.bottom):
        source_y = source_index(y + 1 + shift, job.image.height, job.mode)
        row = pointer(row_address(job.image, tile.image, source_y), pixel) + shift * step
        # The first two rounds only fill the ring. What they write is replaced by the third.
        out = pointer(row_address(job.out, tile.image, max(y, tile.top)), pixel)
        for slot in range(0, stop - origin if start < stop else 0, _SPAN):
            x = min(max(origin + slot, start), stop - _SPAN)
            for ahead in range(0, _SPAN, CACHE_LINE // _size_of(out)):
                prefetch(address_of(row + x + ahead) + job.image.row_stride)
                prefetch(address_of(out + x + ahead) + job.out.row_stride)
            a, b, c = row + x + -step, row + x, row + x + step
            pixels = load_lanes(a, _SPAN), load_lanes(b, _SPAN), load_lanes(c, _SPAN)
            sums = _along_x(pixels, total, headroom, wraps)
            window = load_lanes(older + slot, _SPAN) + load_lanes(newer + slot, _SPAN) + sums
            store(older + slot, sums)
            store(out + x, _mean(window, pixel, headroom, wraps))
        x, slot = tile.left if tile.left < start else stop, _EDGE_SLOTS
        while x < tile.right:
            column, b = x // step + shift, row + x
            a = b + (source_index(column - 1, width, job.mode) - column) * step
            c = b + (source_index(column + 1, width, job.mode) - column) * step
            edge = load_lanes(a, 1), load_lanes(b, 1), load_lanes(c, 1)
            edge_sum = _along_x(edge, total, headroom, wraps)
            edge_window = load_lanes(older + slot, 1) + load_lanes(newer + slot, 1) + edge_sum
            store(older + slot, edge_sum)
            store(out + x, _mean(edge_window, pixel, headroom, wraps))
            x, slot = stop if x + 1 == start else x + 1, slot + 1
        older, newer = newer, older
    return 0


@inline
def _size_of(elements: Pointer) -> int:
    return address_of(elements + 1) - address_of(elements)


@inline
def _along_x(pixels: tuple[Vector, ...], total: Any, headroom: int, wraps: int) -> Vector:
    a, b, c = convert(pixels[0], total), convert(pixels[1], total), convert(pixels[2], total)
    sums = a / headroom + b / headroom + c / headroom
    return sums / 3 if wraps else sums


@inline
def _mean(sums: Vector, pixel: Any, headroom: int, wraps: int) -> Vector:
    if wraps:
        return convert(sums / 3, pixel)
    if headroom == 1:  # Integers. A ninth is never a tie, and the mean cannot saturate.
        return convert(convert(convert(sums, float32) * (1 / 9) + _ROUNDING, int32), pixel)
    return narrow(convert(sums, float32) * (headroom / 9), pixel)
