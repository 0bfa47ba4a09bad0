"""The exact colour bilateral filter without `weights`, which finds each weight once for two pixels.

Pixel p weighs q just as q weighs p. So weights are found only for the offsets in the lower half of
the disc, a whole row at a time. Such a row starts |dx| columns before the tile, and is indexed by
the left pixel of each pair. In a small disc, each offset keeps a ring of them:

    the neighbour at +(dy, dx)    has the weight that was found in this row, at this column
    the neighbour at -(dy, dx)    has the one that was found dy rows above, dx columns to the left

The rings grow with the cube of the radius, and a wide disc's would leave the cache. There, the
weights between two rows are used at once, to add each row to the other's running sums.
"""

import math

import numpy as np
from numba import float32

from kernels_cpu.jit.compiling import inline
from kernels_cpu.operators.color_bilateral.layout import (
    LARGEST_GROUP,
    Channels,
    Job,
    Scratch,
    colour_distance,
    pixel_row,
    pixel_values,
)
from kernels_cpu.rows.common import clear
from kernels_cpu.rows.powers import quick_exp2
from kernels_cpu.rows.prefetching import LINE_PIXELS, fetch, upcoming
from kernels_cpu.runtime.tiles import Tile
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    load_like,
    maximum,
    minimum,
    repeat,
    store,
    uniform,
)

LARGEST_RADIUS, LARGEST_WITH_RINGS = 12, 4
# An exponential is a long chain of steps, so the processor needs several vectors to work on.
VECTORS_AT_ONCE = 4
# A pixel's own weight. The widest disc's then add up to less than 1, so that no sum overflows.
_OWN_EXPONENT = -9
_LARGEST = float(np.finfo(np.float32).max)


def count_weight_rows(radius: int) -> int:
    """Those between two rows of pixels, or else those in all the rings and one of zeros."""
    if radius > LARGEST_WITH_RINGS:
        return 2 * radius + 1
    lower = ((dy + 1) * (2 * math.isqrt(radius**2 - dy**2) + 1) for dy in range(1, radius + 1))
    return 1 + radius + sum(lower)


@inline
def average_row(
    job: Job, scratch: Scratch, tile: Tile, y: int, row: Floats, colours: int, group: int
) -> None:
    """Fill `scratch.result`."""
    is_wide = job.radius > LARGEST_WITH_RINGS
    if is_wide:
        _exchange_rows(job, scratch, tile, y, colours, group)
    listed = _fill_rings(job, scratch, tile, y, 0 if is_wide else job.radius, colours)
    next_row = upcoming(job.image, tile.image, y + job.radius + 1, tile.left, LINE_PIXELS)
    out_row = upcoming(job.out, tile.image, y, tile.left, LINE_PIXELS)
    pitch, own_weight = job.pitch, repeat(uniform(2.0**_OWN_EXPONENT), 2)
    for channel in range(0, job.image.channels, group):
        running = _running_sums(job, scratch, y, channel)
        for x in range(0, tile.right - tile.left, 2 * LANES):
            for part in range(0, 2 * LANES, LINE_PIXELS):
                fetch(next_row, x + part, group)
                fetch(out_row, x + part, group)
            place = (job.values + channel) * pitch + x
            total, own = own_weight, pixel_values(row + place, pitch, own_weight)
            sums = total * own[0], total * own[1], total * own[2], total * own[3]
            if is_wide:
                total += load_like(running + x, total)
                sums = _add_times(sums, 1, pixel_values(running + pitch + x, pitch, total))
            total, sums = _add_listed(job, scratch, total, sums, place, x, listed)
            inverse = 1 / total
            for c in range(group):
                mean = sums[c] * inverse
                if job.guided:  # Then values have no range, and rounding could pass the largest.
                    mean = minimum(_LARGEST, maximum(-_LARGEST, mean))
                store(scratch.result + (channel + c) * pitch + x, mean)


@inline
def _add_listed(
    job: Job, scratch: Scratch, total: Vector, sums: Channels, place: int, x: int, listed: int
) -> tuple[Vector, Channels]:
    """Add the listed neighbours of the pixels at x, whose values lie at `place` in a row."""
    values, weights = scratch.ring + place, scratch.influences + x
    for i in range(listed):
        weight = load_like(weights + scratch.weight_places[i], total)
        sums = _add_times(sums, weight, pixel_values(values + scratch.places[i], job.pitch, total))
        total += weight
    return total, sums


@inline
def _add_times(sums: Channels, weight: Vector, values: Channels) -> Channels:
    first, second = sums[0] + weight * values[0], sums[1] + weight * values[1]
    return first, second, sums[2] + weight * values[2], sums[3] + weight * values[3]


@inline
def _fill_rings(job: Job, scratch: Scratch, tile: Tile, y: int, reach: int, colours: int) -> int:
    """Bring the rings up to row y. List and count its neighbours up to `reach` rows away."""
    pitch, height, ring, listed = job.pitch, job.image.height, job.pitch, 0
    if y == tile.top:  # The first row of weights is for neighbours above or below the image.
        clear(scratch.influences, pitch)
    for dy in range(min(reach + 1, height)):
        chord, slots = scratch.chords[dy], dy + 1
        has_below, has_above = y + dy < height, y - dy >= 0
        below = pixel_row(job, y + dy if has_below else y)
        above = pixel_row(job, y - dy if has_above else y)
        newest, oldest = y % slots * pitch, (y - dy) % slots * pitch
        # A tile's first row must catch up on the pairs that start above it.
        for upper in range(max(y - dy, 0) if y == tile.top else y, min(y + 1, height - dy)):
            rows = scratch.ring + pixel_row(job, upper), scratch.ring + pixel_row(job, upper + dy)
            out = scratch.influences + ring + upper % slots * pitch
            for dx in range(-chord if dy else 1, chord + 1):
                _weigh(job, tile, rows, dy, dx, out, colours)
                out = out + slots * pitch
        for dx in range(-chord if dy else 1, chord + 1):
            scratch.places[listed], scratch.places[listed + 1] = below + dx, above - dx
            scratch.weight_places[listed] = ring + newest + max(dx, 0) if has_below else 0
            scratch.weight_places[listed + 1] = ring + oldest + max(-dx, 0) if has_above else 0
            ring, listed = ring + slots * pitch, listed + 2
    return listed


@inline
def _exchange_rows(
    job: Job, scratch: Scratch, tile: Tile, y: int, colours: int, group: int
) -> None:
    """Complete the running sums of row y, and add that row to the sums of the rows below it."""
    pitch, first = job.pitch, max(y - job.radius, 0) if y == tile.top else y
    for new in range(y if y == tile.top else y + job.radius, y + job.radius + 1):
        clear(_running_sums(job, scratch, new, 0), job.running_pitch)
    for upper in range(first, y + 1):
        for lower in range(max(upper + 1, y), min(upper + job.radius + 1, job.image.height)):
            rows = scratch.ring + pixel_row(job, upper), scratch.ring + pixel_row(job, lower)
            chord = scratch.chords[lower - upper]
            for i, dx in enumerate(range(-chord, chord + 1)):
                _weigh(job, tile, rows, lower - upper, dx, scratch.influences + i * pitch, colours)
            if upper == y:
                _add_row(job, scratch, tile, upper, lower, group)
            _add_row(job, scratch, tile, lower, upper, group)


@inline
def _add_row(job: Job, scratch: Scratch, tile: Tile, y: int, other: int, group: int) -> None:
    """Add another row to the running sums of row y, by the weights that were just found."""
    pitch, chord, two_vectors = job.pitch, scratch.chords[abs(other - y)], repeat(uniform(0), 2)
    middle = pixel_row(job, other)
    for i in range(2 * chord + 1):
        dx = i - chord if other > y else chord - i
        scratch.places[i], scratch.weight_places[i] = middle + dx, i * pitch + max(dx, 0)
    for channel in range(0, job.image.channels, group):
        running, values = _running_sums(job, scratch, y, channel), (job.values + channel) * pitch
        for x in range(0, tile.right - tile.left, 2 * LANES):
            total = load_like(running + x, two_vectors)
            sums = pixel_values(running + pitch + x, pitch, total)
            total, sums = _add_listed(job, scratch, total, sums, values + x, x, 2 * chord + 1)
            store(running + x, total)
            for c in range(group):
                store(running + (1 + c) * pitch + x, sums[c])


@inline
def _running_sums(job: Job, scratch: Scratch, y: int, channel: int) -> Floats:
    planes_before = channel // LARGEST_GROUP * (1 + LARGEST_GROUP)
    return scratch.running + y % (job.radius + 1) * job.running_pitch + planes_before * job.pitch


@inline
def _weigh(
    job: Job, tile: Tile, rows: tuple[Floats, Floats], dy: int, dx: int, out: Floats, colours: int
) -> None:
    """Find one row of weights, between the pixels of two rows that are dx columns apart."""
    upper, lower = rows[0] + min(-dx, 0), rows[1] + min(dx, 0)
    count, falloff = tile.right - tile.left + abs(dx), job.colour_falloff
    spatial = float32(_OWN_EXPONENT) - float32(dy * dy + dx * dx) * job.spatial_falloff
    no_distance = repeat(uniform(-0.0), VECTORS_AT_ONCE)  # Adding it costs nothing.
    for x in range(0, count, VECTORS_AT_ONCE * LANES):
        distance = colour_distance(job, upper + x, lower + x, no_distance, colours)
        store(out + x, quick_exp2(spatial - distance * falloff))
    for x in range(abs(dx) - tile.left):  # These pairs stick out of the image.
        out[x] = 0
    for x in range(job.image.width - tile.left, count):
        out[x] = 0
