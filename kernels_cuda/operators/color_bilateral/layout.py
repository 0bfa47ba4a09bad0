"""The job of the colour bilateral filter's kernels, and the reading of a pixel as a sample.

A *sample* is a pixel, or a bin that stands in for some. It is these numbers, in this order:

    log2 of its weight | its colour in the guide | its values, unless they are that colour

A bin has one more after them: the variance of its colours.
"""

from typing import NamedTuple

from kernels_cuda.device.common import ZERO
from kernels_cuda.device.pixels import Image, locate
from kernels_cuda.device.samples import read
from kernels_cuda.jit.language import Floats, Ints, device, int64, unrolled

COLOUR = 1  # Where a sample's colour starts.
LARGEST_GROUP = 4  # A launch averages at most this many channels.


class Job(NamedTuple):
    image: Image  # This launch's channels.
    guide: Image  # All of the image's channels if there is no guide.
    weights: Image
    out: Image
    guided: bool
    weighted: bool
    colours: int  # The guide's channels as a constant, or 0 if they are too many for registers.
    group: int  # The image's channels as a constant.
    values: int  # Where a sample's values start,
    terms: int  # and how many numbers it has.
    spatial_falloff: float
    colour_falloff: float


class Grid(NamedTuple):
    """The bins of some rows of cells."""

    bins: Floats
    counts: Ints  # How many of each cell's places hold a bin.
    cell: int
    top: int  # The first row of cells,
    rows: int  # and how many there are.
    columns: int
    places: int
    bins_per_unit: float  # Of the sum of the guide's channels.


@device
def cell_index(grid: Grid, n: int, row: int, column: int) -> int:
    return (int64(n) * grid.rows + row - grid.top) * grid.columns + column


@device
def read_terms(job: Job, n: int, y: int, x: int, is_hole: bool, terms: Floats, pitch: int) -> None:
    """Store a pixel's colour and values, `pitch` apart. Those of a hole are zero."""
    for c in range(job.guide.channels):
        colour = read(job.guide, locate(job.guide, n, y, x), c)
        terms[(COLOUR + c) * pitch] = ZERO if is_hole else colour
    if job.values != COLOUR:
        for c in unrolled(job.group):
            value = read(job.image, locate(job.image, n, y, x), c)
            terms[(job.values + c) * pitch] = ZERO if is_hole else value
