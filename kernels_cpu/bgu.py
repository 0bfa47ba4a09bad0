"""Applying the maps of guided upsampling. `bgu_fit` makes them.

Threads take bands of rows, in strips. For each row, the nodes are first interpolated along y into
a table that stays in cache. The maps are then applied as `affine` describes.
"""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numba import float32

from kernels_cpu.affine import add_bin, blend_rows
from kernels_cpu.common import BGU_LUMA, clamp_unit, copy, luma, span
from kernels_cpu.compiling import inline, routine
from kernels_cpu.pixels import Image, address, read_row, reading, restore_alpha, write_row, writing
from kernels_cpu.prefetching import Upcoming, fetch, upcoming
from kernels_cpu.records import Double
from kernels_cpu.runtime import Plan, padded
from kernels_cpu.simd import LANES, Floats, Ints, broadcast, load, store
from kernels_cpu.tiles import Stage, Tile, round_up
from refimpl.backend import Call

if TYPE_CHECKING:
    from lumagrid._operators.bgu import Slice


_STRIP = 2048
_TABLE_FLOATS = 2048  # Three tables and the planes share the first-level cache.


class Job(NamedTuple):
    image: Image
    out: Image
    maps: Floats
    fits: int
    rows: int  # Of nodes.
    columns: int
    depth: int
    outputs: int
    top: int  # The place of the image in the whole.
    left: int
    y_step: Double
    x_step: Double
    pitch: int


class Scratch(NamedTuple):
    planes: Floats
    results: Floats
    x_fractions: Floats
    depths: Floats
    # For each vector of a row: its first pixel, its left node in the table, and its bins.
    starts: Ints
    nodes: Ints
    lowest: Ints
    highest: Ints
    upper: Floats
    lower: Floats
    table: Floats


def run(settings: "Slice", call: Call[np.ndarray]) -> int:
    assert call.companion is not None
    image, maps, window = call.image.array, np.ascontiguousarray(call.companion.array), call.window
    fits, rows, columns, node_size = maps.shape
    outputs, terms, step = settings.outputs, settings.inputs + 1, settings.step(window)
    depth = node_size // (outputs * terms)
    plan, pitch = _plan(image.shape[:3], (columns, depth, outputs, terms), step[1])
    ends = reading(call.image), writing(call.out, settings.clip, alpha_from=image)
    grid = (fits, rows, columns, depth, outputs)
    faults = plan.run(Job(*ends, address(maps), *grid, window.top, window.left, *step, pitch))
    restore_alpha(image, call.out.array, outputs)
    return faults


@lru_cache(maxsize=64)
def _plan(size: tuple[int, ...], grid: tuple[int, ...], x_step: float) -> tuple[Plan, int]:
    images, height, width = size
    columns, depth, outputs, terms = grid
    node_size = depth * outputs * terms
    fitting = int(_TABLE_FLOATS / node_size / x_step)
    strip = round_up(min(max(fitting, 128), _STRIP, width), 16)
    pitch = padded(strip)
    table = padded(min(math.ceil(strip * x_step) + 3, columns) * node_size)
    scratch = Scratch(4 * pitch, (outputs + 1) * pitch, *(pitch,) * 6, table, table, table)
    constants = (terms - 1, 3 if outputs >= 3 else 1)
    stage = Stage(height, width, strip, band=16)
    return Plan(_apply_tile, constants, images, scratch, stage, on_unit_scale=True), pitch


@routine
def _apply_tile(job: Job, scratch: Scratch, tile: Tile, colours: int, group: int) -> int:
    count, pitch = tile.right - tile.left, job.pitch
    node_size = job.depth * job.outputs * (colours + 1)
    first = _locate(job.left + tile.left, job.x_step, job.columns)[0]
    last = _locate(job.left + tile.right - 1, job.x_step, job.columns)[0] + 1
    table_size = (last + 1 - first) * node_size
    vectors = _cut_into_vectors(job, scratch, tile, first, node_size)
    faults, copied = 0, -1
    for y in range(tile.top, tile.bottom):
        row, y_fraction = _locate(job.top + y, job.y_step, job.rows)
        if row != copied:  # Copied because the maps have no padding for a vector to run into.
            node = (tile.image % job.fits * job.rows + row) * job.columns + first
            copy(job.maps + node * node_size, scratch.upper, table_size)
            copy(job.maps + (node + job.columns) * node_size, scratch.lower, table_size)
            copied = row
        faults |= read_row(job.image, tile.image, y, tile.left, count, scratch.planes, pitch)
        blend_rows(scratch.upper, scratch.lower, y_fraction, scratch.table, table_size)
        _find_bins(job, scratch, vectors, colours)
        next_in = upcoming(job.image, tile.image, y + 1, tile.left)
        next_out = upcoming(job.out, tile.image, y + 1, tile.left)
        for start in range(0, job.outputs, group):
            output = min(start, job.outputs - group)
            _slice(job, scratch, vectors, output, next_in, next_out, colours, group)
        if job.out.channels > job.outputs:
            copy(scratch.planes + colours * pitch, scratch.results + job.outputs * pitch, count)
        write_row(job.out, tile.image, y, tile.left, count, scratch.results, pitch)
    return faults


@inline
def _locate(pixel: int, step: float, nodes: int) -> tuple[int, float]:
    """The node before a pixel, and how far the pixel is towards the next."""
    position = pixel * step
    node = min(int(position), nodes - 2)
    return node, float32(position - node)


@routine
def _cut_into_vectors(job: Job, scratch: Scratch, tile: Tile, first: int, node_size: int) -> int:
    """Start a vector at each cell's edge. What one computes past its cell, the next overwrites."""
    vectors, start, current = 0, 0, -1
    for x in range(tile.right - tile.left):
        node, scratch.x_fractions[x] = _locate(job.left + tile.left + x, job.x_step, job.columns)
        if node != current or x == start + LANES:
            scratch.starts[vectors], scratch.nodes[vectors] = x, (node - first) * node_size
            vectors, start, current = vectors + 1, x, node
    return vectors


@inline
def _find_bins(job: Job, scratch: Scratch, vectors: int, colours: int) -> None:
    """Done ahead of the slice, so that the length of its inner loop is known early."""
    for vector in range(vectors):
        x = scratch.starts[vector]
        z = clamp_unit(luma(scratch.planes + x, job.pitch, colours, BGU_LUMA)) * (job.depth - 1)
        store(scratch.depths + x, z)
        lowest, highest = span(z, z)
        scratch.lowest[vector], scratch.highest[vector] = lowest, min(highest + 1, job.depth - 1)


@inline
def _slice(
    job: Job,
    scratch: Scratch,
    vectors: int,
    output: int,
    next_in: Upcoming,
    next_out: Upcoming,
    colours: int,
    group: int,
) -> None:
    """Compute `group` outputs, which is 1 or 3, from number `output` on."""
    pitch, terms = job.pitch, colours + 1
    bin_size = job.outputs * terms
    for vector in range(vectors):
        x = scratch.starts[vector]
        fetch(next_in, x, colours)
        fetch(next_out, x, group)
        planes, step = scratch.planes + x, pitch if colours == 3 else 0
        pixels = load(planes), load(planes + step), load(planes + 2 * step)
        x_fraction, lowest = load(scratch.x_fractions + x), scratch.lowest[vector]
        height = load(scratch.depths + x) - lowest  # Above the bin being visited.
        left = scratch.table + scratch.nodes[vector] + lowest * bin_size + output * terms
        zeros = broadcast(0, float32, LANES)
        totals = zeros, zeros, zeros
        for _ in range(lowest, scratch.highest[vector] + 1):
            maps = left, left + job.depth * bin_size
            totals = add_bin(totals, maps, pixels, x_fraction, height, colours, group)
            left, height = left + bin_size, height - 1
        results = scratch.results + output * pitch + x
        for each in range(group):
            store(results + each * pitch, totals[each])
