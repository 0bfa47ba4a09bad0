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

from kernels_cpu.common import REC_601, add_rows, clamp_unit, clear, luma, span
from kernels_cpu.compiling import inline, routine
from kernels_cpu.rows import (
    Range,
    Rows,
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
    load_like,
    maximum,
    minimum,
    permute,
    repeat,
    splat,
    split,
    store,
    unfused_product,
    where_equal,
    where_less,
)
from kernels_cpu.tiles import Stage, Tile, strip_width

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


class _Grid(NamedTuple):
    """A tile's part of a grid row."""

    first: int  # Cell.
    across: int  # Cells, which is the size of a plane.
    bin_size: int


class _Block(NamedTuple):
    """Pixels that are splatted together: `width` columns of each of some cells."""

    x: int
    rows: int
    nodes: Floats  # Where their sums go, in the first plane of the lowest bin.
    cells: int
    width: int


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
    plan, geometry = _plan(image.shape, edges.colours, cell, sigma_color)
    result = writing(out, colours, value_range)
    return plan.run(Job(pixels, edges, result, guide is not None, *geometry))


@lru_cache(maxsize=64)
def _plan(
    shape: tuple[int, ...], colours: int, cell: int, sigma_color: float
) -> tuple[Plan, tuple]:
    images, height, width, channels = shape
    terms = 4 if channels >= 3 else 2  # The count, and the channels that are sliced together.
    bins_per_unit = float(np.float32(1 / sigma_color))
    top_bin = math.ceil(bins_per_unit)
    strip_cells = max(_GRID_ROW_FLOATS // ((top_bin + 1) * (channels + 1)), _MIN_STRIP_CELLS)
    strip = strip_width(width, min(strip_cells * cell, max(_MAX_STRIP_PIXELS, 16 * cell)))
    _, across, bin_size = _grid.py_func(cell - 1, cell - 1 + strip, cell, channels)  # The widest.
    pitch = padded(across * cell)
    grid_pitch, row_pitch = padded((top_bin + 1) * bin_size), ((channels + 4) | 1) * pitch
    histogram = grid_pitch + 2 * RADIUS * bin_size  # With empty bins for the blur in z.
    scratch = Scratch(
        min(cell, _BLOCK_ROWS) * row_pitch,
        nodes=pitch,
        x_fractions=pitch,
        insides=LANES,
        depths=_BLOCK_ROWS * LANES,
        y_fractions=_BLOCK_ROWS,
        sides=(top_bin + 1) * 2 * terms * LANES,
        histogram=histogram,
        part=histogram * (cell > _BLOCK_ROWS),
        blurred=grid_pitch,
        ring=TAPS * grid_pitch,
        finished=2 * grid_pitch,
    )
    stage = Stage(height, width, strip, band=32 * cell)
    geometry = (cell, top_bin, grid_pitch, pitch, row_pitch, bins_per_unit)
    plan = Plan(_filter_tile, (terms, colours), images, scratch, stage, on_unit_scale=True)
    return plan, geometry


@routine
def _grid(left: int, right: int, cell: int, channels: int) -> _Grid:
    first = left // cell - RADIUS
    across = (right - 1) // cell + 2 + RADIUS - first
    return _Grid(first, across, ((channels + 1) * across + LANES - 1) // LANES * LANES)


@routine
def _filter_tile(job: Job, scratch: Scratch, tile: Tile, terms: int, colours: int) -> int:
    grid = _grid(tile.left, tile.right, job.cell, job.image.channels)
    cell, pitch, size = job.cell, job.grid_pitch, (job.top_bin + 1) * grid.bin_size
    first_row, last_row = tile.top // cell, (tile.bottom - 1) // cell + 1
    _locate_columns(job, scratch, tile)
    faults = 0
    for row in range(first_row - RADIUS, last_row + RADIUS + 1):
        faults |= _splat(job, scratch, grid, tile.image, row, terms, colours)
        _blur_along(scratch.histogram, grid.bin_size, scratch.blurred, size)
        _blur_along(scratch.blurred, 1, scratch.ring + row % TAPS * pitch, size)
        done = row - RADIUS
        if done >= first_row:
            _blur_ring(scratch.ring, pitch, done, scratch.finished + done % 2 * pitch, size)
        if done > first_row:
            bottom = min(done * cell, tile.bottom)
            for top in range(max((done - 1) * cell, tile.top), bottom, _BLOCK_ROWS):
                _slice(
                    job, scratch, grid, tile, top, min(bottom - top, _BLOCK_ROWS), terms, colours
                )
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
def _find_depths(
    job: Job, scratch: Scratch, x: int, rows: int, colours: int
) -> tuple[Vector, Vector]:
    """Place a block's pixels along z, and return the least and the most in each column."""
    guide = _guide_planes(job, scratch) + x
    least, most = splat(job.top_bin, float32, LANES), splat(0, float32, LANES)
    for y in range(rows):
        brightness = luma(guide + y * job.row_pitch, job.pitch, colours, REC_601)
        z = unfused_product(clamp_unit(brightness), job.bins_per_unit)
        store(scratch.depths + y * LANES, z)
        least, most = minimum(least, z), maximum(most, z)
    return least, most


@routine
def _splat(
    job: Job, scratch: Scratch, grid: _Grid, image: int, row: int, terms: int, colours: int
) -> int:
    """Sum one row of cells into the histogram."""
    cell, first, across = job.cell, grid.first, grid.across
    start, left, count = row * cell - cell // 2, first * cell - cell // 2, across * cell
    size = (job.top_bin + 1 + 2 * RADIUS) * grid.bin_size
    # Blocks start with cells, so the order of a cell's sums does not depend on the strip.
    together = max(LANES // cell, 1)
    faults = 0
    for top in range(start, start + cell, _BLOCK_ROWS):
        rows = min(start + cell - top, _BLOCK_ROWS)
        faults |= _read_rows(job, scratch, image, top, rows, left, count)
        below = upcoming(job.image, image, top + rows, left)
        # One long float32 sum would drift, so large cells are summed in parts.
        sums = scratch.histogram if top == start else scratch.part
        clear(sums, size)
        for node in range(0, across, together):
            nodes, cells = sums + RADIUS * grid.bin_size + node, min(together, across - node)
            for inside in range(0, cell, LANES):
                block = _Block(node * cell + inside, rows, nodes, cells, min(cell - inside, LANES))
                for y in range(rows):
                    fetch(below, block.x, terms - 1, y)
                _splat_block(job, scratch, grid, block, colours)
        if top > start:
            add_rows(scratch.histogram, sums, scratch.histogram, size)
    return faults


@inline
def _read_rows(
    job: Job, scratch: Scratch, image: int, top: int, rows: int, left: int, count: int
) -> int:
    faults = 0
    for y in range(rows):
        planes = scratch.pixels + y * job.row_pitch
        faults |= read_row(job.image, image, top + y, left, count, planes, job.pitch)
        if job.guided:
            guide = _guide_planes(job, scratch) + y * job.row_pitch
            faults |= read_row(job.guide, image, top + y, left, count, guide, job.pitch) << 1
    return faults


@inline
def _splat_block(job: Job, scratch: Scratch, grid: _Grid, block: _Block, colours: int) -> None:
    least, most = _find_depths(job, scratch, block.x, block.rows, colours)
    lowest, highest = span(least + 0.5, most + 0.5)
    for y in range(0, block.rows * LANES, LANES):
        store(scratch.depths + y, floor(load(scratch.depths + y) + 0.5))
    for z in range(lowest, highest + 1):
        nodes = block.nodes + z * grid.bin_size
        for channel in range(job.image.channels):
            values = scratch.pixels + channel * job.pitch + block.x
            sums = counts = splat(0, float32, LANES)
            for y in range(block.rows):
                bins = load(scratch.depths + y * LANES)
                sums = where_equal(bins, z, sums + load(values + y * job.row_pitch), sums)
                counts = where_equal(bins, z, counts + 1, counts)
            _add_cells(scratch, block, sums, nodes + (channel + 1) * grid.across)
            if channel == 0:
                _add_cells(scratch, block, counts, nodes)


@inline
def _add_cells(scratch: Scratch, block: _Block, sums: Vector, nodes: Floats) -> None:
    """Sum each cell's columns into its first, by doubling, and add those to a plane's nodes."""
    to_go = block.width - load(scratch.insides)
    for doublings in range(_LANE_BITS):
        step = 1 << doublings
        sums = where_less(step, to_go, sums + permute(sums, iota() + step), sums)
    totals = permute(sums, iota() * block.width)
    store(nodes, load(nodes) + where_less(convert(iota(), float32), block.cells, totals, 0))


@routine
def _blur(a: Floats, b: Floats, c: Floats, d: Floats, e: Floats, out: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        far, near = load(a + i) + load(e + i), load(b + i) + load(d + i)
        store(out + i, far + near * 4 + load(c + i) * 6)


@inline
def _blur_along(row: Floats, step: int, out: Floats, count: int) -> None:
    _blur(row, row + step, row + 2 * step, row + 3 * step, row + 4 * step, out, count)


@inline
def _blur_ring(ring: Floats, pitch: int, centre: int, out: Floats, count: int) -> None:
    a, b = ring + (centre - 2) % TAPS * pitch, ring + (centre - 1) % TAPS * pitch
    d, e = ring + (centre + 1) % TAPS * pitch, ring + (centre + 2) % TAPS * pitch
    _blur(a, b, ring + centre % TAPS * pitch, d, e, out, count)


@routine
def _slice(
    job: Job,
    scratch: Scratch,
    grid: _Grid,
    tile: Tile,
    top: int,
    rows: int,
    terms: int,
    colours: int,
) -> None:
    """Make some rows of the result, which lie in one row of cells."""
    count, row, pitch = tile.right - tile.left, top // job.cell, job.row_pitch
    guide, group = _guide_planes(job, scratch), terms - 1
    for y in range(rows):
        read_row(job.guide, tile.image, top + y, tile.left, count, guide + y * pitch, job.pitch)
        scratch.y_fractions[y] = float32(top + y - row * job.cell) / float32(job.cell)
    upper = scratch.finished + row % 2 * job.grid_pitch
    lower = scratch.finished + (row + 1) % 2 * job.grid_pitch
    results = upcoming(job.out, tile.image, top, tile.left)
    for x in range(0, count, LANES):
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
            for y in range(rows):
                fetch(results, x, group, y)
                out = scratch.pixels + y * pitch + first * job.pitch + x
                _interpolate_yz(job, scratch, y, lowest, highest, out, terms)
    for y in range(rows):
        planes = scratch.pixels + y * pitch
        write_row(job.out, tile.image, top + y, tile.left, count, planes, job.pitch)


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
    job: Job, scratch: Scratch, y: int, lowest: int, highest: int, out: Floats, terms: int
) -> None:
    """One row of a block. The count and the group's sums go together, as one long vector."""
    sides, y_fraction, step = scratch.sides, scratch.y_fractions[y], 2 * terms * LANES
    height = repeat(load(scratch.depths + y * LANES) - lowest, terms)
    low = _along_y(sides, y_fraction, height, terms)
    high = _along_y(sides + step, y_fraction, height, terms)
    sums = lerp(low, high, height)
    for further in range(2, highest - lowest + 2):
        low, high = high, _along_y(sides + further * step, y_fraction, height, terms)
        height -= 1
        sums = where_less(height, 0, sums, lerp(low, high, height))
    parts = split(sums)
    for term in range(1, terms):
        mean = parts[term] / parts[0] if terms == 2 else parts[term] * (1 / parts[0])
        store(out + (term - 1) * job.pitch, mean)


@inline
def _along_y(sides: Floats, fraction: float, like: Vector, terms: int) -> Vector:
    return load_like(sides, like) + load_like(sides + terms * LANES, like) * fraction
