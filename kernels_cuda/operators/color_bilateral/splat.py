"""Gathering the pixels of each cell into bins, as `_splat` in the reference does.

A warp takes a cell, and goes through its pixels twice, 32 at a time. Each thread reads one pixel
into shared memory. Then the threads change places: each takes one number of all those pixels. So
no two threads ever add to the same sum, and the order of every sum is fixed. The first pass finds
the cell's spans of brightness and hue, and the second sums its bins.
"""

from typing import NamedTuple

from kernels_cuda.device.common import ONE, ZERO
from kernels_cuda.device.intrinsics import (
    WARP,
    as_ints,
    divide,
    larger,
    log2,
    shared_floats,
    smaller,
    unfused_product,
    unfused_sum,
)
from kernels_cuda.device.samples import NOTHING, read_weight
from kernels_cuda.jit.compiling import Block, block_position, kernel, thread_index
from kernels_cuda.jit.language import Floats, device, float32, int32
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.color_bilateral.layout import COLOUR, Grid, Job, cell_index, read_terms
from refimpl.color_bilateral import HUE_SIGMAS, MOST_BINS, MOST_HUES, MOST_LEVELS

_PITCH = WARP + 1  # Of staged pixels. It is odd, so that threads in different planes never clash.
_PER_HUE = float32(1 / HUE_SIGMAS)


class _Cut(NamedTuple):
    """An axis of a cell, in equal parts."""

    start: float
    parts_per_unit: float
    last: int


def shared_bytes(terms: int, colours: int) -> int:
    """For the staged pixels, two spans for each axis, and two floats for each sum of each bin."""
    return 4 * (_PITCH * (terms + 2) + 2 * (1 + colours) + 2 * MOST_BINS * (terms + 1))


@device
def _stage(job: Job, n: int, top: int, left: int, width: int, index: int, staged: Floats) -> None:
    """A pixel's weight and terms, and then its brightness, bit for bit as the reference has it."""
    y, x = divide(index, width)
    weight = read_weight(job.weights, job.weighted, n, top + y, left + x)
    read_terms(job, n, top + y, left + x, weight == ZERO, staged, _PITCH)
    brightness = staged[COLOUR * _PITCH]
    for c in range(1, job.guide.channels):
        brightness = unfused_sum(brightness, staged[(COLOUR + c) * _PITCH])
    staged[0], staged[job.terms * _PITCH] = weight, brightness


@device
def _along(job: Job, staged: Floats, axis: int) -> float:
    """A staged pixel's brightness for axis 0, and otherwise the hue of one channel."""
    brightness = staged[job.terms * _PITCH]
    if axis == 0:
        return brightness
    channel = staged[(COLOUR + axis - 1) * _PITCH]
    return unfused_sum(unfused_product(channel, float32(job.guide.channels)), -brightness)


@device
def _cut_evenly(lowest: float, highest: float, per_unit: float, most: int) -> _Cut:
    span = unfused_sum(highest, -lowest)
    last = int32(smaller(larger(unfused_product(span, per_unit), ZERO), float32(most - 1)))
    return _Cut(start=lowest, parts_per_unit=float32(last + 1) / span, last=last)


@device
def _part(cut: _Cut, value: float) -> int:
    """Holes and NaN get a part too, so it is a safe index."""
    place = unfused_product(unfused_sum(value, -cut.start), cut.parts_per_unit)
    return int32(smaller(larger(place, ZERO), float32(cut.last)))


@device
def _choose_cuts(job: Job, grid: Grid, lowest: Floats, highest: Floats) -> tuple[_Cut, _Cut, int]:
    """Along brightness, and along the widest hue, whose axis comes last."""
    widest = int32(1)
    for axis in range(2, 1 + job.guide.channels):
        if highest[axis] - lowest[axis] > highest[widest] - lowest[widest]:
            widest = axis
    levels = _cut_evenly(lowest[0], highest[0], grid.bins_per_unit, MOST_LEVELS)
    hues = _cut_evenly(lowest[widest], highest[widest], grid.bins_per_unit * _PER_HUE, MOST_HUES)
    return levels, hues, widest


@device
def _add_carefully(sums: Floats, addend: float) -> None:
    """Kahan's sum, since a cell may have a million pixels. The second float is what was lost."""
    corrected = unfused_sum(addend, sums[1])
    total = unfused_sum(sums[0], corrected)
    sums[0], sums[1] = total, unfused_sum(corrected, unfused_sum(sums[0], -total))


@kernel(WARP)
@cuda.jit
def splat(first: Block, job: Job, grid: Grid) -> None:
    (column, row, n), lane, axes = block_position(first), thread_index()[0], 1 + job.guide.channels
    top, left = (grid.top + row) * grid.cell, column * grid.cell
    width = min(grid.cell, job.image.width - left)
    area, size = width * min(grid.cell, job.image.height - top), 2 * (job.terms + 1)
    staged = shared_floats()
    chosen = as_ints(staged + (job.terms + 1) * _PITCH)
    lowest = staged + (job.terms + 2) * _PITCH
    highest, sums = lowest + axes, lowest + 2 * axes

    for axis in range(lane, axes, WARP):
        lowest[axis], highest[axis] = -NOTHING, NOTHING
    for start in range(0, area, WARP):
        if start + lane < area:
            _stage(job, n, top, left, width, start + lane, staged + lane)
        cuda.syncthreads()
        for axis in range(lane, axes, WARP):
            for i in range(min(area - start, WARP)):
                if staged[i] != ZERO:
                    value = _along(job, staged + i, axis)
                    lowest[axis] = smaller(lowest[axis], value)
                    highest[axis] = larger(highest[axis], value)
        cuda.syncthreads()

    levels, hues, widest = _choose_cuts(job, grid, lowest, highest)
    bins = (levels.last + 1) * (hues.last + 1)
    for i in range(lane, bins * size, WARP):
        sums[i] = ZERO
    for start in range(0, area, WARP):
        if start + lane < area:
            pixel, square = staged + lane, ZERO
            _stage(job, n, top, left, width, start + lane, pixel)
            level = _part(levels, _along(job, pixel, 0))
            hue = _part(hues, _along(job, pixel, widest))
            chosen[lane] = level * (hues.last + 1) + hue
            for c in range(job.guide.channels):
                square += pixel[(COLOUR + c) * _PITCH] * pixel[(COLOUR + c) * _PITCH]
            pixel[job.terms * _PITCH] = square  # The brightness has served its purpose.
        cuda.syncthreads()
        for term in range(lane, job.terms + 1, WARP):
            for i in range(min(area - start, WARP)):
                addend = staged[i] * (staged[term * _PITCH + i] if term else ONE)
                _add_carefully(sums + chosen[i] * size + 2 * term, addend)
        cuda.syncthreads()
    _list_bins(job, grid, cell_index(grid, n, grid.top + row, column), sums, bins)


@device
def _list_bins(job: Job, grid: Grid, cell: int, sums: Floats, bins: int) -> None:
    """The threads share out the bins that are not empty, and turn their sums into means."""
    lane, count = thread_index()[0], int32(0)
    for index in range(bins):
        own = sums + index * 2 * (job.terms + 1)
        if own[0] > ZERO:
            if count % WARP == lane:
                sample = grid.bins + (cell * grid.places + count) * (job.terms + 1)
                inverse = ONE / own[0]
                sample[0], variance = log2(own[0]), own[2 * job.terms] * inverse
                for term in range(COLOUR, job.terms):
                    mean = own[2 * term] * inverse
                    sample[term] = mean
                    variance -= mean * mean if term < COLOUR + job.guide.channels else ZERO
                sample[job.terms] = variance
            count += 1
    if lane == 0:
        grid.counts[cell] = count
