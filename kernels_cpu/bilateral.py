"""The bilateral grid, streamed so that the whole grid never exists.

Threads take bands of rows, in strips narrow enough for their grid rows to stay in cache. A row of
cells is splatted and blurred in z and x into a ring of five; the blur in y makes a row of nodes,
and the pixels between the last two of those are sliced.

A grid row is a flat run of planes: for each bin, one for each channel's sums and one for the
counts, with x in the lanes. So every blur is the same loop with another step. The splat and the
slice work on *blocks*, one vector wide and a few rows high, and visit only the bins they span.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import float32

from kernels_cpu.common import REC_601, clamp_unit, clear, luma, span
from kernels_cpu.compiling import inline, routine
from kernels_cpu.rows import (
    Range,
    Rows,
    Upcoming,
    colours_of,
    fetch,
    read_row,
    reading,
    upcoming,
    write_row,
    writing,
)
from kernels_cpu.runtime import Plan, padded
from kernels_cpu.simd import (
    LANES,
    Floats,
    Ints,
    Vector,
    convert,
    floor,
    iota,
    lerp,
    load,
    maximum,
    minimum,
    permute,
    splat,
    store,
    unfused_product,
    where_equal,
    where_less,
)
from kernels_cpu.tiles import Stage, Tile, round_up, strip_width

RADIUS = 2  # Of the blur, in cells.
TAPS = 2 * RADIUS + 1
_BLOCK_ROWS = 16
_LANE_BITS = LANES.bit_length() - 1
_GRID_ROW_FLOATS = 8192  # Nine such rows are in use, and fit a second-level cache of 512 KB.
_MIN_STRIP_CELLS, _MAX_STRIP_PIXELS = 32, 2048


class Job(NamedTuple):
    image: Rows
    guide: Rows  # The image again if there is no guide.
    out: Rows
    guided: bool
    cell: int
    top_bin: int
    # The sizes of a plane, a bin and a row of the grid, and of a plane and a row of pixels.
    plane_size: int
    bin_size: int
    grid_pitch: int
    pitch: int
    row_pitch: int
    bins_per_unit: float


class Scratch(NamedTuple):
    pixels: Floats  # For each row of a block: the image's channels, then the guide's.
    # For each column of a strip: its node, counted from that of its vector's first column,
    nodes: Ints
    x_fractions: Floats
    insides: Floats  # For each lane of a splatted vector, its column within its cell.
    # A vector for each row of a block.
    bins: Floats
    z_fractions: Floats
    y_fractions: Floats
    counts: Floats
    # Grid rows.
    histogram: Floats
    blurred: Floats
    ring: Floats
    finished: Floats


def bilateral_filter(
    image: np.ndarray,
    guide: np.ndarray | None,
    out: np.ndarray,
    cell: int,
    sigma_color: float,
    value_range: Range,
    guide_range: Range,
    check: bool,
) -> int:
    colours = colours_of(image.shape[3])
    pixels = edges = reading(image, colours, value_range, check)
    if guide is not None:
        edges = reading(guide, colours_of(guide.shape[3]), guide_range, check)
    plan, geometry = _plan(image.shape, cell, sigma_color)
    result = writing(out, colours, value_range)
    return plan.run(Job(pixels, edges, result, guide is not None, *geometry))


@lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], cell: int, sigma_color: float) -> tuple[Plan, tuple]:
    images, height, width, channels = shape
    bins_per_unit = float(np.float32(1 / sigma_color))
    top_bin = math.ceil(bins_per_unit)
    strip_cells = max(_GRID_ROW_FLOATS // ((top_bin + 1) * (channels + 1)), _MIN_STRIP_CELLS)
    strip = strip_width(width, min(strip_cells * cell, max(_MAX_STRIP_PIXELS, 16 * cell)))
    cells = strip // cell + 3 + 2 * RADIUS
    plane_size, pitch = round_up(cells, 4), padded(cells * cell)
    bin_size = round_up((channels + 1) * plane_size, LANES)
    grid_pitch, row_pitch = padded((top_bin + 1) * bin_size), (channels + 4 | 1) * pitch
    scratch = Scratch(
        min(cell, _BLOCK_ROWS) * row_pitch,
        *[pitch] * 2,
        *[_BLOCK_ROWS * LANES] * 5,
        histogram=grid_pitch + 2 * RADIUS * bin_size,
        blurred=grid_pitch,
        ring=TAPS * grid_pitch,
        finished=2 * grid_pitch,
    )
    stage = Stage(height, width, strip, band=32 * cell)
    geometry = (cell, top_bin, plane_size, bin_size, grid_pitch, pitch, row_pitch, bins_per_unit)
    return Plan(_filter_tile, (), images, scratch, stage), geometry


@routine
def _filter_tile(job: Job, scratch: Scratch, tile: Tile) -> int:
    cell, pitch, size = job.cell, job.grid_pitch, (job.top_bin + 1) * job.bin_size
    first_row, last_row = tile.top // cell, (tile.bottom - 1) // cell + 1
    _locate_columns(job, scratch, tile)
    faults = 0
    for row in range(first_row - RADIUS, last_row + RADIUS + 1):
        faults |= _splat(job, scratch, tile, row)
        _blur_along(scratch.histogram, job.bin_size, scratch.blurred, size)
        _blur_along(scratch.blurred, 1, scratch.ring + row % TAPS * pitch, size)
        done = row - RADIUS
        if done >= first_row:
            _blur_ring(scratch.ring, pitch, done, scratch.finished + done % 2 * pitch, size)
        if done > first_row:
            bottom = min(done * cell, tile.bottom)
            for top in range(max((done - 1) * cell, tile.top), bottom, _BLOCK_ROWS):
                _slice(job, scratch, tile, top, min(bottom - top, _BLOCK_ROWS))
    return faults


@routine
def _locate_columns(job: Job, scratch: Scratch, tile: Tile) -> None:
    """Work out what depends on x alone."""
    node, inside = 0, tile.left % job.cell
    for x in range(tile.right - tile.left + LANES):
        scratch.nodes[x] = node
        scratch.x_fractions[x] = float32(inside) / float32(job.cell)
        node, inside = (node + 1, 0) if inside + 1 == job.cell else (node, inside + 1)
    for lane in range(LANES):
        scratch.insides[lane] = lane % job.cell


@inline
def _guide_planes(job: Job, scratch: Scratch) -> Floats:
    return scratch.pixels + (job.image.channels * job.pitch if job.guided else 0)


@inline
def _depth(job: Job, guide: Floats) -> Vector:
    brightness = luma(guide, job.pitch, job.guide.colours, REC_601)
    return unfused_product(clamp_unit(brightness), job.bins_per_unit)


@routine
def _splat(job: Job, scratch: Scratch, tile: Tile, row: int) -> int:
    """Sum one row of cells into the histogram."""
    cell, first = job.cell, tile.left // job.cell - RADIUS
    across = (tile.right - 1) // cell + 2 + RADIUS - first
    start, left, count = row * cell - cell // 2, first * cell - cell // 2, across * cell
    clear(scratch.histogram, (job.top_bin + 1 + 2 * RADIUS) * job.bin_size)
    # Blocks start with cells, so the order of a cell's sums does not depend on the strip.
    together = max(LANES // cell, 1)
    faults = 0
    for top in range(start, start + cell, _BLOCK_ROWS):
        rows = min(start + cell - top, _BLOCK_ROWS)
        for y in range(rows):
            planes = scratch.pixels + y * job.row_pitch
            faults |= read_row(job.image, tile.image, top + y, left, count, planes, job.pitch)
            if job.guided:
                guide = _guide_planes(job, scratch) + y * job.row_pitch
                faults |= (
                    read_row(job.guide, tile.image, top + y, left, count, guide, job.pitch) << 1
                )
        below = upcoming(job.image, tile.image, top + rows, left)
        for node in range(0, across, together):
            for inside in range(0, cell, LANES):
                x, cells = node * cell + inside, min(together, across - node)
                _splat_block(job, scratch, below, x, rows, node, cells, min(cell - inside, LANES))
    return faults


@inline
def _splat_block(
    job: Job,
    scratch: Scratch,
    below: Upcoming,
    x: int,
    rows: int,
    node: int,
    cells: int,
    width: int,
) -> None:
    """Add the block at x, which holds `width` columns of each of some cells, from `node` on."""
    least, most = splat(job.top_bin, float32, LANES), splat(0, float32, LANES)
    for y in range(rows):
        fetch(below, x, job.image.colours, y)
        nearest_bin = floor(_depth(job, _guide_planes(job, scratch) + y * job.row_pitch + x) + 0.5)
        store(scratch.bins + y * LANES, nearest_bin)
        least, most = minimum(least, nearest_bin), maximum(most, nearest_bin)
    lowest, highest = span(least, most)
    to_go = width - load(scratch.insides)
    for z in range(lowest, highest + 1):
        plane = scratch.histogram + (z + RADIUS) * job.bin_size + node
        for channel in range(job.image.channels):
            sums = counts = splat(0, float32, LANES)
            for y in range(rows):
                bins = load(scratch.bins + y * LANES)
                values = load(scratch.pixels + y * job.row_pitch + channel * job.pitch + x)
                sums = where_equal(bins, z, sums + values, sums)
                counts = where_equal(bins, z, counts + 1, counts)
            _add_cells(plane + (channel + 1) * job.plane_size, sums, to_go, cells, width)
            if channel == 0:
                _add_cells(plane, counts, to_go, cells, width)


@inline
def _add_cells(plane: Floats, sums: Vector, to_go: Vector, cells: int, width: int) -> None:
    """Sum each cell's columns into its first, by doubling, and add those to a plane's nodes."""
    for doublings in range(_LANE_BITS):
        step = 1 << doublings
        sums = where_less(step, to_go, sums + permute(sums, iota() + step), sums)
    totals = where_less(convert(iota(), float32), cells, permute(sums, iota() * width), 0)
    store(plane, load(plane) + totals)


@routine
def _blur(a: Floats, b: Floats, c: Floats, d: Floats, e: Floats, out: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        store(
            out + i, load(a + i) + load(e + i) + (load(b + i) + load(d + i)) * 4 + load(c + i) * 6
        )


@inline
def _blur_along(row: Floats, step: int, out: Floats, count: int) -> None:
    _blur(row, row + step, row + 2 * step, row + 3 * step, row + 4 * step, out, count)


@inline
def _blur_ring(ring: Floats, pitch: int, centre: int, out: Floats, count: int) -> None:
    a, b = ring + (centre - 2) % TAPS * pitch, ring + (centre - 1) % TAPS * pitch
    d, e = ring + (centre + 1) % TAPS * pitch, ring + (centre + 2) % TAPS * pitch
    _blur(a, b, ring + centre % TAPS * pitch, d, e, out, count)


@routine
def _slice(job: Job, scratch: Scratch, tile: Tile, top: int, rows: int) -> None:
    """Make some rows of the result, which lie in one row of cells."""
    count, row, pitch = tile.right - tile.left, top // job.cell, job.row_pitch
    guide = _guide_planes(job, scratch)
    for y in range(rows):
        read_row(job.guide, tile.image, top + y, tile.left, count, guide + y * pitch, job.pitch)
        scratch.y_fractions[y] = float32(top + y - row * job.cell) / float32(job.cell)
    upper = scratch.finished + row % 2 * job.grid_pitch
    lower = scratch.finished + (row + 1) % 2 * job.grid_pitch
    results = upcoming(job.out, tile.image, top, tile.left)
    for x in range(0, count, LANES):
        least, most = splat(job.top_bin, float32, LANES), splat(0, float32, LANES)
        for y in range(rows):
            fetch(results, x, job.image.colours, y)
            z = _depth(job, guide + y * pitch + x)
            below = minimum(floor(z), job.top_bin - 1)
            store(scratch.bins + y * LANES, below)
            store(scratch.z_fractions + y * LANES, z - below)
            least, most = minimum(least, below), maximum(most, below)
        bins = span(least, most)
        _interpolate(job, scratch, upper, lower, x, rows, bins, scratch.counts, LANES)
        for channel in range(job.image.channels):
            plane, out = (channel + 1) * job.plane_size, scratch.pixels + channel * job.pitch + x
            _interpolate(job, scratch, upper + plane, lower + plane, x, rows, bins, out, pitch)
            for y in range(rows):
                store(out + y * pitch, load(out + y * pitch) / load(scratch.counts + y * LANES))
    for y in range(rows):
        planes = scratch.pixels + y * pitch
        write_row(job.out, tile.image, top + y, tile.left, count, planes, job.pitch)


@inline
def _interpolate(
    job: Job,
    scratch: Scratch,
    upper: Floats,
    lower: Floats,
    x: int,
    rows: int,
    bins: tuple[int, int],
    out: Floats,
    pitch: int,
) -> None:
    """One plane of the grid at each pixel of a block. Work along x is shared by all its rows."""
    first = scratch.nodes[x]
    nodes, x_fraction = load(scratch.nodes + x) - first, load(scratch.x_fractions + x)
    place = bins[0] * job.bin_size + first
    low = _along_x(upper + place, lower + place, nodes, x_fraction)
    for z in range(bins[0], bins[1] + 1):
        place += job.bin_size
        high = _along_x(upper + place, lower + place, nodes, x_fraction)
        rise = high[0] - low[0], high[1] - low[1]
        for y in range(rows):
            y_fraction = scratch.y_fractions[y]
            start, slope = low[0] + low[1] * y_fraction, rise[0] + rise[1] * y_fraction
            value = start + slope * load(scratch.z_fractions + y * LANES)
            earlier = load(out + y * pitch)
            store(out + y * pitch, where_less(load(scratch.bins + y * LANES), z, earlier, value))
        low = high


@inline
def _along_x(
    upper: Floats, lower: Floats, nodes: Vector, fraction: Vector
) -> tuple[Vector, Vector]:
    """The values at the top of a row of cells, and their change from there to its bottom."""
    top = lerp(permute(load(upper), nodes), permute(load(upper + 1), nodes), fraction)
    bottom = lerp(permute(load(lower), nodes), permute(load(lower + 1), nodes), fraction)
    return top, bottom - top
