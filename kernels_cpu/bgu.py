"""Applying the maps of guided upsampling. `bgu_fit` makes them.

Threads take bands of rows, in strips. For each row, the nodes are first interpolated along y into
a table that stays in cache. Then the lanes hold not pixels but one pixel's four outputs in its two
bins, so a coefficient is a plain load whatever the number of bins and whatever the picture. More
than four outputs take more groups of four.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import float32, int32

from kernels_cpu.bgu_fit import bgu_fit
from kernels_cpu.common import BGU_LUMA, blend_rows, clamp_unit, luma
from kernels_cpu.compiling import inline, routine
from kernels_cpu.records import Double
from kernels_cpu.rows import (
    Range,
    Rows,
    address,
    read_row,
    reading,
    restore_alpha,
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
    gather,
    iota,
    lerp,
    load,
    load_lanes,
    minimum,
    store,
)
from kernels_cpu.tiles import Stage, Tile, round_up

__all__ = ["bgu_apply", "bgu_fit"]

GROUP = 4  # Outputs.
_BOTH_BINS = 2 * GROUP
_STRIP = 2048
_TABLE_FLOATS = 8192


class Job(NamedTuple):
    image: Rows
    out: Rows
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
    table_pitch: int
    pitch: int


class Scratch(NamedTuple):
    planes: Floats
    results: Floats
    nodes: Ints  # For each column, where the node to its left starts in a table.
    x_fractions: Floats
    offsets: Ints
    z_fractions: Floats
    upper: Floats  # For each group, a table of (node, term, bin, output).
    lower: Floats
    table: Floats
    both_bins: Floats
    ramp: Ints


def bgu_apply(
    maps: np.ndarray,
    image: np.ndarray,
    out: np.ndarray,
    origin: tuple[int, int],
    step: tuple[float, float],
    value_range: Range,
    result_range: Range,
    clip: bool,
    check: bool,
) -> int:
    outputs, terms = maps.shape[4:]
    plan, pitches = _plan(image.shape[:3], maps.shape[2:], step[1])
    pixels = reading(image, terms - 1, value_range, check)
    result = writing(out, outputs, result_range, clip, alpha_from=image)
    faults = plan.run(Job(pixels, result, address(maps), *maps.shape[:5], *origin, *step, *pitches))
    restore_alpha(image, out, outputs)
    return faults


@lru_cache(maxsize=64)
def _plan(
    size: tuple[int, ...], grid: tuple[int, ...], x_step: float
) -> tuple[Plan, tuple[int, int]]:
    images, height, width = size
    columns, depth, outputs, terms = grid
    groups, node_size = math.ceil(outputs / GROUP), terms * depth * GROUP
    fitting = int(_TABLE_FLOATS / node_size / x_step)
    strip = round_up(min(max(fitting, 64), _STRIP, width), 16)
    pitch = padded(strip)
    table_pitch = padded(min(math.ceil(strip * x_step) + 3, columns) * node_size)
    scratch = Scratch(
        4 * pitch,
        (groups * GROUP + 1) * pitch,
        *[pitch] * 4,
        upper=groups * table_pitch,
        lower=groups * table_pitch,
        table=table_pitch,
        both_bins=_BOTH_BINS * pitch,
        ramp=LANES,
    )
    stage = Stage(height, width, strip, band=16)
    return Plan(_apply_tile, (terms - 1,), images, scratch, stage), (table_pitch, pitch)


@routine
def _apply_tile(job: Job, scratch: Scratch, tile: Tile, colours: int) -> int:
    count, pitch = tile.right - tile.left, job.pitch
    node_size = (colours + 1) * job.depth * GROUP
    first = _locate(job.left + tile.left, job.x_step, job.columns)[0]
    nodes = _locate(job.left + tile.right - 1, job.x_step, job.columns)[0] + 2 - first
    for x in range(count + LANES):
        node, scratch.x_fractions[x] = _locate(job.left + tile.left + x, job.x_step, job.columns)
        scratch.nodes[x] = min(node - first, nodes - 2) * node_size

    faults, staged = 0, -1
    for y in range(tile.top, tile.bottom):
        row, y_fraction = _locate(job.top + y, job.y_step, job.rows)
        if row != staged:
            start = (tile.image % job.fits * job.rows + row) * job.columns + first
            _stage(job, start, nodes, scratch.upper, colours)
            _stage(job, start + job.columns, nodes, scratch.lower, colours)
            staged = row
        faults |= read_row(job.image, tile.image, y, tile.left, count, scratch.planes, pitch)
        for x in range(0, count, LANES):
            z = clamp_unit(luma(scratch.planes + x, pitch, colours, BGU_LUMA)) * (job.depth - 1)
            below = minimum(convert(z, int32), job.depth - 2)
            store(scratch.offsets + x, load(scratch.nodes + x) + below * GROUP)
            store(scratch.z_fractions + x, z - convert(below, float32))
        for output in range(0, job.outputs, GROUP):
            table = output // GROUP * job.table_pitch
            upper, lower = scratch.upper + table, scratch.lower + table
            blend_rows(upper, lower, y_fraction, scratch.table, nodes * node_size)
            _slice(job, scratch, scratch.results + output * pitch, count, colours)
        if job.out.channels > job.outputs:
            for x in range(0, count, LANES):
                alpha = load(scratch.planes + colours * pitch + x)
                store(scratch.results + job.outputs * pitch + x, alpha)
        write_row(job.out, tile.image, y, tile.left, count, scratch.results, pitch)
    return faults


@inline
def _locate(pixel: int, step: float, nodes: int) -> tuple[int, float]:
    """The node before a pixel, and how far the pixel is towards the next."""
    position = pixel * step
    node = min(int(position), nodes - 2)
    return node, float32(position - node)


@routine
def _stage(job: Job, first: int, nodes: int, tables: Floats, colours: int) -> None:
    """Rearrange a run of nodes from (bin, output, term) to each group's (term, bin, output)."""
    terms, depth, outputs = colours + 1, job.depth, job.outputs
    for output in range((outputs + GROUP - 1) // GROUP * GROUP):
        table = tables + output // GROUP * job.table_pitch + output % GROUP
        # Lanes beyond the last output repeat it.
        maps = job.maps + (first * depth * outputs + min(output, outputs - 1)) * terms
        for node in range(nodes):
            for z in range(depth):
                for term in range(terms):
                    value = maps[(node * depth + z) * outputs * terms + term]
                    table[((node * terms + term) * depth + z) * GROUP] = value


@inline
def _slice(job: Job, scratch: Scratch, results: Floats, count: int, colours: int) -> None:
    pitch, term_size = job.pitch, job.depth * GROUP
    for x in range(count):
        left = scratch.table + scratch.offsets[x]
        right = left + (colours + 1) * term_size
        pixel = scratch.planes + x
        at_left = _affine(left, term_size, pixel, pitch, colours)
        at_right = _affine(right, term_size, pixel, pitch, colours)
        store(scratch.both_bins + x * _BOTH_BINS, lerp(at_left, at_right, scratch.x_fractions[x]))
    store(scratch.ramp, iota() * _BOTH_BINS)
    for x in range(0, count, LANES):
        low = gather(scratch.both_bins + x * _BOTH_BINS, scratch.ramp, GROUP)
        high = gather(scratch.both_bins + x * _BOTH_BINS + GROUP, scratch.ramp, GROUP)
        z_fraction = load(scratch.z_fractions + x)
        for output in range(GROUP):
            store(results + output * pitch + x, lerp(low[output], high[output], z_fraction))


@inline
def _affine(node: Floats, term_size: int, pixel: Floats, pitch: int, colours: int) -> Vector:
    result = load_lanes(node + colours * term_size, _BOTH_BINS)
    for colour in range(colours):
        result += load_lanes(node + colour * term_size, _BOTH_BINS) * pixel[colour * pitch]
    return result
