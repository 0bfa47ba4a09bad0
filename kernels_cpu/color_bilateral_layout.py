"""The records of the colour bilateral filter, and the reading of a row of its inputs.

A *sample* is a pixel, or a bin that stands in for some. It is these numbers, in this order:

    log2 of its weight | its colour in the guide | its values, unless they are that colour

A row of pixels has a plane for each. A bin has them side by side, followed by two more: the
variance of its colours, and the first column that reaches its cell.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, int32

from kernels_cpu.compiling import inline, routine
from kernels_cpu.holes import check_weights, clear_holes
from kernels_cpu.pixels import Image, read_row
from kernels_cpu.powers import log2
from kernels_cpu.records import address_of
from kernels_cpu.simd import (
    LANES,
    Doubles,
    Floats,
    Ints,
    broadcast,
    load,
    pointer,
    store,
    where_less,
)

COLOUR = 1  # Where a sample's colour starts.
VARIANCE, ORIGIN, BIN_EXTRAS = 0, 1, 2  # A bin's further numbers, and how many they are.
NOTHING = -np.inf  # The exponent of no weight.


class Job(NamedTuple):
    image: Image
    guide: Image  # The image again if there is no guide, and likewise the weights.
    weights: Image
    out: Image
    profile: Floats  # For bins: the spatial exponent, by the distance from a bin's origin.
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
    # The spatial exponents along an axis: from -radius on, or the job's between vectors of NOTHING.
    profile: Floats
    # The rest is for bins.
    row: Floats  # The pixels that are being splatted or averaged.
    starts: Ints  # For each row of the ring, where each cell's bins start.
    axes: Floats  # Planes of brightness, and of each channel's hue.
    lowest: Floats  # The least of those in each column of a row of cells,
    highest: Floats  # and the most.
    cuts: Floats  # Planes that say how each column's cell is cut into bins.
    places: Ints  # Where in the sums each pixel's bin is.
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
            store(row + x, broadcast(0, float32, LANES))
    if job.guided:
        faults |= read_row(job.guide, image, y, left, count, row + COLOUR * pitch, pitch)
    for x in range(-left):
        row[x] = NOTHING
    for x in range(job.image.width - left, count):
        row[x] = NOTHING
    return faults


@inline
def as_integers(sample: Floats) -> Ints:
    """A bin's origin is an integer among its floats."""
    return pointer(address_of(sample), int32)
