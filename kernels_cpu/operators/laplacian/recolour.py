"""The local Laplacian's last step: from the collapsed greys back to colours."""

from typing import NamedTuple

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.laplacian.layout import GROUP, Job
from kernels_cpu.rows.common import load_three
from kernels_cpu.rows.prefetching import Upcoming, fetch
from kernels_cpu.simd import (
    LANES,
    Floats,
    Ints,
    Vector,
    absolute,
    columns,
    gather,
    load,
    maximum,
    minimum,
    square_root,
    store,
    where_less,
)
from refimpl.laplacian import CHROMA_SHARE, DARKEST, MOST_GAIN, MOST_LOSS, WHITE_MARGIN

_STACKS_TO_LINES = (GROUP // 2).bit_length() - 1  # A stack has GROUP floats, and a line has 2.


class PixelRow(NamedTuple):
    colours: Floats
    greys: Floats
    offsets: Ints  # In `Job.stacks`, until `recolour` turns them into offsets in `Job.lines`.
    outputs: Floats  # From `collapse`.


@routine
def recolour(job: Job, row: PixelRow, count: int, ahead: Upcoming) -> None:
    """Finish the output of a row of pixels, and change their colours to match it."""
    for x in range(0, count, LANES):
        store(row.offsets + x, load(row.offsets + x) >> _STACKS_TO_LINES)
    if job.roll_off:
        _recolour_gently(job, row, count, ahead)
        return
    for x in range(0, count, LANES):
        fetch(ahead, x, job.image.colours)
        gain = _change(job, row, x) / (absolute(load(row.greys + x)) + job.epsilon) + 1
        store(row.colours + x, load(row.colours + x) * gain)
        if job.image.colours == 3:
            for colour in range(1, 3):
                values = row.colours + colour * job.pitch + x
                store(values, load(values) * gain)


@inline
def _change(job: Job, row: PixelRow, x: int) -> Vector:
    """The reference's output less its grey, once level 0's own planes have been selected.

    The remapping's term `job.slope * grey` collapses to itself, so it has skipped the pyramids.
    """
    intercept, slope = columns(gather(job.lines, row.offsets + x, 2))
    return load(row.outputs + x) + (intercept + load(row.greys + x) * (slope + (job.slope - 1)))


@inline
def _recolour_gently(job: Job, row: PixelRow, count: int, ahead: Upcoming) -> None:
    # Two short loops keep more vectors in flight than one long chain of divisions would.
    for x in range(0, count, LANES):
        store(row.outputs + x, _change(job, row, x))
    step = job.pitch if job.image.colours == 3 else 0
    for x in range(0, count, LANES):
        fetch(ahead, x, job.image.colours)
        colours, change = row.colours + x, load(row.outputs + x)
        pixel = load_three(colours, step)
        grey = maximum(load(row.greys + x), DARKEST)
        brightest = maximum(maximum(pixel[0], pixel[1]), maximum(pixel[2], grey))
        per_grey = 1 / grey
        room_above = minimum((1 - WHITE_MARGIN) / brightest - 1, MOST_GAIN)
        room_below = minimum((per_grey - 1) * MOST_GAIN, MOST_LOSS)
        room = maximum(where_less(0, change, room_above, room_below), 0)
        wanted = change * per_grey
        allowed = wanted * room / square_root(wanted * wanted + room * room + DARKEST**2)
        gain = allowed * where_less(0, change, CHROMA_SHARE, 1) + 1
        lift = allowed * where_less(0, change, grey * (1 - CHROMA_SHARE), 0)
        for colour in range(3):
            store(colours + colour * step, pixel[colour] * gain + lift)
