"""The records of joint upsampling, and the making of a row of small pixels.

Such a row has a plane for each of these, in this order:

    weight | variance of the guide | the guide's mean colour | values | with weights, the raw values

Holes are zero among the values. The raw values are for pixels that nothing reaches.
"""

from typing import NamedTuple

from numba import float32, float64, int64

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.rows.holes import check_weights, clear_holes
from kernels_cpu.rows.pixels import Image, read_row
from kernels_cpu.simd import (
    LANES,
    Doubles,
    Floats,
    Ints,
    broadcast,
    convert,
    load,
    load_lanes,
    load_pixels,
    maximum,
    store,
    store_pixels,
    uniform,
)
from refimpl.joint_upsample import DISTRUST

WEIGHT, VARIANCE, COLOUR = range(3)
QUAD = 4  # How many of a small pixel's sums are added at once.
_ROWS_AT_ONCE = 16  # A longer sum in float32 would drift.


class Job(NamedTuple):
    guide: Image
    small: Image
    weights: Image  # Small again if there are no weights.
    out: Image
    weighted: bool
    strictness: float
    top: int  # Where the guide starts in the whole picture,
    left: int
    height: int  # and the size of that.
    width: int
    radius: int  # Of the widest tent that may be needed.
    lanes: int  # How many large pixels are sure to lie over a single vector of small ones.
    pitch: int
    small_pitch: int
    ring_pitch: int


class Scratch(NamedTuple):
    """`small_pitch` is the padded count of small columns that a strip reaches.

    `pitch` is padded too, and holds the strip or all the large columns under those.
    """

    ring: Floats  # (2 × radius, planes, small_pitch): rows of small pixels.
    rows: Ints  # (2 × FAR): where in the ring the rows under the far tent are.
    guide: Floats  # (colours, pitch)
    result: Floats  # (channels, pitch)
    before: Ints  # (pitch): for each large column, the small one before its centre,
    fractions: Floats  # (pitch): and how far it is to the next.
    shares: Floats  # (near + far neighbours, LANES): their weights, for one vector of pixels.
    # For shrinking.
    starts: Ints  # (small_pitch): where the guide's columns under each small one start,
    stops: Ints  # (small_pitch): and where they stop.
    # (1 + colours, pitch), and spare planes to fill the last quad: sums down those columns, of the
    # squared colour and of each channel.
    columns: Floats
    quads: Floats  # (pitch, QUAD): four of those planes, interleaved.
    sums: Doubles  # (quads of planes, small_pitch, QUAD): their sums under each small pixel.


@inline
def _covered(index: int, small: int, large: int, start: int, count: int) -> tuple[int, int]:
    """The large pixels under a small one, among `count` from `start` on; as in the reference."""
    first = (2 * index * large + small - 1) // (2 * small) - start
    stop = (2 * (index + 1) * large + small - 1) // (2 * small) - start
    first = min(max(first, 0), count - 1)
    return first, min(max(stop, first + 1), count)


@routine
def place_columns(job: Job, scratch: Scratch, first: int, stop: int) -> None:
    for j in range(first, stop):
        start, end = _covered(j, job.small.width, job.width, job.left, job.guide.width)
        scratch.starts[j - first], scratch.stops[j - first] = start, end


@inline
def shrink(
    job: Job, scratch: Scratch, image: int, row: int, first: int, count: int, planes: Floats
) -> int:
    """Fill the planes of `count` small pixels of one row, and return their faults."""
    top, bottom = _covered(row, job.small.height, job.height, job.top, job.guide.height)
    left, right = scratch.starts[0], scratch.stops[count - 1]
    colours, pitch = job.guide.channels, job.small_pitch
    for y in range(top, bottom):
        read_row(job.guide, image, y, left, right - left, scratch.guide, job.pitch)
        rows = (y - top) % _ROWS_AT_ONCE + 1
        _add_down(scratch.guide, scratch.columns, colours, job.pitch, right - left, rows == 1)
        if rows == _ROWS_AT_ONCE or y + 1 == bottom:
            _add_across(scratch, colours, job.pitch, pitch, count, y - top < _ROWS_AT_ONCE)
    _take_means(scratch, colours, pitch, count, bottom - top, planes)

    values, weights = planes + (COLOUR + colours) * pitch, planes + WEIGHT * pitch
    faults = read_row(job.small, image, row, first, count, values, pitch)
    if job.weighted:
        read_row(job.small, image, row, first, count, values + job.small.channels * pitch, pitch)
        found = read_row(job.weights, image, row, first, count, weights, pitch)
        faults = clear_holes(job.small, values, pitch, weights, count, faults)
        faults |= found | check_weights(job.weights, weights, count)
    return faults


@routine
def _add_down(
    guide: Floats, columns: Floats, colours: int, pitch: int, count: int, afresh: bool
) -> None:
    for x in range(0, count, LANES):
        square = uniform(0) if afresh else load(columns + x)
        for c in range(colours):
            channel, sums = load(guide + c * pitch + x), columns + (1 + c) * pitch + x
            store(sums, channel if afresh else load(sums) + channel)
            square += channel * channel
        store(columns + x, square)


@routine
def _add_across(
    scratch: Scratch, colours: int, pitch: int, small_pitch: int, count: int, afresh: bool
) -> None:
    left = scratch.starts[0]
    for plane in range(0, 1 + colours, QUAD):
        for x in range(0, scratch.stops[count - 1] - left, LANES):
            at = scratch.columns + plane * pitch + x
            quad = (load(at), load(at + pitch), load(at + 2 * pitch), load(at + 3 * pitch))
            store_pixels(scratch.quads + QUAD * x, quad)
        sums, quads = scratch.sums + plane * small_pitch, scratch.quads + -QUAD * left
        for j in range(count):
            total = broadcast(0, float64, QUAD) if afresh else load_lanes(sums + QUAD * j, QUAD)
            x = int64(scratch.starts[j])
            while x < scratch.stops[j]:  # A `for` would be unrolled, which is slow for a few turns.
                total += convert(load_lanes(quads + QUAD * x, QUAD), float64)
                x += 1
            store(sums + QUAD * j, total)


@routine
def _take_means(
    scratch: Scratch, colours: int, pitch: int, count: int, rows: int, planes: Floats
) -> None:
    """The sums' planes are in the order of the row's, with the mean square for the variance."""
    for j in range(0, count, LANES):
        area = convert(load(scratch.stops + j) - load(scratch.starts + j), float32) * rows
        for plane in range(0, 1 + colours, QUAD):
            sums = load_pixels(scratch.sums + plane * pitch + QUAD * j, QUAD)
            for i in range(QUAD):
                if plane + i <= colours:
                    store(planes + (VARIANCE + plane + i) * pitch + j, sums[i] / area)
        variance = load(planes + VARIANCE * pitch + j)
        for c in range(colours):
            mean = load(planes + (COLOUR + c) * pitch + j)
            variance -= mean * mean
        store(planes + VARIANCE * pitch + j, maximum(variance, 0) * DISTRUST)
