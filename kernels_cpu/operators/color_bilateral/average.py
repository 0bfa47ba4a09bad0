"""The colour bilateral filter's general inner loop, for bins, for `weights` and for wide discs.

Each row of pixels has a list of its neighbours: offsets within the disc, or the bins of five rows
of cells, from left to right. A vector of pixels goes over its part of that list three times, to
find their exponents, their weights and the sums. Three short loops keep more neighbours in flight
than one long loop would.
"""

from typing import NamedTuple

from numba import float32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.color_bilateral.layout import (
    BIN_EXTRAS,
    COLOUR,
    LEFT,
    NOTHING,
    TOP,
    VARIANCE,
    Channels,
    Job,
    Scratch,
    as_integers,
    colour_distance,
    pixel_row,
    pixel_values,
)
from kernels_cpu.rows.common import clear
from kernels_cpu.rows.powers import quick_exp2
from kernels_cpu.rows.prefetching import fetch, upcoming
from kernels_cpu.runtime.tiles import Tile
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    keep_rolled,
    load,
    load_like,
    maximum,
    repeat,
    split,
    store,
    uniform,
    where_equal,
)
from refimpl.color_bilateral import REACH


class _Centre(NamedTuple):
    """A vector of pixels that are being averaged."""

    sample: Floats
    x: int  # In the tile.
    falloff: Vector


@inline
def average_row(
    job: Job,
    scratch: Scratch,
    tile: Tile,
    y: int,
    row: Floats,
    colours: int,
    group: int,
    by_bins: int,
) -> None:
    """Fill `scratch.result`, except where a pixel has no neighbour of any weight."""
    first = 0
    stop = _list_near_bins(job, scratch, tile, y) if by_bins else _list_disc(job, scratch, y)
    next_row = upcoming(job.image, tile.image, y + job.radius + 1, tile.left)
    out_row = upcoming(job.out, tile.image, y, tile.left)
    for x in range(0, tile.right - tile.left, LANES):
        fetch(next_row, x, group)
        fetch(out_row, x, group)
        own_exponent, falloff = load(row + x), uniform(job.colour_falloff)
        if not job.guided:  # A hole has no colour, so it takes any neighbour.
            falloff = where_equal(own_exponent, NOTHING, 0, falloff)
        centre = _Centre(sample=row + x, x=x, falloff=falloff)
        if by_bins:
            first, stop = scratch.firsts[x // LANES], scratch.stops[x // LANES]
            peak = _weigh_bins(job, scratch, centre, tile.left, first, stop, colours)
        else:
            peak = _weigh_disc(job, scratch, centre, stop, colours)
        # Only the ratios of weights matter. Without this, those of a hole could all underflow.
        shift = where_equal(peak, NOTHING, 0, peak)
        others = _to_weights(scratch.influences, stop - first, shift)
        total = quick_exp2(own_exponent - shift) + others
        inverse = 1 / total
        for channel in range(0, job.image.channels, group):
            term = job.values + channel
            own = pixel_values(row + term * job.pitch + x, job.pitch, peak)
            if by_bins:
                values = scratch.bins + first * (job.terms + BIN_EXTRAS) + term
                sums = _sum_bins(job, scratch, own, values, stop - first)
            else:
                sums = _sum_disc(job, scratch, own, scratch.ring + term * job.pitch + x, stop)
            for c in range(group):
                place = scratch.result + (channel + c) * job.pitch + x
                mean = own[c] - sums[c] * inverse
                store(place, where_equal(total, 0, load(place), mean) if job.weighted else mean)


@routine
def _list_disc(job: Job, scratch: Scratch, y: int) -> int:
    listed = 0
    for dy in range(max(-job.radius, -y), min(job.radius + 1, job.image.height - y)):
        middle, chord = pixel_row(job, y + dy), scratch.chords[abs(dy)]
        for dx in range(-chord, chord + 1):
            if dx | dy:
                scratch.places[listed] = middle + dx
                scratch.nearness[listed] = -float32(dy * dy + dx * dx) * job.spatial_falloff
                listed += 1
    return listed


@routine
def _list_near_bins(job: Job, scratch: Scratch, tile: Tile, y: int) -> int:
    if y == tile.top or y % job.cell == 0:
        _merge_rows(job, scratch, tile, y // job.cell)
    listed, sample = scratch.stops[(tile.right - tile.left - 1) // LANES], scratch.bins
    for i in range(listed):
        keep_rolled()
        scratch.nearness[i] = sample[0] + job.profile[y - as_integers(sample)[job.terms + TOP]]
        sample = sample + (job.terms + BIN_EXTRAS)
    return listed


@inline
def _merge_rows(job: Job, scratch: Scratch, tile: Tile, middle: int) -> None:
    """Copy the bins in the order of their cells' columns, so that a vector reaches one run of them.

    All lanes visit the cells that any of them reaches. The profile gives the others nothing.
    """
    cell, size, end = job.cell, job.terms + BIN_EXTRAS, 0
    leftmost, last = max(tile.left // cell - REACH, 0), (job.image.width - 1) // cell
    top, bottom = max(middle - REACH, 0), min(middle + REACH, (job.image.height - 1) // cell) + 1
    for column in range(min((tile.right - 1) // cell + REACH, last) + 1 - leftmost):
        scratch.column_starts[column] = end // size
        for row in range(top, bottom):
            slot = row % (2 * REACH + 1)
            starts = scratch.starts + slot * job.starts_pitch + column
            source, length = scratch.ring + slot * job.ring_pitch + starts[0], starts[1] - starts[0]
            for i in range(0, length, LANES):
                keep_rolled()
                store(scratch.bins + end + i, load(source + i))
            end += length
        scratch.column_starts[column + 1] = end // size
    clear(scratch.bins + end, size)  # `_sum_bins` may run on by one bin.
    for vector, x in enumerate(range(tile.left, tile.right, LANES)):
        stop = min((min(x + LANES, tile.right) - 1) // cell + REACH, last) + 1
        scratch.firsts[vector] = scratch.column_starts[max(x // cell - REACH, 0) - leftmost]
        scratch.stops[vector] = scratch.column_starts[stop - leftmost]


@inline
def _weigh_disc(job: Job, scratch: Scratch, centre: _Centre, count: int, colours: int) -> Vector:
    """Put the exponents into `scratch.influences`, and return the largest, or the pixel's own."""
    peak, no_distance = load(centre.sample), uniform(-0.0)
    for i in range(count):
        keep_rolled()
        other = scratch.ring + centre.x + scratch.places[i]
        distance = colour_distance(job, centre.sample, other, no_distance, colours)
        exponent = load(other) + scratch.nearness[i] - distance * centre.falloff
        store(scratch.influences + i * LANES, exponent)
        peak = maximum(exponent, peak)
    return peak


@inline
def _weigh_bins(
    job: Job, scratch: Scratch, centre: _Centre, left: int, first: int, stop: int, colours: int
) -> Vector:
    """As `_weigh_disc`. A bin's variance counts as distance."""
    peak, size = load(centre.sample), job.terms + BIN_EXTRAS
    own = pixel_values(centre.sample + COLOUR * job.pitch, job.pitch, peak)
    sample, out = scratch.bins + first * size, scratch.influences
    across = scratch.profile + (LANES + left + centre.x)
    for i in range(first, stop):
        keep_rolled()
        distance = uniform(sample[job.terms + VARIANCE])
        for c in range(colours if colours else job.guide.channels):
            mine = own[c] if colours else load(centre.sample + (COLOUR + c) * job.pitch)
            difference = sample[COLOUR + c] - mine
            distance += difference * difference
        exponent = load(across + -as_integers(sample)[job.terms + LEFT]) + scratch.nearness[i]
        exponent -= distance * centre.falloff
        store(out, exponent)
        peak, sample, out = maximum(exponent, peak), sample + size, out + LANES
    return peak


@inline
def _to_weights(influences: Floats, count: int, shift: Vector) -> Vector:
    """Turn exponents into weights two at a time, and return their sum."""
    store(influences + count * LANES, uniform(NOTHING))  # In case the count is odd.
    shifts, totals = repeat(shift, 2), repeat(uniform(0), 2)
    for i in range(0, count * LANES, 2 * LANES):
        weights = quick_exp2(load_like(influences + i, shifts) - shifts)
        store(influences + i, weights)
        totals += weights
    even, odd = split(totals)
    return even + odd


@inline
def _sum_disc(job: Job, scratch: Scratch, own: Channels, values: Floats, count: int) -> Channels:
    sums = _no_sums()
    for i in range(count):
        other = pixel_values(values + scratch.places[i], job.pitch, own[0])
        sums = _add_differences(sums, load(scratch.influences + i * LANES), own, other)
    return sums


@inline
def _sum_bins(job: Job, scratch: Scratch, own: Channels, values: Floats, count: int) -> Channels:
    """Bins go into two sets of sums in turn, so that no addition waits for the last."""
    even, odd, size = _no_sums(), _no_sums(), job.terms + BIN_EXTRAS
    for i in range(0, count * LANES, 2 * LANES):
        weights = scratch.influences + i
        even = _add_differences(even, load(weights), own, _in_every_lane(values))
        odd = _add_differences(odd, load(weights + LANES), own, _in_every_lane(values + size))
        values = values + 2 * size
    return even[0] + odd[0], even[1] + odd[1], even[2] + odd[2], even[3] + odd[3]


@inline
def _no_sums() -> Channels:
    return uniform(0), uniform(0), uniform(0), uniform(0)


@inline
def _in_every_lane(numbers: Floats) -> Channels:
    return uniform(numbers[0]), uniform(numbers[1]), uniform(numbers[2]), uniform(numbers[3])


@inline
def _add_differences(sums: Channels, weight: Vector, own: Channels, other: Channels) -> Channels:
    """Differences from the pixel's own value keep a long sum accurate."""
    return (
        sums[0] + weight * (own[0] - other[0]),
        sums[1] + weight * (own[1] - other[1]),
        sums[2] + weight * (own[2] - other[2]),
        sums[3] + weight * (own[3] - other[3]),
    )
