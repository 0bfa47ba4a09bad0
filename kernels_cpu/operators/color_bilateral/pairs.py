"""The exact colour bilateral filter without `weights`, which finds each weight once for two pixels.

Pixel p weighs q just as q weighs p. So weights are found only for the offsets in the lower half of
the disc, a whole row at a time, and each offset has a ring of such rows:

    the neighbour at +(dy, dx)    has the weight that was found in this row, at this column
    the neighbour at -(dy, dx)    has the one that was found dy rows above, dx columns to the left

A row of weights starts |dx| columns before the tile, and is indexed by the left pixel of each pair.
"""

import math

import numpy as np
from numba import float32

from kernels_cpu.jit.compiling import inline
from kernels_cpu.operators.color_bilateral.layout import (
    Job,
    Scratch,
    colour_distance,
    pixel_row,
    pixel_values,
)
from kernels_cpu.rows.common import clear
from kernels_cpu.rows.powers import quick_exp2
from kernels_cpu.rows.prefetching import fetch, upcoming
from kernels_cpu.runtime.tiles import Tile
from kernels_cpu.simd import LANES, Floats, load_like, maximum, minimum, repeat, store, uniform

LARGEST_RADIUS = 12  # The rings grow with its cube, and would leave the cache.
# An exponential is a long chain of steps, so the processor needs several vectors to work on.
VECTORS_AT_ONCE = 4
# A pixel's own weight. The widest disc's then add up to less than 1, so that no sum overflows.
_OWN_EXPONENT = -9
_LARGEST = float(np.finfo(np.float32).max)


def count_weight_rows(radius: int) -> int:
    """Those in all the rings, and a first one of zeros for neighbours above or below the image."""
    lower = ((dy + 1) * (2 * math.isqrt(radius**2 - dy**2) + 1) for dy in range(1, radius + 1))
    return 1 + radius + sum(lower)


@inline
def average_row(
    job: Job, scratch: Scratch, tile: Tile, y: int, row: Floats, colours: int, group: int
) -> None:
    """Fill `scratch.result`."""
    neighbours = _weigh_pairs(job, scratch, tile, y, colours)
    next_row = upcoming(job.image, tile.image, y + job.radius + 1, tile.left)
    out_row = upcoming(job.out, tile.image, y, tile.left)
    pitch, own_weight = job.pitch, repeat(uniform(2.0**_OWN_EXPONENT), 2)
    for channel in range(0, job.image.channels, group):
        start = (job.values + channel) * pitch
        for x in range(0, tile.right - tile.left, 2 * LANES):
            for half in (x, x + LANES):
                fetch(next_row, half, group)
                fetch(out_row, half, group)
            values, weights = scratch.ring + start + x, scratch.influences + x
            total, own = own_weight, pixel_values(row + start + x, pitch, own_weight)
            first, second = own_weight * own[0], own_weight * own[1]
            third, fourth = own_weight * own[2], own_weight * own[3]
            for i in range(neighbours):
                weight = load_like(weights + scratch.weight_places[i], total)
                other = pixel_values(values + scratch.places[i], pitch, total)
                first, second = first + weight * other[0], second + weight * other[1]
                third, fourth = third + weight * other[2], fourth + weight * other[3]
                total += weight
            sums, inverse = (first, second, third, fourth), 1 / total
            for c in range(group):
                mean = sums[c] * inverse
                if job.guided:  # Then values have no range, and rounding could pass the largest.
                    mean = minimum(_LARGEST, maximum(-_LARGEST, mean))
                store(scratch.result + (channel + c) * pitch + x, mean)


@inline
def _weigh_pairs(job: Job, scratch: Scratch, tile: Tile, y: int, colours: int) -> int:
    """Bring the rings up to row y, list its neighbours, and return their number."""
    pitch, height, ring, listed = job.pitch, job.image.height, job.pitch, 0
    if y == tile.top:
        clear(scratch.influences, pitch)
    for dy in range(min(job.radius + 1, height)):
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
