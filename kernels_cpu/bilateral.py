"""The bilateral grid, streamed so that the whole grid never exists.

Threads take bands of rows, in strips narrow enough for their grid rows to stay in cache. A row of
cells is splatted and blurred in z and x into a ring of five; the blur in y makes a row of nodes,
and the pixels between the last two of those are sliced.

A grid row is flat: node after node, each with its bins, each bin with its terms side by side. The
terms are (value, count) for grey and (three values, count) otherwise; more channels take more
groups of three. So a splat is one short addition, each blur is the same loop with another step,
and one load fetches a whole bin. In the slice, the lanes hold pixels.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import float32, int32

from kernels_cpu.common import REC_601, blend_rows, clamp_unit, clear, luma
from kernels_cpu.compiling import inline, routine
from kernels_cpu.rows import Range, Rows, colours_of, read_row, reading, write_row, writing
from kernels_cpu.runtime import Plan, padded
from kernels_cpu.simd import (
    LANES,
    Floats,
    Ints,
    Vector,
    columns,
    convert,
    gather,
    lerp,
    load,
    load_lanes,
    minimum,
    splat,
    spread,
    store,
    store_pixels,
    unfused_product,
)
from kernels_cpu.tiles import Stage, Tile, round_up

RADIUS = 2  # Of the blur, in cells.
TAPS = 2 * RADIUS + 1
_SPREAD_LANES = 4 * LANES
_GRID_ROW_FLOATS = 8192  # Nine such rows are in use, and fit a second-level cache of 512 KB.
_MIN_STRIP_CELLS, _MAX_STRIP_PIXELS = 32, 2048
_EXACT_SUMS = 256  # float32 sums of more values would drift, so large cells are summed in parts.


class Job(NamedTuple):
    image: Rows
    guide: Rows  # The image again if there is no guide.
    out: Rows
    guided: bool
    cell: int
    top_bin: int
    groups: int
    node_size: int  # In floats: its bins, and RADIUS empty ones that part it from the next node.
    grid_pitch: int
    pitch: int
    bins_per_unit: float


class Scratch(NamedTuple):
    planes: Floats  # The image's channels, then the guide's.
    terms: Floats
    offsets: Ints
    z_fractions: Floats
    splat_nodes: Ints  # For each column, where its node starts in a grid row.
    slice_nodes: Ints
    x_fractions: Floats  # Spread, to go with gathered runs.
    histogram: Floats
    blurred: Floats
    ring: Floats
    nodes: Floats
    between: Floats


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
    terms, groups = (2, 1) if channels == 1 else (4, math.ceil(channels / 3))
    bins_per_unit = float(np.float32(1 / sigma_color))
    top_bin = math.ceil(bins_per_unit)
    node_size = (top_bin + 1 + RADIUS) * terms
    strip_cells = max(_GRID_ROW_FLOATS // (node_size * groups), _MIN_STRIP_CELLS)
    strip = round_up(min(strip_cells * cell, max(_MAX_STRIP_PIXELS, 16 * cell), width), 16)
    cells = strip // cell + 3 + 2 * RADIUS
    pitch, grid_pitch = padded(cells * cell), padded((cells + 1) * node_size)
    grid_row = groups * grid_pitch
    scratch = Scratch(
        (max(channels, groups * (terms - 1)) + 4) * pitch,
        terms * pitch,
        *[pitch] * 4,
        x_fractions=4 * pitch,
        histogram=grid_row,
        blurred=grid_row,
        ring=TAPS * grid_row,
        nodes=2 * grid_row,
        between=grid_pitch,
    )
    stage = Stage(height, width, strip, band=32 * cell)
    geometry = (cell, top_bin, groups, node_size, grid_pitch, pitch, bins_per_unit)
    return Plan(_filter_tile, (terms,), images, scratch, stage), geometry


@routine
def _filter_tile(job: Job, scratch: Scratch, tile: Tile, terms: int) -> int:
    cell, grid_row = job.cell, job.groups * job.grid_pitch
    first_column = tile.left // cell
    across = (tile.right - 1) // cell + 2 - first_column
    first_row, last_row = tile.top // cell, (tile.bottom - 1) // cell + 1
    _locate_columns(job, scratch, tile, across, terms)
    faults = 0
    for row in range(first_row - RADIUS, last_row + RADIUS + 1):
        faults |= _splat(job, scratch, tile, row, across + 2 * RADIUS, terms)
        done = row - RADIUS
        for start in range(0, grid_row, job.grid_pitch):
            newest = scratch.ring + row % TAPS * grid_row + start
            _blur_along(scratch.blurred + start, job.node_size, newest, across * job.node_size)
            if done >= first_row:
                nodes = scratch.nodes + done % 2 * grid_row + start
                _blur_ring(scratch.ring + start, grid_row, done, nodes, across * job.node_size)
        if done > first_row:
            for y in range(max((done - 1) * cell, tile.top), min(done * cell, tile.bottom)):
                _slice(job, scratch, tile, y, across, terms)
    return faults


@routine
def _locate_columns(job: Job, scratch: Scratch, tile: Tile, across: int, terms: int) -> None:
    """Work out what depends on x alone. Lanes past the end of a row get a valid node."""
    cell = job.cell
    for node in range(across + 2 * RADIUS):
        for x in range(node * cell, (node + 1) * cell, LANES):
            store(
                scratch.splat_nodes + x, splat(node * job.node_size + RADIUS * terms, int32, LANES)
            )
    node, inside = 0, tile.left % cell
    for x in range(tile.right - tile.left + LANES):
        scratch.slice_nodes[x] = min(node, across - 2) * job.node_size
        scratch.z_fractions[x] = float32(inside) / float32(cell)
        node, inside = (node + 1, 0) if inside + 1 == cell else (node, inside + 1)
    for x in range(0, tile.right - tile.left, LANES):
        store(scratch.x_fractions + 4 * x, spread(load(scratch.z_fractions + x), 4))


@inline
def _guide_planes(job: Job, scratch: Scratch) -> Floats:
    return scratch.planes + (job.image.channels * job.pitch if job.guided else 0)


@inline
def _depth(job: Job, guide: Floats) -> Vector:
    brightness = luma(guide, job.pitch, job.guide.colours, REC_601)
    return unfused_product(clamp_unit(brightness), job.bins_per_unit)


@routine
def _splat(job: Job, scratch: Scratch, tile: Tile, row: int, across: int, terms: int) -> int:
    """Sum one row of cells into `scratch.blurred`, and blur it in z."""
    cell, pitch, count = job.cell, job.pitch, across * job.cell
    top, left = row * cell - cell // 2, (tile.left // cell - RADIUS) * cell - cell // 2
    size = across * job.node_size
    guide = _guide_planes(job, scratch)
    rows_per_part = max(_EXACT_SUMS // cell, 1)
    faults = 0
    for part in range(0, cell, rows_per_part):
        for group in range(job.groups):
            clear(scratch.histogram + group * job.grid_pitch, size + 2 * RADIUS * terms)
        for y in range(top + part, top + min(part + rows_per_part, cell)):
            faults |= read_row(job.image, tile.image, y, left, count, scratch.planes, pitch)
            if job.guided:
                faults |= read_row(job.guide, tile.image, y, left, count, guide, pitch) << 1
            for x in range(0, count, LANES):
                nearest_bin = convert(_depth(job, guide + x) + 0.5, int32)
                store(scratch.offsets + x, load(scratch.splat_nodes + x) + nearest_bin * terms)
            for group in range(job.groups):
                _interleave(scratch.planes + 3 * group * pitch, pitch, scratch.terms, count, terms)
                histogram = scratch.histogram + group * job.grid_pitch
                _accumulate(histogram, scratch.offsets, scratch.terms, count, cell, terms)
        for start in range(0, job.groups * job.grid_pitch, job.grid_pitch):
            if part == 0:
                _blur_along(scratch.histogram + start, terms, scratch.blurred + start, size)
            else:
                _blur_along(scratch.histogram + start, terms, scratch.between, size)
                for i in range(0, size, LANES):
                    total = scratch.blurred + start + i
                    store(total, load(total) + load(scratch.between + i))
    return faults


@inline
def _interleave(planes: Floats, pitch: int, out: Floats, count: int, terms: int) -> None:
    ones = splat(1, float32, LANES)
    for x in range(0, count, LANES):
        first = planes + x
        if terms == 2:
            store_pixels(out + 2 * x, (load(first), ones))
        else:
            store_pixels(
                out + 4 * x, (load(first), load(first + pitch), load(first + 2 * pitch), ones)
            )


@inline
def _accumulate(
    histogram: Floats, offsets: Ints, pixels: Floats, count: int, cell: int, terms: int
) -> None:
    # Neighbours mostly share a bin. Going from cell to cell, no addition waits for the one before.
    for x in range(cell):
        while x < count:
            total = histogram + offsets[x]
            store(total, load_lanes(total, terms) + load_lanes(pixels + x * terms, terms))
            x += cell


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
def _slice(job: Job, scratch: Scratch, tile: Tile, y: int, across: int, terms: int) -> None:
    """Make one row of the result."""
    count, pitch, grid_row = tile.right - tile.left, job.pitch, job.groups * job.grid_pitch
    guide = _guide_planes(job, scratch)
    read_row(job.guide, tile.image, y, tile.left, count, guide, pitch)
    for x in range(0, count, LANES):
        z = _depth(job, guide + x)
        below = minimum(convert(z, int32), job.top_bin - 1)
        store(scratch.offsets + x, load(scratch.slice_nodes + x) + below * terms)
        store(scratch.z_fractions + x, z - convert(below, float32))

    row = y // job.cell
    y_fraction = float32(y - row * job.cell) / float32(job.cell)
    left, right = scratch.between, scratch.between + job.node_size
    for group in range(job.groups):
        nodes = scratch.nodes + group * job.grid_pitch
        upper, lower = nodes + row % 2 * grid_row, nodes + (row + 1) % 2 * grid_row
        blend_rows(upper, lower, y_fraction, scratch.between, across * job.node_size)
        out = scratch.planes + 3 * group * pitch
        for x in range(0, count, LANES):
            offsets, z_fraction = scratch.offsets + x, load(scratch.z_fractions + x)
            x_fraction = load_lanes(scratch.x_fractions + 4 * x, _SPREAD_LANES)
            low = lerp(gather(left, offsets, 4), gather(right, offsets, 4), x_fraction)
            if terms == 2:  # One run of four holds both bins.
                sum_below, count_below, sum_above, count_above = columns(low)
                total = lerp(sum_below, sum_above, z_fraction)
                store(out + x, total / lerp(count_below, count_above, z_fraction))
            else:
                high = lerp(gather(left + 4, offsets, 4), gather(right + 4, offsets, 4), x_fraction)
                sums = columns(lerp(low, high, spread(z_fraction, 4)))
                share = 1 / sums[3]
                for c in range(3):
                    store(out + c * pitch + x, sums[c] * share)
    write_row(job.out, tile.image, y, tile.left, count, scratch.planes, pitch)
