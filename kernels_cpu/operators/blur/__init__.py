"""The box blur. Size 3 is here, and `running.py` and `wide.py` have the other sizes.

A row of interleaved pixels is one flat line in which neighbours are `step` elements apart, and a
planar image is a batch of grey ones. Threads take bands of rows. Each input row is summed along x
once, and added to the sums of the two rows before it, which are kept in a ring. Sums stay in the
narrowest type that holds them, so that the kernel keeps up with memory.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, uint16

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.blur import running, wide
from kernels_cpu.rows.borders import MODES, VALID, source_index
from kernels_cpu.rows.pixels import Image, in_place, is_interleaved, row_address
from kernels_cpu.runtime.plans import CACHE_LINE, Plan, padded
from kernels_cpu.runtime.records import address_of
from kernels_cpu.runtime.tiles import Stage, Tile
from kernels_cpu.simd import (
    LANES,
    STORAGE,
    Floats,
    Pointer,
    Vector,
    convert,
    load_lanes,
    load_like,
    narrow,
    pointer,
    prefetch,
    store,
)
from refimpl.backend import Call, Fault
from refimpl.blur import Blur

_SPAN = 2 * LANES  # Elements that are taken at once: a full vector of 16-bit sums.
_STRIP = 2048  # The ring stays in the first-level cache.
_BAND = 16  # Rows. Each band sums two more than it writes.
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
    # (2, _PITCH) sums along x, of any type that is no wider than a float. A row has a strip with a
    # vector of room at each end, from _EDGE_SLOTS on a strip of single elements, and then padding.
    ring: Floats


class Window(NamedTuple):
    """What one row of the result is made from."""

    entering: Pointer  # The input's last row, placed so that each element lies under its result.
    older: Pointer  # The sums along x of the first row. The last row's sums take their place.
    newer: Pointer  # Those of the middle row.
    out: Pointer


# Four constants: the types of a pixel and of a sum, what pixels are divided by first, and whether
# sums wrap around as Halide's do.
Summing = tuple[Any, Any, int, int]


def run(settings: Blur, call: Call[np.ndarray]) -> int:
    box_blur(call.image.array, call.out.array, settings.size, settings.mode, settings.arithmetic)
    return Fault.NONE


def box_blur(image: np.ndarray, out: np.ndarray, size: int, mode: str, arithmetic: str) -> None:
    images, _, _, channels = image.shape
    if channels > 1 and not (is_interleaved(image) and is_interleaved(out)):
        for channel in range(channels):
            planes = image[..., channel, None], out[..., channel, None]
            box_blur(*planes, size, mode, arithmetic)
    elif size != 3 and _suits_running_sums(image, out, size):
        running.box_blur(image, out, size, MODES[mode])
    elif size != 3:
        wide.box_blur(image, out, size, MODES[mode])
    elif not is_interleaved(image):
        box_blur(np.ascontiguousarray(image), out, size, mode, arithmetic)
    elif not is_interleaved(out):
        dense = np.empty(out.shape, out.dtype)
        box_blur(image, dense, size, mode, arithmetic)
        out[...] = dense
    else:
        plan = _plan(images, out.shape[1], out.shape[2] * channels, image.dtype.char, arithmetic)
        plan.run(Job(image=in_place(image), out=in_place(out), step=channels, mode=MODES[mode]))


def _suits_running_sums(image: np.ndarray, out: np.ndarray, size: int) -> bool:
    """They visit every copy of the edge that a window covers, so it must not dwarf the image."""
    _, height, width, channels = image.shape
    return (
        size <= running.LARGEST_IN_INT32.get(image.dtype.char, 0)
        and size <= 2 * min(height, width) + 1
        and channels <= running.MOST_CHANNELS
        and is_interleaved(image)
        and is_interleaved(out)
    )


@lru_cache(maxsize=64)
def _plan(images: int, height: int, length: int, kind: str, arithmetic: str) -> Plan:
    wraps = arithmetic == "halide"
    total = uint16 if wraps else _SUM_TYPES.get(kind, float32)
    constants = (STORAGE[kind], total, _HEADROOM if total == float32 else 1, int(wraps))
    stage = Stage(rows=height, columns=length, strip=_STRIP, band=_BAND)
    return Plan(_blur_tile, constants, images, Scratch(ring=2 * _PITCH), stage)


@routine
def _blur_tile(
    job: Job, scratch: Scratch, tile: Tile, pixel: Any, total: Any, headroom: int, wraps: int
) -> int:
    shift, how = 1 if job.mode == VALID else 0, (pixel, total, headroom, wraps)
    # The interior runs from `start` to `stop`. Its elements have both neighbours inside the row.
    start = max(tile.left, (1 - shift) * job.step)
    stop = min(tile.right, (job.image.width - 1 - shift) * job.step)
    if stop - start < _SPAN:
        start = stop = tile.right
    # Stores that straddle cache lines are slow, so vectors are counted from an aligned element.
    first_row = pointer(row_address(job.out, tile.image, tile.top), pixel)
    origin = start - address_of(first_row + start) // _size_of(first_row) % _SPAN
    older = pointer(address_of(scratch.ring), total)
    newer = older + _PITCH
    for y in range(tile.top - 2, tile.bottom):
        source_y = source_index(y + 1 + shift, job.image.height, job.mode)
        entering = pointer(row_address(job.image, tile.image, source_y), pixel) + shift * job.step
        # The first two rounds only fill the ring. What they write is replaced by the third.
        out = pointer(row_address(job.out, tile.image, max(y, tile.top)), pixel)
        rows = Window(entering=entering, older=older, newer=newer, out=out)
        if start < stop:
            _blur_interior(job, rows, origin, start, stop, how)
        _blur_edges(job, rows, tile, start, stop, how)
        older, newer = newer, older
    return 0


@inline
def _blur_interior(
    job: Job, rows: Window, origin: int, start: int, stop: int, how: Summing
) -> None:
    """The first and last vectors move inwards to fit, but each keeps its own slot in the ring."""
    for slot in range(0, stop - origin, _SPAN):
        x = min(max(origin + slot, start), stop - _SPAN)
        middle = rows.entering + x
        for line in range(0, _SPAN, CACHE_LINE // _size_of(middle)):
            prefetch(address_of(middle + line) + job.image.row_stride)
            prefetch(address_of(rows.out + x + line) + job.out.row_stride)
        left, right = middle + -job.step, middle + job.step
        pixels = load_lanes(left, _SPAN), load_lanes(middle, _SPAN), load_lanes(right, _SPAN)
        _along_y(rows, slot, x, _along_x(pixels, how), how)


@inline
def _blur_edges(job: Job, rows: Window, tile: Tile, start: int, stop: int, how: Summing) -> None:
    """Take the tile's elements before and after the interior, one by one."""
    shift, slot = 1 if job.mode == VALID else 0, _EDGE_SLOTS
    for first, end in ((tile.left, start), (stop, tile.right)):
        for x in range(first, end):
            column, middle = x // job.step + shift, rows.entering + x
            before = source_index(column - 1, job.image.width, job.mode)
            after = source_index(column + 1, job.image.width, job.mode)
            left = middle + (before - column) * job.step
            right = middle + (after - column) * job.step
            pixels = load_lanes(left, 1), load_lanes(middle, 1), load_lanes(right, 1)
            _along_y(rows, slot, x, _along_x(pixels, how), how)
            slot += 1


@inline
def _along_y(rows: Window, slot: int, x: int, sums: Vector, how: Summing) -> None:
    total = load_like(rows.older + slot, sums) + load_like(rows.newer + slot, sums) + sums
    store(rows.older + slot, sums)
    store(rows.out + x, _mean(total, how))


@inline
def _size_of(elements: Pointer) -> int:
    return address_of(elements + 1) - address_of(elements)


@inline
def _along_x(pixels: tuple[Vector, ...], how: Summing) -> Vector:
    _, total, headroom, wraps = how
    a, b, c = convert(pixels[0], total), convert(pixels[1], total), convert(pixels[2], total)
    sums = a / headroom + b / headroom + c / headroom
    return sums / 3 if wraps else sums


@inline
def _mean(sums: Vector, how: Summing) -> Vector:
    pixel, _, headroom, wraps = how
    if wraps:
        return convert(sums / 3, pixel)
    if headroom == 1:  # Integers. A ninth is never a tie, and the mean cannot saturate.
        return convert(convert(convert(sums, float32) * (1 / 9) + _ROUNDING, int32), pixel)
    return narrow(convert(sums, float32) * (headroom / 9), pixel)
