"""The way down the local Laplacian's pyramids: the reference's remapping and `_downsample`.

Along each axis, coarse sample i weighs fine samples 2i - 1 to 2i + 2 by 1, 3, 3, 1. The two finest
levels advance in *steps*. Step s reads four new rows of pixels, and makes two rows of level 1:

    pixel rows    4s-3  4s-2 | 4s-1   4s   4s+1  4s+2
    row 2s - 1      1     3  |   3     1
    row 2s                   |   1     3     3     1
                 in the ring | new

While samples come straight from the table, the lanes hold a group of intensities. Finished samples
are then turned into planes, in which the lanes hold neighbouring columns.
"""

from typing import NamedTuple

from numba import int32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.laplacian.layout import (
    GROUP,
    PIXEL_RING,
    QUAD,
    Job,
    Row,
    Scratch,
    colour_row,
    grey_row,
    half_row,
    offset_row,
    plane,
)
from kernels_cpu.rows.common import clamp_unit, luma, span
from kernels_cpu.rows.pixels import read_row
from kernels_cpu.rows.prefetching import LINE_PIXELS, Upcoming, fetch
from kernels_cpu.simd import (
    LANES,
    Floats,
    Ints,
    Vector,
    columns,
    convert,
    gather,
    keep_rolled,
    load,
    load_lanes,
    load_pixels,
    maximum,
    minimum,
    store,
    uniform,
)
from refimpl._luma import REC_601

STEP_ROWS = 4
MEAN = 1 / 64  # Turns a sum over the 4×4 taps into a mean. The table comes multiplied by it.
_PIECE = 512  # Pixels that are read at once. They are still in the first-level cache for the luma.
_ROUNDING_MARGIN = 1 / 256  # Of a gap. A mean may round to just outside its pixels' range.


class _Pair(NamedTuple):
    """Stacks for the same column of a step's two rows of level 1."""

    upper: Vector
    lower: Vector


@routine
def read_pixels(
    job: Job, scratch: Scratch, image: int, y: int, left: int, count: int, keep_colours: bool
) -> int:
    """Put a row of pixels into the rings, and return the faults.

    Without `keep_colours`, the start of the colours' ring only holds each piece on its way to grey.
    """
    greys, offsets, faults = grey_row(job, scratch, y), offset_row(job, scratch, y), 0
    for start in range(0, count, _PIECE):
        piece = min(_PIECE, count - start)
        colours = colour_row(job, scratch, y) + start if keep_colours else scratch.colour_ring
        faults |= read_row(job.image, image, y, left + start, piece, colours, job.pitch)
        for x in range(0, piece, LANES):
            grey = luma(colours + x, job.pitch, job.image.colours, REC_601)
            store(greys + start + x, grey)
            table_row = convert(clamp_unit(grey) * (job.table_rows - 1), int32)
            store(offsets + start + x, table_row * GROUP)
    return faults


@inline
def _taps(a: Vector, b: Vector, c: Vector, d: Vector) -> Vector:
    return (a + d) + (b + c) * 3


@routine
def downsample(rows: tuple[Floats, ...], line: Floats, out: Floats, count: int) -> None:
    """Make `count` samples of one plane from four finer rows, which start at the first tap."""
    a, b, c, d = rows
    for x in range(0, 2 * count + 2, LANES):
        store(line + x, _taps(load(a + x), load(b + x), load(c + x), load(d + x)))
    for i in range(0, count, LANES):
        left, right = load_pixels(line + 2 * i, 2), load_pixels(line + 2 * i + 2, 2)
        store(out + i, _taps(left[0], left[1], right[0], right[1]) * MEAN)


@routine
def downsample_greys(job: Job, scratch: Scratch, step: int, x: int, count: int) -> None:
    """Make the greys of a step's two rows of level 1. Their first tap is at x in the rings."""
    for y in range(2 * step - 1, 2 * step + 1):
        rows = (
            grey_row(job, scratch, 2 * y - 1) + x,
            grey_row(job, scratch, 2 * y) + x,
            grey_row(job, scratch, 2 * y + 1) + x,
            grey_row(job, scratch, 2 * y + 2) + x,
        )
        downsample(rows, scratch.line, half_row(job, scratch, y).greys, count)


@routine
def remap_to_level_1(
    job: Job, scratch: Scratch, step: int, x: int, count: int, ahead: Upcoming
) -> None:
    """Make the remapped planes of a step's two rows of level 1, as far as they will be selected.

    A sample is upsampled into just the pixels that it was made from, and its own grey is their
    mean. So it is only ever selected at the intensities that those pixels span.
    """
    rows = _offset_rows(job, scratch, step, x)
    upper, lower = half_row(job, scratch, 2 * step - 1), half_row(job, scratch, 2 * step)
    made_upper, made_lower = scratch.made_stacks, scratch.made_stacks + LANES * GROUP
    begun, begun_for = _begin_pair(job.stacks, rows, 0), 0
    for start in range(0, count, LANES):
        lowest, highest = 0, job.gaps
        if job.gaps >= GROUP:
            lowest, highest = _intensities_spanned(job, scratch, x + 2 * start)
        for first in range(lowest // GROUP * GROUP, highest + 1, GROUP):
            table = job.stacks + first * job.table_rows
            if first != begun_for:  # Otherwise the last vector's sums go on.
                begun, begun_for = _begin_pair(table, rows, start), first
            for part in range(LANES // 2):
                keep_rolled()
                _fetch_part(job, ahead, 2 * start, part)
                for lane in range(2 * part, 2 * part + 2):
                    pair, begun = _finish_pair(table, rows, start + lane, begun)
                    store(made_upper + lane * GROUP, pair.upper)
                    store(made_lower + lane * GROUP, pair.lower)
            last = min(highest, first + GROUP - 1)
            for quad in range(max(lowest // QUAD * QUAD, first), last + 1, QUAD):
                _store_planes(made_upper + (quad - first), upper, quad, start)
                _store_planes(made_lower + (quad - first), lower, quad, start)


@routine
def remap_to_level_2(
    job: Job, scratch: Scratch, step: int, out: Row, count: int, ahead: Upcoming
) -> None:
    """Finish the remapped planes of row `step - 1` of level 2, and begin those of the next row."""
    rows = _offset_rows(job, scratch, step, 0)
    carried = scratch.carried_stacks
    for first in range(0, job.gaps + 1, GROUP):
        table = job.stacks + first * job.table_rows
        # Sums along x are under way for both levels: `begun` for level 1 and `wide` for level 2.
        left, begun = _finish_pair(table, rows, 0, _begin_pair(table, rows, 0))
        right, begun = _finish_pair(table, rows, 1, begun)
        wide = _first_taps(left, right)
        for start in range(0, count, LANES):
            for lane in range(LANES):
                keep_rolled()
                if first == 0:
                    _fetch_part(job, ahead, 4 * start, lane)
                left, begun = _finish_pair(table, rows, 2 * (start + lane) + 2, begun)
                right, begun = _finish_pair(table, rows, 2 * (start + lane) + 3, begun)
                upper, lower = _last_taps(wide, left, right)
                wide = _first_taps(left, right)
                total = load_lanes(carried, GROUP) + (upper * 3 + lower)
                store(scratch.made_stacks + lane * GROUP, total * MEAN)
                store(carried, upper + lower * 3)
                carried = carried + GROUP
            for quad in range(first, min(job.gaps + 1, first + GROUP), QUAD):
                _store_planes(scratch.made_stacks + (quad - first), out, quad, start)


@inline
def _fetch_part(job: Job, ahead: Upcoming, left: int, part: int) -> None:
    """Fetch as many of the next step's pixels as a part remaps. A burst would stall the sums."""
    fetch(ahead, left + part // STEP_ROWS * LINE_PIXELS, job.image.colours, part % STEP_ROWS)


@inline
def _offset_rows(job: Job, scratch: Scratch, step: int, x: int) -> tuple[Ints, ...]:
    top = STEP_ROWS * step - 3
    return (
        offset_row(job, scratch, top) + x,
        offset_row(job, scratch, top + 1) + x,
        offset_row(job, scratch, top + 2) + x,
        offset_row(job, scratch, top + 3) + x,
        offset_row(job, scratch, top + 4) + x,
        offset_row(job, scratch, top + 5) + x,
    )


@inline
def _along_y(table: Floats, rows: tuple[Ints, ...], x: int) -> _Pair:
    """Look up the stacks of a column of six pixels, and weigh them as in the diagram above."""
    a, b = load_lanes(table + rows[0][x], GROUP), load_lanes(table + rows[1][x], GROUP)
    c, d = load_lanes(table + rows[2][x], GROUP), load_lanes(table + rows[3][x], GROUP)
    e, f = load_lanes(table + rows[4][x], GROUP), load_lanes(table + rows[5][x], GROUP)
    return _Pair(upper=_taps(a, b, c, d), lower=_taps(c, d, e, f))


@inline
def _first_taps(a: _Pair, b: _Pair) -> _Pair:
    return _Pair(upper=a.upper + b.upper * 3, lower=a.lower + b.lower * 3)


@inline
def _last_taps(begun: _Pair, c: _Pair, d: _Pair) -> _Pair:
    upper, lower = begun.upper + d.upper, begun.lower + d.lower
    return _Pair(upper=upper + c.upper * 3, lower=lower + c.lower * 3)


@inline
def _begin_pair(table: Floats, rows: tuple[Ints, ...], i: int) -> _Pair:
    return _first_taps(_along_y(table, rows, 2 * i), _along_y(table, rows, 2 * i + 1))


@inline
def _finish_pair(table: Floats, rows: tuple[Ints, ...], i: int, begun: _Pair) -> tuple[_Pair, ...]:
    """Two more columns of pixels finish column i of level 1, and begin the next."""
    c, d = _along_y(table, rows, 2 * i + 2), _along_y(table, rows, 2 * i + 3)
    return _last_taps(begun, c, d), _first_taps(c, d)


@inline
def _store_planes(stacks: Floats, out: Row, first: int, x: int) -> None:
    """Move a quad of intensities, from `first` on, out of LANES stacks and into their planes."""
    planes = columns(gather(stacks, GROUP, QUAD))
    for number in range(QUAD):
        store(plane(out, first + number) + x, planes[number])


@inline
def _intensities_spanned(job: Job, scratch: Scratch, x: int) -> tuple[int, int]:
    """The intensities that enclose the greys behind a vector of samples, in all the ring's rows."""
    least, most = uniform(1), uniform(0)
    for slot in range(PIXEL_RING):
        greys = scratch.grey_ring + slot * job.pitch + x
        for grey in (load(greys), load(greys + 2), load(greys + 2 + LANES)):
            least, most = minimum(grey, least), maximum(grey, most)
    least, most = clamp_unit(least) * job.gaps, clamp_unit(most) * job.gaps
    lowest, highest = span(least - _ROUNDING_MARGIN, most + _ROUNDING_MARGIN)
    return lowest, min(highest + 1, job.gaps)
