"""The bilateral grid's splat and slice, a *block* of pixels at a time.

A block is one vector wide and a few rows high. It visits only the bins that its pixels span, and
its rows share all the work along x.
"""

from typing import NamedTuple

from numba import float32

from kernels_cpu.common import REC_601, clamp_unit, luma, span
from kernels_cpu.compiling import inline
from kernels_cpu.pixels import Image
from kernels_cpu.prefetching import Upcoming, fetch
from kernels_cpu.simd import (
    LANES,
    Floats,
    Ints,
    Vector,
    broadcast,
    convert,
    floor,
    iota,
    lerp,
    load,
    load_like,
    maximum,
    minimum,
    permute,
    repeat,
    split,
    store,
    unfused_product,
    where_equal,
    where_less,
)

_LANE_BITS = LANES.bit_length() - 1


class Job(NamedTuple):
    image: Image
    guide: Image  # The image again if there is no guide.
    out: Image
    guided: bool
    cell: int
    top_bin: int
    grid_pitch: int  # From row to row of the grid,
    pitch: int  # from plane to plane of pixels,
    row_pitch: int  # and from row to row of pixels.
    bins_per_unit: float


class Scratch(NamedTuple):
    pixels: Floats  # For each row of a block: the image's channels, then the guide's.
    nodes: Ints  # For each column of a strip.
    x_fractions: Floats
    insides: Floats  # For each lane of a splatted vector, its column within its cell.
    # For each row of a block.
    depths: Floats
    y_fractions: Floats
    sides: Floats  # For each plane of the bins that a block spans, what `_interpolate_x` gives.
    # Grid rows.
    histogram: Floats
    part: Floats
    blurred: Floats
    ring: Floats
    finished: Floats


class Grid(NamedTuple):
    """A tile's part of a grid row."""

    first: int  # Cell.
    across: int  # Cells, which is the size of a plane.
    bin_size: int


class Block(NamedTuple):
    """Pixels that are splatted together: `width` columns of each of some cells."""

    x: int
    rows: int
    nodes: Floats  # Where their sums go, in the first plane of the lowest bin.
    cells: int
    width: int


@inline
def guide_planes(job: Job, scratch: Scratch) -> Floats:
    return scratch.pixels + (job.image.channels * job.pitch if job.guided else 0)


@inline
def _find_depths(
    job: Job, scratch: Scratch, x: int, rows: int, colours: int
) -> tuple[Vector, Vector]:
    """Place a block's pixels along z, and return the least and the most in each column."""
    guide = guide_planes(job, scratch) + x
    least, most = broadcast(job.top_bin, float32, LANES), broadcast(0, float32, LANES)
    for y in range(rows):
        brightness = luma(guide + y * job.row_pitch, job.pitch, colours, REC_601)
        z = unfused_product(clamp_unit(brightness), job.bins_per_unit)
        store(scratch.depths + y * LANES, z)
        least, most = minimum(least, z), maximum(most, z)
    return least, most


@inline
def splat_block(job: Job, scratch: Scratch, grid: Grid, block: Block, colours: int) -> None:
    least, most = _find_depths(job, scratch, block.x, block.rows, colours)
    lowest, highest = span(least + 0.5, most + 0.5)
    for y in range(0, block.rows * LANES, LANES):
        store(scratch.depths + y, floor(load(scratch.depths + y) + 0.5))
    for z in range(lowest, highest + 1):
        nodes = block.nodes + z * grid.bin_size
        for channel in range(job.image.channels):
            values = scratch.pixels + channel * job.pitch + block.x
            sums = counts = broadcast(0, float32, LANES)
            for y in range(block.rows):
                bins = load(scratch.depths + y * LANES)
                sums = where_equal(bins, z, sums + load(values + y * job.row_pitch), sums)
                counts = where_equal(bins, z, counts + 1, counts)
            _add_cells(scratch, block, sums, nodes + (channel + 1) * grid.across)
            if channel == 0:
                _add_cells(scratch, block, counts, nodes)


@inline
def _add_cells(scratch: Scratch, block: Block, sums: Vector, nodes: Floats) -> None:
    """Sum each cell's columns into its first, by doubling, and add those to a plane's nodes."""
    to_go = block.width - load(scratch.insides)
    for doublings in range(_LANE_BITS):
        step = 1 << doublings
        sums = where_less(step, to_go, sums + permute(sums, iota() + step), sums)
    totals = permute(sums, iota() * block.width)
    store(nodes, load(nodes) + where_less(convert(iota(), float32), block.cells, totals, 0))


@inline
def slice_block(
    job: Job,
    scratch: Scratch,
    grid: Grid,
    nodes: tuple[Floats, Floats],
    x: int,
    rows: int,
    ahead: Upcoming,
    terms: int,
    colours: int,
) -> None:
    """Replace the pixels at x by the result, given the grid rows above and below them."""
    (upper, lower), group = nodes, terms - 1
    least, most = _find_depths(job, scratch, x, rows, colours)
    lowest, highest = span(minimum(least, job.top_bin - 1), minimum(most, job.top_bin - 1))
    for start in range(0, job.image.channels, group):
        first = min(start, job.image.channels - group)
        sides = scratch.sides
        for z in range(lowest, highest + 2):
            for term in range(terms):
                plane = z * grid.bin_size + (first + term if term else 0) * grid.across
                edge, change = _interpolate_x(scratch, upper + plane, lower + plane, x)
                store(sides + term * LANES, edge)
                store(sides + (terms + term) * LANES, change)
            sides = sides + 2 * terms * LANES
        out = scratch.pixels + first * job.pitch + x
        _interpolate_yz(job, scratch, rows, lowest, highest, out, ahead, terms)


@inline
def _interpolate_x(scratch: Scratch, upper: Floats, lower: Floats, x: int) -> tuple[Vector, Vector]:
    """A plane's values along the top of a row of cells, and their change down to its bottom."""
    first, fraction = scratch.nodes[x], load(scratch.x_fractions + x)
    nodes, upper, lower = load(scratch.nodes + x) - first, upper + first, lower + first
    top = lerp(permute(load(upper), nodes), permute(load(upper + 1), nodes), fraction)
    bottom = lerp(permute(load(lower), nodes), permute(load(lower + 1), nodes), fraction)
    return top, bottom - top


@inline
def _interpolate_yz(
    job: Job,
    scratch: Scratch,
    rows: int,
    lowest: int,
    highest: int,
    out: Floats,
    ahead: Upcoming,
    terms: int,
) -> None:
    """Finish a block. The count and the group's sums go together, as one long vector."""
    size, like = terms * LANES, repeat(load(scratch.depths), terms)
    first = _gap(scratch.sides, size, like)
    for y in range(rows):
        fetch(ahead, 0, terms - 1, y)
        down = scratch.y_fractions[y]
        height = repeat(load(scratch.depths + y * LANES) - lowest, terms)
        sums = _within(first, down, height)
        for z in range(1, highest - lowest + 1):
            gap, height = _gap(scratch.sides + 2 * z * size, size, like), height - 1
            sums = where_less(height, 0, sums, _within(gap, down, height))
        parts = split(sums)
        for term in range(1, terms):
            mean = parts[term] / parts[0] if terms == 2 else parts[term] * (1 / parts[0])
            store(out + (term - 1) * job.pitch, mean)
        out = out + job.row_pitch


@inline
def _gap(sides: Floats, size: int, like: Vector) -> tuple[Vector, ...]:
    """A bin's top and its change along y, and how each changes up to the next bin."""
    top, change = load_like(sides, like), load_like(sides + size, like)
    next_top, next_change = load_like(sides + 2 * size, like), load_like(sides + 3 * size, like)
    return top, change, next_top - top, next_change - change


@inline
def _within(gap: tuple[Vector, ...], down: float, height: Vector) -> Vector:
    return (gap[3] * down + gap[2]) * height + (gap[1] * down + gap[0])
