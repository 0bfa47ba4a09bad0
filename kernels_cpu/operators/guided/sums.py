"""Means over square windows, by a few additions for each pixel whatever their size.

A line of *totals* is one row of a summed-area table: at each column, the sum before that column of
the rows that the windows now cover, divided by a window's area. So a window's mean is the
difference of two totals. To move the windows down, the totals take in the cumulative sum of an
entering row less a leaving one.

A cumulative sum across the lanes of a vector would spend most of its time on shuffles. So a row is
*folded*: its four quarters are interleaved, and each is summed in a lane of its own.

    row      a0 a1 a2  b0 b1 b2  c0 c1 c2  d0 d1 d2
    folded   a0 b0 c0 d0  a1 b1 c1 d1  a2 b2 c2 d2  |  b0 c0 d0 ..  b1 c1 d1 ..

Past the bar, each quarter *runs on* into the next, for the windows that straddle the two.

Totals are float64. A variance is the small difference of two large sums, and in float32 it would
be lost on any bright, flat part of the guide.
"""

from numba import float64

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.guided.layout import Job
from kernels_cpu.simd import (
    LANES,
    Doubles,
    Floats,
    Pointer,
    Vector,
    broadcast,
    convert,
    load,
    load_lanes,
    load_pixels,
    repeat,
    store,
    store_pixels,
)

QUARTERS = 4
_COLUMNS = 4  # Of each quarter, taken at once where they do not depend on each other.
GROUP = _COLUMNS * QUARTERS
_RGB_TERMS = 4


@inline
def load_group(source: Pointer) -> Vector:
    return load_lanes(source, GROUP)


@routine
def fold(row: Floats, quarter: int, run_on: int, folded: Floats) -> None:
    """Interleave the quarters of a row, each with `run_on` more columns."""
    for x in range(0, quarter + run_on, LANES):
        a, b = load(row + x), load(row + quarter + x)
        c, d = load(row + 2 * quarter + x), load(row + 3 * quarter + x)
        store_pixels(folded + QUARTERS * x, (a, b, c, d))


@routine
def unfold(folded: Floats, quarter: int, row: Floats) -> None:
    """A quarter must be at least a vector long."""
    for next_x in range(0, quarter, LANES):
        x = min(next_x, quarter - LANES)
        vectors = load_pixels(folded + QUARTERS * x, QUARTERS)
        for part in range(QUARTERS):
            store(row + part * quarter + x, vectors[part])


@inline
def window_means(totals: Doubles, size: int) -> Vector:
    """The windows that start at the columns of these totals."""
    return load_group(totals + QUARTERS * size) - load_group(totals)


@inline
def slide(job: Job, totals: Doubles, entering: Floats, leaving: Floats, lines: int) -> None:
    """Move down the totals of two or four lines, together so that their additions overlap."""
    a = b = c = d = broadcast(0, float64, QUARTERS)  # Each line's cumulative sum.
    for i in range(0, job.length, QUARTERS):
        new, old, here = entering + i, leaving + i, totals + i
        a = _add(job, here, 0, a, _column(job, new, 0) - _column(job, old, 0))
        b = _add(job, here, 1, b, _column(job, new, 1) - _column(job, old, 1))
        if lines > 2:
            c = _add(job, here, 2, c, _column(job, new, 2) - _column(job, old, 2))
            d = _add(job, here, 3, d, _column(job, new, 3) - _column(job, old, 3))
    _run_on(job, totals, lines)


@inline
def slide_products(
    job: Job, totals: Doubles, entering: Floats, leaving: Floats, line: int, colours: int
) -> None:
    """As `slide`, for one line and then its products with the first one or three lines."""
    a = b = c = d = broadcast(0, float64, QUARTERS)
    for i in range(0, job.length, QUARTERS):
        new, old, here = entering + i, leaving + i, totals + i
        gain, loss = _column(job, new, line), _column(job, old, line)
        b = _add(job, here, 1, b, gain * _column(job, new, 0) - loss * _column(job, old, 0))
        if colours > 1:
            c = _add(job, here, 2, c, gain * _column(job, new, 1) - loss * _column(job, old, 1))
            d = _add(job, here, 3, d, gain * _column(job, new, 2) - loss * _column(job, old, 2))
        a = _add(job, here, 0, a, gain - loss)
    _run_on(job, totals, 1 + colours)


@inline
def slide_rgb(job: Job, totals: Doubles, entering: Floats, leaving: Floats) -> None:
    """`slide_products` for each of the first three lines, less the products that would repeat.

    It is one loop so that each pixel is widened to float64 only once, which is much of the cost.
    """
    apart = _RGB_TERMS * job.pitch
    r = rr = g = gr = gg = b = br = bg = bb = broadcast(0, float64, QUARTERS)
    for i in range(0, job.length, QUARTERS):
        new, old = entering + i, leaving + i
        r1, g1, b1 = _column(job, new, 0), _column(job, new, 1), _column(job, new, 2)
        r0, g0, b0 = _column(job, old, 0), _column(job, old, 1), _column(job, old, 2)
        red, green, blue = totals + i, totals + apart + i, totals + 2 * apart + i
        r = _add(job, red, 0, r, r1 - r0)
        rr = _add(job, red, 1, rr, r1 * r1 - r0 * r0)
        g = _add(job, green, 0, g, g1 - g0)
        gr = _add(job, green, 1, gr, g1 * r1 - g0 * r0)
        gg = _add(job, green, 2, gg, g1 * g1 - g0 * g0)
        b = _add(job, blue, 0, b, b1 - b0)
        br = _add(job, blue, 1, br, b1 * r1 - b0 * r0)
        bg = _add(job, blue, 2, bg, b1 * g1 - b0 * g0)
        bb = _add(job, blue, 3, bb, b1 * b1 - b0 * b0)
    for colour in range(3):
        _run_on(job, totals + colour * apart, 2 + colour)


@inline
def _column(job: Job, folded: Floats, line: int) -> Vector:
    """One element of each quarter."""
    return convert(load_lanes(folded + line * job.pitch, QUARTERS), float64)


@inline
def _add(job: Job, totals: Doubles, line: int, running: Vector, change: Vector) -> Vector:
    """Take a column's change into a cumulative sum, and that into the next column's total."""
    total, running = totals + line * job.pitch + QUARTERS, running + change
    store(total, load_lanes(total, QUARTERS) + running * job.inverse_area)
    return running


@routine
def _run_on(job: Job, totals: Doubles, lines: int) -> None:
    """Continue each quarter's totals with those of the next, which lie one element further on.

    What follows the last quarter means nothing, and reaches only columns beyond the row's end.
    """
    for line in range(lines):
        start = totals + line * job.pitch
        last = load_lanes(start + job.length, QUARTERS)
        for i in range(QUARTERS, QUARTERS * job.size, GROUP):
            store(start + job.length + i, repeat(last, _COLUMNS) + load_group(start + i + 1))
