"""The bilateral grid, streamed so that the whole grid never exists.

Threads take bands of rows, in strips narrow enough for their grid rows to stay in cache. A row of
cells is splatted and blurred in z and x into a ring of five; the blur in y makes a row of nodes,
and the pixels between the last two of those are sliced.

A grid row is a flat run of planes: for each bin, one for the counts and one for each channel's
sums, with x in the lanes. So every blur is the same loop with another step.
`bilateral_blocks` has the arithmetic of the splat and the slice.
"""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numba import float32

from kernels_cpu.bilateral_blocks import (
    Block,
    Grid,
    Job,
    Scratch,
    guide_planes,
    slice_block,
    splat_block,
)
from kernels_cpu.common import add_rows, clear
from kernels_cpu.compiling import inline, routine
from kernels_cpu.pixels import read_row, reading, write_row, writing
from kernels_cpu.prefetching import fetch, upcoming
from kernels_cpu.runtime import Plan, padded
from kernels_cpu.simd import LANES, Floats, load, store
from kernels_cpu.tiles import Stage, Tile, strip_width
from refimpl.backend import Call

if TYPE_CHECKING:
    from lumagrid._operators.bilateral import Bilateral

RADIUS = 2  # Of the blur, in cells.
TAPS = 2 * RADIUS + 1
_BLOCK_ROWS = 16
_GRID_ROW_FLOATS = 8192  # Nine such rows are in use, and fit a second-level cache of 512 KB.
_MIN_STRIP_CELLS, _MAX_STRIP_PIXELS = 32, 2048


def run(settings: "Bilateral", call: Call[np.ndarray]) -> int:
    pixels = reading(call.image)
    edges = reading(call.companion) if call.companion else pixels
    shape = call.image.array.shape
    plan, geometry = _plan(shape, edges.colours, settings.cell, settings.sigma_color)
    return plan.run(Job(pixels, edges, writing(call.out), call.companion is not None, *geometry))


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
def _grid(left: int, right: int, cell: int, channels: int) -> Grid:
    first = left // cell - RADIUS
    across = (right - 1) // cell + 2 + RADIUS - first
    return Grid(first, across, ((channels + 1) * across + LANES - 1) // LANES * LANES)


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


@routine
def _splat(
    job: Job, scratch: Scratch, grid: Grid, image: int, row: int, terms: int, colours: int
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
                block = Block(node * cell + inside, rows, nodes, cells, min(cell - inside, LANES))
                for y in range(rows):
                    fetch(below, block.x, terms - 1, y)
                splat_block(job, scratch, grid, block, colours)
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
            guide = guide_planes(job, scratch) + y * job.row_pitch
            faults |= read_row(job.guide, image, top + y, left, count, guide, job.pitch)
    return faults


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
    grid: Grid,
    tile: Tile,
    top: int,
    rows: int,
    terms: int,
    colours: int,
) -> None:
    """Make some rows of the result, which lie in one row of cells."""
    count, row, pitch = tile.right - tile.left, top // job.cell, job.row_pitch
    guide = guide_planes(job, scratch)
    for y in range(rows):
        read_row(job.guide, tile.image, top + y, tile.left, count, guide + y * pitch, job.pitch)
        scratch.y_fractions[y] = float32(top + y - row * job.cell) / float32(job.cell)
    upper = scratch.finished + row % 2 * job.grid_pitch
    lower = scratch.finished + (row + 1) % 2 * job.grid_pitch
    for x in range(0, count, LANES):
        ahead = upcoming(job.out, tile.image, top, tile.left + x)
        slice_block(job, scratch, grid, (upper, lower), x, rows, ahead, terms, colours)
    for y in range(rows):
        planes = scratch.pixels + y * pitch
        write_row(job.out, tile.image, top + y, tile.left, count, planes, job.pitch)
