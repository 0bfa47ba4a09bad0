"""The box blur of integers by running sums, which are exact, at the same cost for every size.

A row of interleaved pixels is one flat line of elements, in which neighbours are `step` apart.
Going down, each column's sum takes in one row and gives up another. Going across,

    window[i] = window[i - step] + column[i + (size - 1) * step] - column[i - step]

so the windows are a cumulative sum of differences, which a vector forms in a few shuffles. A
small window is quicker to add up column by column, above all if its sums are *short*: 16 bits, of
which a register holds twice as many. Threads take bands of rows, in strips.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, int32, uint16

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.rows.borders import (
    Line,
    fill_borders,
    line_of,
    list_sources,
    reach_before,
    source_index,
)
from kernels_cpu.rows.common import LANE_BITS, clear, copy, whole_vectors
from kernels_cpu.rows.pixels import Image, in_place, row_address
from kernels_cpu.runtime.plans import Plan, padded
from kernels_cpu.runtime.records import Double, address_of
from kernels_cpu.runtime.tiles import STRIP_ALIGNMENT, Stage, Tile, round_up
from kernels_cpu.simd import (
    LANES,
    STORAGE,
    Ints,
    Pointer,
    Vector,
    bitcast,
    broadcast,
    convert,
    iota,
    keep_rolled,
    load,
    load_lanes,
    narrow,
    nearest,
    permute,
    pointer,
    prefetch,
    store,
    where_less,
)

# By the character code of the type: the largest size whose sums fit int32, and the largest whose
# means round the right way in float32.
LARGEST_IN_INT32 = {"B": 2901, "H": 181, "h": 181}
LARGEST_IN_FLOAT32 = {"B": 127, "H": 7, "h": 7}
MOST_CHANNELS = 4
_STRIP_ELEMENTS = 6144
_SIZES_IN_A_STRIP = 8  # So that the columns that two strips both sum are a small part.
_LARGEST_ADDED_UP, _LARGEST_SHORT = 7, 13  # Both take about as many loads. Only uint8 can be short.
_SPAN = 4 * LANES  # Elements that are added up at once: a full vector of 8-bit results.


class Job(NamedTuple):
    image: Image
    out: Image
    size: int
    mode: int
    inverse_area: Double


class Scratch(NamedTuple):
    """A `line` is (strip + size) × channels, padded."""

    # (3 × LANES + line + _SPAN): zeros for the first windows to subtract, the column sums, and room
    # for the last windows' loads. Short sums take only the first half.
    columns: Ints
    sources: Ints  # (line): for each element outside the image, the one that stands for it.
    tail: Ints  # (_SPAN) pixels: the last vector of a row, which might not fit into the result.


class _Row(NamedTuple):
    """Where a row's means go."""

    out: Pointer
    length: int
    tail: Pointer
    ahead: Pointer  # The next row that will enter, which is fetched meanwhile.


def box_blur(image: np.ndarray, out: np.ndarray, size: int, mode: int) -> None:
    """Both arrays are interleaved."""
    job = Job(
        image=in_place(image), out=in_place(out), size=size, mode=mode, inverse_area=1 / size**2
    )
    _plan(out.shape, size, image.dtype.char).run(job)


@lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], size: int, kind: str) -> Plan:
    images, height, width, channels = shape
    widest = max(_STRIP_ELEMENTS // channels, _SIZES_IN_A_STRIP * size)
    strip = round_up(min(widest, width), STRIP_ALIGNMENT)
    line = padded((strip + size) * channels)
    scratch = Scratch(columns=3 * LANES + line + _SPAN, sources=line, tail=_SPAN)
    stage = Stage(rows=height, columns=width, strip=strip, band=2 * size, pixels_per_item=channels)
    quotient = float32 if size <= LARGEST_IN_FLOAT32[kind] else float64
    is_short = kind == "B" and size <= _LARGEST_SHORT
    constants = STORAGE[kind], uint16 if is_short else int32, quotient, int(is_short)
    return Plan(_blur_tile, constants, images, scratch, stage)


@routine
def _blur_tile(
    job: Job, scratch: Scratch, tile: Tile, pixel: Any, total: Any, quotient: Any, is_short: int
) -> int:
    step = job.image.channels
    line = line_of(tile, job.size, job.image.width, step, job.mode)
    list_sources(line, scratch.sources)
    # The sums that come from the image start on a whole vector, after at least two of zeros.
    lead = 2 * LANES + -line.start % LANES
    clear(scratch.columns, lead + line.length)
    columns = pointer(address_of(scratch.columns), total) + lead
    top = tile.top - reach_before(job.size, job.mode)
    tail = pointer(address_of(scratch.tail), pixel)
    inside, count = columns + line.start, line.stop - line.start
    for y in range(top, top + job.size):
        entering = _input_row(job, tile, line, y, pixel)
        _slide_down(inside, count, entering, entering, 0, total)
    for y in range(tile.top, tile.bottom):
        if y > tile.top:
            entering = _input_row(job, tile, line, top + job.size, pixel)
            leaving = _input_row(job, tile, line, top, pixel)
            _slide_down(inside, count, entering, leaving, 1, total)
            top += 1
        fill_borders(line, scratch.sources, columns)
        out = pointer(row_address(job.out, tile.image, y), pixel) + tile.left * step
        ahead = _input_row(job, tile, line, top + job.size, pixel)
        row = _Row(out=out, length=(tile.right - tile.left) * step, tail=tail, ahead=ahead)
        if is_short or job.size <= _LARGEST_ADDED_UP:
            _add_across(job, columns, row, pixel)
        else:
            _slide_across(job, scratch.columns + lead, row, pixel, quotient)
    return 0


@inline
def _input_row(job: Job, tile: Tile, line: Line, y: int, pixel: Any) -> Pointer:
    row = row_address(job.image, tile.image, source_index(y, job.image.height, job.mode))
    return pointer(row, pixel) + (line.left * line.step + line.start)


@inline
def _slide_down(
    columns: Pointer, count: int, entering: Pointer, leaving: Pointer, leaves: int, total: Any
) -> None:
    """Add a row to the column sums, and take away another if `leaves` is 1."""
    whole = count - count % _SPAN
    for i in range(0, whole, _SPAN):
        sums = load_lanes(columns + i, _SPAN) + convert(load_lanes(entering + i, _SPAN), total)
        store(columns + i, sums - convert(load_lanes(leaving + i, _SPAN), total) * leaves)
    for i in range(whole, count):
        columns[i] += entering[i] - leaving[i] * leaves


@inline
def _add_across(job: Job, columns: Pointer, row: _Row, pixel: Any) -> None:
    out, count, tail, ahead = row
    for i in range(0, count, _SPAN):
        prefetch(address_of(ahead + i))
        windows = load_lanes(columns + i, _SPAN)
        for tap in range(1, job.size):
            keep_rolled()
            windows += load_lanes(columns + i + tap * job.image.channels, _SPAN)
        means = narrow(convert(windows, float32) * job.inverse_area, pixel)
        store(out + i if i + _SPAN <= count else tail, means)
    whole = count - count % _SPAN
    copy(tail, out + whole, count - whole)


@inline
def _slide_across(job: Job, columns: Ints, row: _Row, pixel: Any, quotient: Any) -> None:
    """As `_add_across`, at the same cost for every size."""
    (out, count, tail, ahead), step = row, job.image.channels
    reach = (job.size - 1) * step
    windows = broadcast(0, int32, LANES)
    # The windows that start before the line have only taken in their first columns so far.
    for i in range(-whole_vectors(reach), 0, LANES):
        windows = _accumulate(windows, load(columns + (i + reach)), step)
    for i in range(0, count, LANES):
        prefetch(address_of(ahead + i))
        windows = _accumulate(windows, load(columns + i + reach) - load(columns + (i - step)), step)
        mean = nearest(convert(windows, quotient) * job.inverse_area)
        store(out + i if i + LANES <= count else tail, convert(convert(mean, int32), pixel))
    whole = count - count % LANES
    copy(tail, out + whole, count - whole)


@inline
def _accumulate(before: Vector, changes: Vector, step: int) -> Vector:
    """Continue each channel's cumulative sum from the last lanes of the vector before.

    Each lane takes in the lane 1, 2, 4, ... pixels to its left, and then holds the sum of them all.
    """
    for doublings in range(LANE_BITS):
        distance = step << doublings
        if distance < LANES:
            changes += where_less(iota(), distance, 0, _pick(changes, iota() - distance))
    channel = iota() - iota() / step * step
    return changes + _pick(before, channel + (LANES - step))


@inline
def _pick(integers: Vector, lanes: Vector) -> Vector:
    return bitcast(permute(bitcast(integers, float32), lanes), int32)
