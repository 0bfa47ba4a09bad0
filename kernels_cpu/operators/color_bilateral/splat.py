"""Gathering the pixels of a row of cells into bins, as `_splat` in the reference does.

The rows are read twice. The first pass finds each cell's span of brightness and of hue, which says
how to cut it into bins. The second adds each pixel to its bin, four numbers at a time and in
float64, since a cell may have a million pixels. The bins that are not empty are then listed.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numba import float32, float64, int32, int64

from kernels_cpu.jit.compiling import compile_callback, inline, routine
from kernels_cpu.operators.color_bilateral.layout import (
    BIN_EXTRAS,
    COLOUR,
    LEFT,
    NOTHING,
    TOP,
    VARIANCE,
    Job,
    Scratch,
    as_integers,
    pixel_values,
    read_samples,
)
from kernels_cpu.rows.common import clear
from kernels_cpu.runtime.records import compiled_type, reference
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    convert,
    floor,
    load,
    load_lanes,
    maximum,
    minimum,
    store,
    store_pixels,
    unfused_product,
    uniform,
    where_equal,
)
from refimpl.color_bilateral import HUE_SIGMAS, MOST_HUES, MOST_LEVELS, REACH

QUAD = 4  # How many of a bin's sums are added at once.
# The planes of `Scratch.cuts`. A cut has three: its start, its parts per unit and its last part.
_LEVELS, _HUES, _HUE_AXIS, _FIRST_BIN, CUT_PLANES = 0, 3, 6, 7, 8


class Cells(NamedTuple):
    """The part of a row of cells that a tile reaches, in pixels."""

    image: int
    top: int
    bottom: int
    left: int
    columns: int


@inline
def sums_per_bin(terms: int) -> int:
    """A sample's numbers and its squared colour, in whole quads."""
    return (terms + QUAD) // QUAD * QUAD


@cache
def splatter() -> int:
    """The address of `_splat`, which the exact filter then never has to compile."""
    signature = int64(reference(Job), reference(Scratch), compiled_type(Cells), int64)
    return compile_callback(_splat, signature)


def _splat(job: Job, scratch: Scratch, cells: Cells, slot: int) -> int:
    """Fill one row of the ring. Bad values are left for the pass that averages to report."""
    _survey(job, scratch, cells)
    _choose_cuts(job, scratch, cells)
    for y in range(cells.top, cells.bottom):
        _read_axes(job, scratch, cells, y)
        _choose_bins(job, scratch, cells.columns)
        _add_pixels(job, scratch, cells.columns)
    _list_bins(job, scratch, cells, slot)
    return 0


@routine
def _read_axes(job: Job, scratch: Scratch, cells: Cells, y: int) -> None:
    """Read a row, and find its brightness and hues, bit for bit as the reference does."""
    read_samples(job, scratch, cells.image, y, cells.left, cells.columns, scratch.row)
    pitch, colours = job.pitch, job.guide.channels
    for x in range(0, cells.columns, LANES):
        colour = scratch.row + COLOUR * pitch + x
        brightness = load(colour)
        for c in range(1, colours):
            brightness += load(colour + c * pitch)
        store(scratch.axes + x, brightness)
        for c in range(colours):
            hue = unfused_product(load(colour + c * pitch), colours) - brightness
            store(scratch.axes + (1 + c) * pitch + x, hue)


@routine
def _survey(job: Job, scratch: Scratch, cells: Cells) -> None:
    """Find the least and the most along each axis in each column, leaving out holes."""
    axes, endless = 1 + job.guide.channels, uniform(np.inf)
    for y in range(cells.top, cells.bottom):
        _read_axes(job, scratch, cells, y)
        for axis in range(axes):
            for x in range(0, cells.columns, LANES):
                i = axis * job.pitch + x
                lowest, highest = endless, 0 - endless
                if y > cells.top:
                    lowest, highest = load(scratch.lowest + i), load(scratch.highest + i)
                # `minimum` and `maximum` pass over NaN.
                value = where_equal(load(scratch.row + x), NOTHING, np.nan, load(scratch.axes + i))
                store(scratch.lowest + i, minimum(value, lowest))
                store(scratch.highest + i, maximum(value, highest))


@routine
def _choose_cuts(job: Job, scratch: Scratch, cells: Cells) -> None:
    """Decide how each cell is cut into bins, and clear the sums of those."""
    pitch, size, first_bin = job.pitch, sums_per_bin(job.terms), 0
    for left in range(0, cells.columns, job.cell):
        width = min(job.cell, cells.columns - left)
        cuts = scratch.cuts + left
        start, span = _span(scratch, left, width)
        bins = _cut_evenly(cuts + _LEVELS * pitch, pitch, width, start, span, job, MOST_LEVELS, 1)
        widest, start, span = 1, float32(0), float32(0)
        for axis in range(1, 1 + job.guide.channels):
            other_start, other_span = _span(scratch, axis * pitch + left, width)
            if other_span > span:
                widest, start, span = axis, other_start, other_span
        hues = cuts + _HUES * pitch
        bins *= _cut_evenly(hues, pitch, width, start, span, job, MOST_HUES, HUE_SIGMAS)
        _fill(cuts + _HUE_AXIS * pitch, width, float32(widest))
        _fill(cuts + _FIRST_BIN * pitch, width, float32(first_bin))
        first_bin += bins
    scratch.cuts[_FIRST_BIN * pitch + cells.columns] = first_bin
    clear(scratch.sums, first_bin * size)


@inline
def _span(scratch: Scratch, first: int, count: int) -> tuple[float, float]:
    """Where the values in some surveyed columns start, and how far they go on."""
    lowest, highest = scratch.lowest[first], scratch.highest[first]
    for i in range(first + 1, first + count):
        lowest, highest = min(lowest, scratch.lowest[i]), max(highest, scratch.highest[i])
    return lowest, highest - lowest


@inline
def _cut_evenly(
    cut: Floats, pitch: int, width: int, start: float, span: float, job: Job, most: int, sigmas: int
) -> int:
    """Write a cut into parts of about `sigmas` for a cell's columns, and return their number."""
    wanted = span * (job.bins_per_unit / float32(sigmas))
    last = int(min(wanted, float32(most - 1))) if wanted >= 1 else 0
    _fill(cut, width, start)
    _fill(cut + pitch, width, float32(last + 1) / span)
    _fill(cut + 2 * pitch, width, float32(last))
    return last + 1


@inline
def _fill(plane: Floats, count: int, value: float) -> None:
    """What this writes past the count is overwritten by the next cell."""
    for x in range(0, count, LANES):
        store(plane + x, uniform(value))


@inline
def _part(values: Vector, cut: Floats, pitch: int) -> Vector:
    """Which part of a cut the values are in. Holes and NaN get one too, so it is a safe index."""
    place = unfused_product(values - load(cut), load(cut + pitch))
    return floor(minimum(maximum(place, 0), load(cut + 2 * pitch)))


@routine
def _choose_bins(job: Job, scratch: Scratch, count: int) -> None:
    pitch = job.pitch
    for x in range(0, count, LANES):
        cuts, axes = scratch.cuts + x, scratch.axes + x
        hue = load(axes + pitch)
        for axis in range(2, 1 + job.guide.channels):
            hue = where_equal(load(cuts + _HUE_AXIS * pitch), axis, load(axes + axis * pitch), hue)
        hues = load(cuts + (_HUES + 2) * pitch) + 1
        in_cell = _part(load(axes), cuts + _LEVELS * pitch, pitch) * hues
        in_cell += _part(hue, cuts + _HUES * pitch, pitch)
        chosen = convert(load(cuts + _FIRST_BIN * pitch) + in_cell, int32)
        store(scratch.chosen + x, chosen * sums_per_bin(job.terms))


@routine
def _add_pixels(job: Job, scratch: Scratch, count: int) -> None:
    """Each pixel adds its weight times: 1, its colour, its values, and its colour squared."""
    pitch, ones = job.pitch, uniform(1)
    for x in range(0, count, LANES):
        square = uniform(0)
        for c in range(job.guide.channels):
            channel = load(scratch.row + (COLOUR + c) * pitch + x)
            square += channel * channel
        store(scratch.row + x, ones)
        store(scratch.row + job.terms * pitch + x, square)
    for first in range(0, job.terms + 1, QUAD):
        for x in range(0, count, LANES):
            weight = load(scratch.weights + x) if job.weighted else ones
            p, q, r, s = pixel_values(scratch.row + first * pitch + x, pitch, ones)
            quad = p * weight, q * weight, r * weight, s * weight
            store_pixels(scratch.addends + QUAD * x, quad)
        # Neighbours mostly go to the same bin. Taking one from each cell in turn avoids a wait.
        for x in range(min(job.cell, count)):
            while x < count:
                sums = scratch.sums + first + scratch.chosen[x]
                store(sums, load_lanes(sums, QUAD) + load_lanes(scratch.addends + QUAD * x, QUAD))
                x += job.cell


@routine
def _list_bins(job: Job, scratch: Scratch, cells: Cells, slot: int) -> None:
    """Turn the sums of the bins that are not empty into means, side by side in the ring."""
    bins, starts = scratch.ring + slot * job.ring_pitch, scratch.starts + slot * job.starts_pitch
    first_bins, end = scratch.cuts + _FIRST_BIN * job.pitch, 0
    starts[0] = 0
    for cell, left in enumerate(range(0, cells.columns, job.cell)):
        right = min(left + job.cell, cells.columns)
        for index in range(int(first_bins[left]), int(first_bins[right])):
            sums = scratch.sums + index * sums_per_bin(job.terms)
            if sums[0] > 0:
                sample, inverse = bins + end, float64(1) / sums[0]
                sample[0] = np.log2(sums[0])
                for term in range(COLOUR, job.terms):
                    sample[term] = sums[term] * inverse
                variance = sums[job.terms] * inverse
                for term in range(COLOUR, COLOUR + job.guide.channels):
                    variance -= (sums[term] * inverse) ** 2
                sample[job.terms + VARIANCE] = variance
                as_integers(sample)[job.terms + LEFT] = cells.left + left - REACH * job.cell
                as_integers(sample)[job.terms + TOP] = cells.top - REACH * job.cell
                end += job.terms + BIN_EXTRAS
        starts[cell + 1] = end
