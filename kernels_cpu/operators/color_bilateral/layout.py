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
    starts_pitch: int


class Scratch(NamedTuple):
    ring: Floats  # The neighbours: rows of pixels, or rows of cells as lists of their bins.
    weights: Floats
    result: Floats
    chords: Ints  # How far the disc reaches to each side, by the distance from its middle row.
    # The neighbours of one row of pixels.
    places: Ints  # For the exact filter, where each is in the ring.
    nearness: Floats  # The part of its exponent that is the same for all pixels.
    influences: Floats  # Their weights, for one vector of pixels. For pairs, the rings of weights.
    weight_places: Ints  # For pairs, where in those rings each neighbour's weights are.
    # The rest is for bins.
    profile: Floats  # The job's, between two vectors of NOTHING.
    bins: Floats  # The list of neighbours: the ring's bins, from left to right.
    column_starts: Ints  # Where in the list each column of cells starts.
    firsts: Ints  # For each vector of pixels, the run of the list that it reaches.
    stops: Ints
    row: Floats  # The pixels that are being splatted or averaged.
    starts: Ints  # For each row of the ring, where each cell's bins start.
    axes: Floats  # Planes of brightness, and of each channel's hue.
    lowest: Floats  # The least of those in each column of a row of cells,
    highest: Floats  # and the most.
    cuts: Floats  # Planes that say how each column's cell is cut into bins.
    chosen: Ints  # Where in the sums each pixel's bin is.
    addends: Doubles
    sums: Doubles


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
