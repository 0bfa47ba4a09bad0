"""The two ends of the smoother: reading a band and finding its links, and writing the result."""

import math

from numba import int32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.global_smooth.layout import BAND, Job, Scratch
from kernels_cpu.operators.global_smooth.weights import as_weight, store_weight
from kernels_cpu.rows.common import clear
from kernels_cpu.rows.holes import check_weights, clear_holes
from kernels_cpu.rows.pixels import read_row, write_row
from kernels_cpu.rows.powers import quick_exp2
from kernels_cpu.rows.prefetching import fetch, upcoming
from kernels_cpu.runtime.records import address_of
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    load,
    maximum,
    minimum,
    pointer,
    prefetch,
    square_root,
    store,
    where_equal,
)
from refimpl.global_smooth import NO_WEIGHT, WEAKEST_LINK

_WEAKEST_EXPONENT = math.log2(WEAKEST_LINK)


@inline
def values_at(job: Job, scratch: Scratch, index: int, y: int) -> Floats:
    return scratch.values + index * job.planes * job.plane + y * job.pitch


@routine
def read_band(job: Job, scratch: Scratch, index: int, top: int) -> int:
    """Fill the band's values and downward links. Those across go to `scratch.band`, as rows."""
    width, pitch, plane = job.image.width, job.pitch, job.plane
    row, below = scratch.guide, scratch.guide + (job.guide.channels + 1) * pitch
    faults = _read_guide(job, index, top, row)
    for y in range(top, min(top + BAND, job.image.height)):
        faults |= _read_guide(job, index, y + 1, below)
        _find_links(job, scratch, index, y, row, below)
        values, weights = values_at(job, scratch, index, y), row + job.guide.channels * pitch
        fault = read_row(job.image, index, y, 0, width, values, plane)
        if job.weighted:
            fault = clear_holes(job.image, values, plane, weights, width, fault)
            for x in range(0, width, LANES):
                weight = as_weight(load(weights + x))
                store_weight(values + job.image.channels * plane + x, plane, weight)
        faults, row, below = faults | fault, below, row
    return faults


@routine
def _read_guide(job: Job, index: int, y: int, row: Floats) -> int:
    """A row of the guide, followed by that of the weights."""
    width, weights = job.image.width, row + job.guide.channels * job.pitch
    faults = read_row(job.guide, index, y, 0, width, row, job.pitch) if job.guided else 0
    if not job.guided:  # Its faults are found when it is read as the image.
        read_row(job.image, index, y, 0, width, row, job.pitch)
    if job.weighted:
        faults |= read_row(job.weights, index, y, 0, width, weights, job.pitch)
        faults |= check_weights(job.weights, weights, width)
    return faults


@inline
def _find_links(job: Job, scratch: Scratch, index: int, y: int, row: Floats, below: Floats) -> None:
    """This is the band's busiest loop, so it also fetches what is read and written next."""
    width, place = job.image.width, (index * job.rows + y) * job.pitch
    across, down = scratch.band + y % BAND * job.pitch, scratch.down + place
    guide, image = upcoming(job.guide, index, y + 2, 0), upcoming(job.image, index, y, 0)
    for x in range(0, width, LANES):
        fetch(guide, x, job.guide.channels)
        fetch(image, x, job.image.channels)
        prefetch(address_of(values_at(job, scratch, index, y) + x))
        prefetch(address_of(scratch.across + place + x))
        prefetch(address_of(down + job.pitch + x))
        store(across + x, _link(job, row + x, row + x + 1))
        store(down + x, _link(job, row + x, below + x))
    across[width - 1] = 0
    clear(down, width if y + 1 == job.image.height else 0)


@inline
def _link(job: Job, first: Floats, second: Floats) -> Vector:
    pitch = job.pitch
    red = load(first) - load(second)
    squares = red * red
    if job.colours == 3:
        green = load(first + pitch) - load(second + pitch)
        blue = load(first + 2 * pitch) - load(second + 2 * pitch)
        squares += green * green + blue * blue
    if job.weighted and not job.guided:  # A hole has no colour, and so makes no edge.
        weights = job.guide.channels * pitch
        squares = where_equal(minimum(load(first + weights), load(second + weights)), 0, 0, squares)
    exponent = job.strongest - job.falloff * square_root(squares)
    return quick_exp2(maximum(exponent, _WEAKEST_EXPONENT))


@routine
def write_band(job: Job, scratch: Scratch, index: int, top: int) -> None:
    width, plane = job.image.width, job.plane
    for y in range(top, min(top + BAND, job.image.height)):
        values = values_at(job, scratch, index, y)
        if job.weighted and not _has_weight(values + job.image.channels * plane, plane):
            read_row(job.image, index, y, 0, width, values, plane)
        elif job.fills:
            _restore_valid(job, scratch, index, y)
        write_row(job.out, index, y, 0, width, values, plane)


@inline
def _has_weight(weights: Floats, plane: int) -> bool:
    """One weight above 0 reaches every pixel of its image, so the first pixel speaks for all."""
    return bool(pointer(address_of(weights + plane), int32)[0] > NO_WEIGHT // 2)


@routine
def _restore_valid(job: Job, scratch: Scratch, index: int, y: int) -> None:
    width, valid = job.image.width, scratch.guide
    read_row(job.weights, index, y, 0, width, valid, job.pitch)
    read_row(job.image, index, y, 0, width, scratch.band, job.pitch)
    for channel in range(job.image.channels):
        own = scratch.band + channel * job.pitch
        values = values_at(job, scratch, index, y) + channel * job.plane
        for x in range(0, width, LANES):
            store(values + x, where_equal(load(valid + x), 0, load(values + x), load(own + x)))
