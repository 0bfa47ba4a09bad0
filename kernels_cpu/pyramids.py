"""Rows of the local Laplacian's pyramids: going down a level, and coming back up.

A row is a plane of greys, and then a plane for each intensity level. Only at full size is it
different: there a pixel's *stack*, its remapping for every intensity level, is a row of the table,
so the lanes hold intensity levels until level 1 is made. Two facts halve the work:

- The remapping is `slope * value + table`. The first term's pyramid collapses to itself, so only
  the table's part goes through the pyramids.
- No Laplacian pyramid is made. A level's output, which replaces its greys, is `select(planes)
  + upsample(coarser output) - select(upsample(coarser planes))`, and `select` needs few planes.
"""

from typing import NamedTuple

from numba import float32, int32

from kernels_cpu.common import clamp_unit, span
from kernels_cpu.compiling import inline, routine
from kernels_cpu.prefetching import Upcoming, fetch
from kernels_cpu.simd import (
    LANES,
    Floats,
    Ints,
    Vector,
    columns,
    convert,
    gather,
    lerp,
    load,
    load_lanes,
    load_pixels,
    maximum,
    minimum,
    store,
    store_pixels,
    where_less,
)

STACK_LANES = 8
_RUN = 2 * LANES  # Samples that share a span: those between a vector of coarse ones.
GREYS = -1  # The number of the plane before those of the intensity levels.


class Row(NamedTuple):
    """Part of a row of one level."""

    greys: Floats
    pitch: int  # From plane to plane.


class Stacks(NamedTuple):
    """Scratch for `downsample_stacks`."""

    carry: Floats
    made: Floats  # LANES stacks, on their way into planes.


class Selection(NamedTuple):
    """A row on its way to an output."""

    belows: Ints  # The intensity level below each sample's grey,
    fractions: Floats  # and how far the grey is towards the next.
    spans: Ints  # The least and the greatest of `belows` in each run.
    outputs: Floats


@inline
def plane(row: Row, level: int) -> Floats:
    return row.greys + (level + 1) * row.pitch


@routine
def downsample(upper: Row, lower: Row, carry: Row, out: Row, count: int, levels: int) -> None:
    """Take in two more rows, and finish the coarse row that they are the last two of.

    Coarse sample i weighs fine samples 2i to 2i + 3 by 1, 3, 3, 1, and the same along y. `carry`
    holds what the previous two rows give to this coarse row, and is left ready for the next.
    """
    for level in range(GREYS, levels):
        for i in range(0, count, LANES):
            above = _four_taps(plane(upper, level) + 2 * i)
            below = _four_taps(plane(lower, level) + 2 * i)
            carried = plane(carry, level) + i
            total = _along_y(above, below, load(carried), carried)
            store(plane(out, level) + i, total * (1 / 64))


@inline
def _four_taps(samples: Floats) -> Vector:
    (a, b), (c, d) = load_pixels(samples, 2), load_pixels(samples + 2, 2)
    return a + d + (b + c) * 3


@inline
def _along_y(above: Vector, below: Vector, carried: Vector, carry: Floats) -> Vector:
    store(carry, above + below * 3)
    return carried + (above * 3 + below)


@routine
def downsample_stacks(
    table: Floats, upper: Ints, lower: Ints, scratch: Stacks, out: Row, count: int, ahead: Upcoming
) -> None:
    """`downsample` for eight intensity levels of full-size rows, given as offsets in the table."""
    above_begun = _stack(table, upper, 0) + _stack(table, upper, 1) * 3
    below_begun = _stack(table, lower, 0) + _stack(table, lower, 1) * 3
    for start in range(0, count, LANES):
        for quarter in range(4):  # These samples take two vectors of pixels from each of two rows.
            fetch(ahead, 2 * start + (quarter & 1) * LANES, 3, quarter >> 1)
            for lane in range(quarter * LANES // 4, (quarter + 1) * LANES // 4):
                i = start + lane
                above, above_begun = _advance(table, upper, i, above_begun)
                below, below_begun = _advance(table, lower, i, below_begun)
                carried = scratch.carry + i * STACK_LANES
                total = _along_y(above, below, load_lanes(carried, STACK_LANES), carried)
                store(scratch.made + lane * STACK_LANES, total)
        for first in range(0, STACK_LANES, 4):
            planes = columns(gather(scratch.made + first, STACK_LANES, 4))
            for level in range(4):
                store(plane(out, first + level) + start, planes[level] * (1 / 64))


@inline
def _stack(table: Floats, offsets: Ints, x: int) -> Vector:
    return load_lanes(table + offsets[x], STACK_LANES)


@inline
def _advance(table: Floats, offsets: Ints, i: int, begun: Vector) -> tuple[Vector, Vector]:
    """Two more stacks end one sum of four taps, and begin the next."""
    c, d = _stack(table, offsets, 2 * i + 2), _stack(table, offsets, 2 * i + 3)
    return c * 3 + (begun + d), d * 3 + c


@routine
def locate(greys: Floats, row: Selection, count: int, gaps: int) -> None:
    """Done ahead of selecting, so that the lengths of its inner loops are known early."""
    for x in range(0, count, _RUN):
        first, second = _locate(greys, row, x, gaps), _locate(greys, row, x + LANES, gaps)
        lowest, highest = span(minimum(first, second), maximum(first, second))
        row.spans[x // LANES], row.spans[x // LANES + 1] = lowest, highest


@inline
def _locate(greys: Floats, row: Selection, x: int, gaps: int) -> Vector:
    grey = load(greys + x)
    below = minimum(convert(clamp_unit(grey) * gaps, int32), gaps - 1)
    store(row.belows + x, below)
    store(row.fractions + x, grey * gaps - convert(below, float32))
    return below


@routine
def select_stacks(
    table: Floats, offsets: Ints, row: Selection, count: int, ahead: Upcoming
) -> None:
    """`select` for a full-size row. It uses up the offsets."""
    for x in range(0, count, LANES):
        store(offsets + x, load(offsets + x) + load(row.belows + x))
    for x in range(0, count, LANES):
        fetch(ahead, x, 3)
        low, high = columns(gather(table, offsets + x, 2))
        store(row.outputs + x, lerp(low, high, load(row.fractions + x)))


@routine
def select(planes: Row, row: Selection, count: int) -> None:
    """Interpolate between the two intensity levels around each sample's grey."""
    for x in range(0, count, LANES):
        below, fraction = convert(load(row.belows + x), float32), load(row.fractions + x)
        bounds, result = row.spans + (x // LANES & -2), fraction
        for level in range(bounds[0], bounds[1] + 1):
            low, high = load(plane(planes, level) + x), load(plane(planes, level + 1) + x)
            result = where_less(below, level, result, lerp(low, high, fraction))
        store(row.outputs + x, result)


@routine
def add_upsampled(near: Row, far: Row, row: Selection, count: int) -> None:
    """Add the coarser level's part of the output, from its two nearest rows.

    The fine row starts at an odd column, so each pair of its samples lies between two coarse ones.
    """
    for i in range(0, (count + 1) // 2, LANES):
        belows, fractions = (
            load_pixels(row.belows + 2 * i, 2),
            load_pixels(row.fractions + 2 * i, 2),
        )
        bounds = row.spans + 2 * (i // LANES)
        first, second = low = _upsample(near, far, bounds[0], i)
        for level in range(bounds[0], bounds[1] + 1):
            high = _upsample(near, far, level + 1, i)
            first = where_less(belows[0], level, first, lerp(low[0], high[0], fractions[0]))
            second = where_less(belows[1], level, second, lerp(low[1], high[1], fractions[1]))
            low = high
        coarse, own = _upsample(near, far, GREYS, i), load_pixels(row.outputs + 2 * i, 2)
        first, second = (coarse[0] - first) * (1 / 16), (coarse[1] - second) * (1 / 16)
        store_pixels(row.outputs + 2 * i, (first + own[0], second + own[1]))


@inline
def _upsample(near: Row, far: Row, level: int, i: int) -> tuple[Vector, Vector]:
    """Sixteen times the two fine samples between coarse samples i and i + 1."""
    left = load(plane(near, level) + i) * 3 + load(plane(far, level) + i)
    right = load(plane(near, level) + i + 1) * 3 + load(plane(far, level) + i + 1)
    return left * 3 + right, right * 3 + left
