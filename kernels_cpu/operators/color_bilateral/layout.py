"""The records of the colour bilateral filter, and the reading of a row of its inputs.

A *sample* is a pixel, or a bin that stands in for some. It is these numbers, in this order:

    log2 of its weight | its colour in the guide | its values, unless they are that colour

A row of pixels has a plane for each. A bin has them side by side, followed by three more: the
variance of its colours, and the first column and the first row that reach its cell.
"""

from typing import NamedTuple

import numpy as np
from numba import int32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.rows.holes import check_weights, clear_holes
from kernels_cpu.rows.pixels import Image, read_row
from kernels_cpu.rows.powers import log2
from kernels_cpu.runtime.records import address_of
from kernels_cpu.simd import (
    LANES,
    Doubles,
    Floats,
    Ints,
    Vector,
    load,
    load_like,
    pointer,
    store,
    uniform,
    where_less,
)

COLOUR = 1  # Where a sample's colour starts.
VARIANCE, LEFT, TOP, BIN_EXTRAS = range(4)  # A bin's further numbers, and how many they are.
NOTHING = -np.inf  # The exponent of no weight.
# Channels are summed in groups. Four are named, and the compiler drops those that are not used.
LARGEST_GROUP = 4
Channels = tuple[Vector, Vector, Vector, Vector]


class Job(NamedTuple):
    image: Image
    guide: Image  # The image again if there is no guide, and likewise the weights.
    weights: Image
    out: Image
    profile: Floats  # For bins: the spatial exponent, by the distance from its LEFT or TOP.
    averager: int  # The addresses of two compiled steps.
    splatter: int
    guided: bool
    weighted: bool
    spatial_falloff: float
    colour_falloff: float
    bins_per_unit: float  # Of the sum of the guide's channels.
    radius: int
    cell: int  # 0 for the exact filter.
    values: int  # Where a sample's values start,
    terms: int  # and how many numbers it has.
    margin: int  # How many columns a row of pixels has before the tile's first.
    pitch: int  # Of a plane.
    ring_rows: int  # Of pixels for the exact filter, and otherwise of cells.
    ring_pitch: int
    running_pitch: int
    starts_pitch: int


class Scratch(NamedTuple):
    """`pitch` is a padded row: of a strip and its margins, or of the cells that a strip reaches.

    Those cells are `across` in number, and a pixel has at most `listed` neighbours. A bin's `size`
    is terms + BIN_EXTRAS.
    """

    # (ring_rows, ring_pitch), and LARGEST_GROUP spare planes for the last group of channels. A row
    # is (terms, pitch) for pixels, or (across × MOST_BINS, size) and a spare vector for cells.
    ring: Floats
    weights: Floats  # (pitch)
    result: Floats  # (channels + LARGEST_GROUP, pitch), as the last group may run past the end.
    chords: Ints  # (radius + 1): how far the disc reaches to each side, from its middle row down.
    # The neighbours of one row of pixels.
    places: Ints  # (listed): for the exact filter, where each is in the ring.
    nearness: Floats  # (listed): the part of its exponent that is the same for all pixels.
    # (neighbours that one vector of pixels reaches + 1, LANES): their weights. For pairs, this is
    # (count_weight_rows, pitch).
    influences: Floats
    weight_places: Ints  # (listed): for pairs, where in those rows each neighbour's weights are.
    # (radius + 1, groups of channels, 1 + LARGEST_GROUP, pitch): for pairs in a wide disc, a ring
    # of the unfinished rows' sums. A group has the sum of the weights, and then each channel's.
    running: Floats
    # The rest is for bins.
    profile: Floats  # (LANES + 5 × cell + LANES): the job's, between two vectors of NOTHING.
    bins: Floats  # (listed + 1, size) and a spare vector: the ring's bins, from left to right.
    column_starts: Ints  # (across + 1): where in that list each column of cells starts.
    firsts: Ints  # (pitch / LANES): where the run of the list starts that a vector reaches,
    stops: Ints  # (pitch / LANES): and where it stops.
    row: Floats  # (terms + LARGEST_GROUP, pitch): the pixels that are being splatted or averaged.
    starts: Ints  # (ring_rows, across + 1): where each cell's bins start in its row of the ring.
    axes: Floats  # (1 + colours, pitch): brightness, and each channel's hue.
    lowest: Floats  # (1 + colours, pitch): the least of those in each column of a row of cells,
    highest: Floats  # (1 + colours, pitch): and the most.
    cuts: Floats  # (CUT_PLANES, pitch): how each column's cell is cut into bins.
    chosen: Ints  # (pitch): where in the sums each pixel's bin is.
    addends: Doubles  # (pitch, QUAD): what each pixel adds to one quad of those.
    sums: Doubles  # (across × MOST_BINS, sums_per_bin)


@routine
def read_samples(
    job: Job, scratch: Scratch, image: int, y: int, left: int, count: int, row: Floats
) -> int:
    """Read a row of pixels, which may stick out of the image, and keep their weights."""
    pitch = job.pitch
    values = row + job.values * pitch
    faults = read_row(job.image, image, y, left, count, values, pitch)
    if job.weighted:
        weights = scratch.weights
        found = read_row(job.weights, image, y, left, count, weights, pitch)
        faults = clear_holes(job.image, values, pitch, weights, count, faults)
        faults |= found | check_weights(job.weights, weights, count)
        for x in range(0, count, LANES):
            store(row + x, where_less(0, load(weights + x), log2(load(weights + x)), NOTHING))
    else:
        for x in range(0, count, LANES):
            store(row + x, uniform(0))
    if job.guided:
        faults |= read_row(job.guide, image, y, left, count, row + COLOUR * pitch, pitch)
    for x in range(-left):
        row[x] = NOTHING
    for x in range(job.image.width - left, count):
        row[x] = NOTHING
    return faults


@inline
def pixel_row(job: Job, y: int) -> int:
    """Where in the ring of the exact filter the tile's first pixel of row y is."""
    return y % job.ring_rows * job.ring_pitch + job.margin


@inline
def as_integers(sample: Floats) -> Ints:
    """A bin's LEFT and TOP are integers among its floats."""
    return pointer(address_of(sample), int32)


@inline
def pixel_values(planes: Floats, pitch: int, like: Vector) -> Channels:
    """Four planes' vectors, each as long as `like`."""
    first, second = load_like(planes, like), load_like(planes + pitch, like)
    return first, second, load_like(planes + 2 * pitch, like), load_like(planes + 3 * pitch, like)


@inline
def colour_distance(job: Job, one: Floats, other: Floats, start: Vector, colours: int) -> Vector:
    """Add the squared differences of two runs of pixels to `start`, which may be a long vector."""
    for c in range(COLOUR, COLOUR + (colours if colours else job.guide.channels)):
        difference = load_like(one + c * job.pitch, start) - load_like(other + c * job.pitch, start)
        start += difference * difference
    return start
