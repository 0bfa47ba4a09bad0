"""Rows of the local Laplacian's pyramids: going down a level, and coming back up.

Each sample of a level is a grey value and a *stack*: that place in the pyramids of all the
intensity levels, side by side, so that one vector holds eight of them. Two facts halve the work:

- The remapping is `slope * value + table`. The first term's pyramid collapses to itself, so only
  the table's part goes through the pyramids.
- Upsampling and selecting are linear. So a finished level is kept as *residuals*, its output minus
  each entry of its stack, and the next finer output is `select(stack + upsample(residuals))`.
"""

from typing import NamedTuple

from numba import float32, int32

from kernels_cpu.common import clamp_unit
from kernels_cpu.compiling import inline, routine
from kernels_cpu.simd import (
    LANES,
    Floats,
    Ints,
    Vector,
    columns,
    convert,
    gather,
    iota,
    lerp,
    load,
    load_lanes,
    load_pixels,
    minimum,
    spread,
    store,
)

STACK_LANES = 8


class Row(NamedTuple):
    """Part of a row of one level."""

    greys: Floats
    stacks: Floats
    offsets: (
        Ints  # Where each sample's stack starts. At full size, the stacks are the table's rows.
    )


class Selection(NamedTuple):
    """Scratch for `select`."""

    fine: Ints
    coarse: Ints
    fractions: Floats


@routine
def downsample(upper: Row, lower: Row, carry: Row, out: Row, count: int, stack_size: int) -> None:
    """Take in two more rows, and finish the coarse row that they are the last two of.

    Coarse sample i weighs fine samples 2i to 2i + 3 by 1, 3, 3, 1, and the same along y. `carry`
    holds what the previous two rows give to this coarse row, and is left ready for the next.
    """
    for i in range(0, count, LANES):
        above, below = _four_taps(upper.greys + 2 * i), _four_taps(lower.greys + 2 * i)
        _finish(above, below, load(carry.greys + i), carry.greys + i, out.greys + i)
    for lane in range(0, stack_size, STACK_LANES):
        above_begun, below_begun = _begin(upper, lane), _begin(lower, lane)
        for i in range(count):
            above, above_begun = _advance(upper, lane, i, above_begun)
            below, below_begun = _advance(lower, lane, i, below_begun)
            place = i * stack_size + lane
            carried = load_lanes(carry.stacks + place, STACK_LANES)
            _finish(above, below, carried, carry.stacks + place, out.stacks + place)


@inline
def _four_taps(greys: Floats) -> Vector:
    (a, b), (c, d) = load_pixels(greys, 2), load_pixels(greys + 2, 2)
    return a + d + (b + c) * 3


@inline
def _stack(row: Row, lane: int, x: int) -> Vector:
    return load_lanes(row.stacks + lane + row.offsets[x], STACK_LANES)


@inline
def _begin(row: Row, lane: int) -> Vector:
    return _stack(row, lane, 0) + _stack(row, lane, 1) * 3


@inline
def _advance(row: Row, lane: int, i: int, begun: Vector) -> tuple[Vector, Vector]:
    """Two more stacks end one sum of four taps, and begin the next."""
    c, d = _stack(row, lane, 2 * i + 2), _stack(row, lane, 2 * i + 3)
    return begun + (c * 3 + d), c + d * 3


@inline
def _finish(above: Vector, below: Vector, carried: Vector, carry: Floats, out: Floats) -> None:
    store(out, (carried + (above * 3 + below)) * (1 / 64))
    store(carry, above + below * 3)


@routine
def select(
    row: Row,
    coarse: Floats,
    odd_start: int,
    scratch: Selection,
    out: Floats,
    count: int,
    gaps: int,
    stack_size: int,
) -> None:
    """One row of a level's output, from its stacks and the coarser level's residuals.

    `coarse` is already upsampled along y, and starts with the sample just left of the row's first.
    Only the two intensity levels around each pixel's grey are fetched.
    """
    steps = iota() + (1 - odd_start)
    coarse_offsets = (steps >> 1) * stack_size
    for x in range(0, count, LANES):
        grey = load(row.greys + x)
        below = minimum(convert(clamp_unit(grey) * gaps, int32), gaps - 1)
        store(scratch.fine + x, load(row.offsets + x) + below)
        store(scratch.coarse + x, coarse_offsets + below)
        store(scratch.fractions + x, grey * gaps - convert(below, float32))
        coarse_offsets += LANES // 2 * stack_size

    x_fraction = spread(convert(steps & 1, float32) * 0.5 + 0.25, 2)
    for x in range(0, count, LANES):
        left = gather(coarse, scratch.coarse + x, 2)
        right = gather(coarse + stack_size, scratch.coarse + x, 2)
        low, high = columns(gather(row.stacks, scratch.fine + x, 2) + lerp(left, right, x_fraction))
        store(out + x, lerp(low, high, load(scratch.fractions + x)))


@routine
def keep_residuals(outputs: Floats, stacks: Floats, count: int, stack_size: int) -> None:
    for lane in range(0, stack_size, STACK_LANES):
        for i in range(count):
            stack = stacks + i * stack_size + lane
            store(stack, outputs[i] - load_lanes(stack, STACK_LANES))
