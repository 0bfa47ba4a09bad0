"""Fitting the maps of guided upsampling, in float64.

Three stages: sum each row's moments, solve for the whole image's map, and fit the grid. The last
streams like the bilateral filter: a row of cells is splatted and blurred in z and x into a ring of
seven, and the blur in y gives a row of systems to solve. A pixel's moments are whole columns of
four, so a splat is a few vector additions. Grey counts as (grey, 0, 0), which spares a variant.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numba import float32, float64, int32

from kernels_cpu.bgu_solve import SIZE, solve
from kernels_cpu.common import BGU_LUMA, clamp_unit, clear, luma
from kernels_cpu.compiling import inline, routine
from kernels_cpu.pixels import Image, address, read_row, reading
from kernels_cpu.records import Double
from kernels_cpu.runtime import Plan, Shared, padded
from kernels_cpu.simd import (
    LANES,
    Doubles,
    Floats,
    Ints,
    broadcast,
    convert,
    iota,
    load,
    load_lanes,
    minimum,
    nearest,
    store,
    store_pixels,
    where_equal,
)
from kernels_cpu.tiles import Stage, Tile
from refimpl.backend import Call

if TYPE_CHECKING:
    from lumagrid._operators.bgu_fit import Fit

RADIUS = 3
TAPS = 2 * RADIUS + 1
_GLOBAL_REGULARIZATION = 1e-9  # Per unit of weight, as in the reference.
_STRIP_NODES = 32


class Job(NamedTuple):
    source: Image
    target: Image
    weights: Image  # The source again if there are no weights.
    maps: Floats
    weighted: bool
    regularization: Double
    rows: int  # Of nodes.
    columns: int
    depth: int
    outputs: int
    cell: int
    global_prior: bool
    system_size: int  # In doubles.
    grid_pitch: int
    pitch: int


class Scratch(NamedTuple):
    row_sums: Doubles
    priors: Doubles
    source: Floats
    target: Floats
    weights: Floats
    pixels: Doubles  # (red, green, blue, 1) for each pixel,
    factors: Doubles  # and a plane for each number that a column of its moments is that times.
    nodes: Ints
    offsets: Ints
    histogram: Doubles
    blurred: Doubles
    ring: Doubles
    solutions: Doubles


def run(settings: "Fit", call: Call[np.ndarray]) -> int:
    source, target, weights, maps = call.image, call.companion, call.weights, call.out.array
    assert target is not None
    before, after = reading(source), reading(target)
    counts = reading(weights) if weights else before
    grid = (*maps.shape[:3], settings.bins + 1, target.colours, source.colours + 1)
    size, is_global = source.array.shape[1:3], settings.prior == "global"
    plan, geometry = _plan(size, after.channels, grid, settings.cell, is_global)
    weighted, strength = weights is not None, settings.regularization
    return plan.run(Job(before, after, counts, address(maps), weighted, strength, *geometry))


@lru_cache(maxsize=64)
def _plan(
    size: tuple[int, int], channels: int, grid: tuple[int, ...], cell: int, global_prior: bool
) -> tuple[Plan, tuple]:
    height, width = size
    images, rows, columns, depth, outputs, _ = grid
    system_size = SIZE * (SIZE + outputs)
    cells = min(_STRIP_NODES, columns) + 2 * RADIUS
    pitch = padded(cells * cell)
    grid_pitch = padded((cells * (depth + RADIUS) + RADIUS) * system_size)
    scratch = Scratch(
        row_sums=Shared(images * height * system_size * global_prior),
        priors=Shared(images * outputs * SIZE),
        source=4 * pitch,
        target=channels * pitch,
        weights=pitch,
        pixels=SIZE * pitch,
        factors=(SIZE + outputs) * pitch,
        nodes=pitch,
        offsets=pitch,
        histogram=grid_pitch,
        blurred=grid_pitch,
        ring=TAPS * grid_pitch,
        solutions=outputs * SIZE * LANES,
    )
    stages = (
        Stage(height * global_prior, 1, 1, pixels_per_item=2 * width),
        Stage(1, 1, 1, pixels_per_item=height),
        Stage(rows, columns, _STRIP_NODES, band=16, pixels_per_item=2 * cell * cell + 16 * depth),
    )
    geometry = (rows, columns, depth, outputs, cell, global_prior, system_size, grid_pitch, pitch)
    return Plan(_run_stage, (), images, scratch, *stages, on_unit_scale=True), geometry


@routine
def _run_stage(job: Job, scratch: Scratch, tile: Tile) -> int:
    if tile.stage == 0:
        _sum_rows(job, scratch, tile)
    elif tile.stage == 1:
        _choose_prior(job, scratch, tile.image)
    else:
        return _fit_tile(job, scratch, tile)
    return 0


@routine
def _read(job: Job, scratch: Scratch, image: int, y: int, left: int, count: int) -> int:
    """Read a row of each input, and lay out the two halves of each pixel's moments."""
    pitch, ones, zeros = job.pitch, broadcast(1, float32, LANES), broadcast(0, float32, LANES)
    faults = read_row(job.source, image, y, left, count, scratch.source, pitch)
    faults |= read_row(job.target, image, y, left, count, scratch.target, pitch)
    if job.weighted:
        # A bad value may be one of no weight, so look again once those have been cleared.
        found = read_row(job.weights, image, y, left, count, scratch.weights, pitch)
        for x in range(count if job.weights.fault else 0):
            found |= job.weights.fault if scratch.weights[x] < 0 else 0
        found |= _clear_weightless(
            job.source, scratch.source, scratch.weights, count, pitch, faults
        )
        found |= _clear_weightless(
            job.target, scratch.target, scratch.weights, count, pitch, faults
        )
        faults = found
    for x in range(0, count, LANES):
        red, green, blue = load(scratch.source + x), zeros, zeros
        if job.source.colours == 3:
            green, blue = load(scratch.source + pitch + x), load(scratch.source + 2 * pitch + x)
        pixel = (red, green, blue, ones)
        store_pixels(scratch.pixels + SIZE * x, pixel)
        weight = convert(load(scratch.weights + x) if job.weighted else ones, float64)
        for term in range(SIZE):
            store(scratch.factors + term * pitch + x, convert(pixel[term], float64) * weight)
        for output in range(job.outputs):
            value = convert(load(scratch.target + output * pitch + x), float64)
            store(scratch.factors + (SIZE + output) * pitch + x, value * weight)
    return faults


@routine
def _clear_weightless(
    rows: Image, planes: Floats, weights: Floats, count: int, pitch: int, faults: int
) -> int:
    """Set the pixels of weight 0 to zero, and return the image's fault if it still stands."""
    good = True
    for channel in range(rows.channels):
        plane = planes + channel * pitch
        for x in range(0, count, LANES):
            store(plane + x, where_equal(load(weights + x), 0, 0, load(plane + x)))
        for x in range(count if faults & rows.fault else 0):
            good &= abs(plane[x] - 0.5) <= 1 if channel < rows.colours else np.isfinite(plane[x])
    return 0 if good else rows.fault


@routine
def _accumulate(job: Job, scratch: Scratch, histogram: Doubles, count: int, step: int) -> None:
    """Add each pixel's moments to the system at its offset, going `step` pixels at a time."""
    for x in range(step):
        while x < count:
            pixel = load_lanes(scratch.pixels + SIZE * x, SIZE)
            column, factor = histogram + scratch.offsets[x], scratch.factors + x
            for _ in range(SIZE + job.outputs):
                store(column, load_lanes(column, SIZE) + pixel * factor[0])
                column, factor = column + SIZE, factor + job.pitch
            x += step


@routine
def _sum_rows(job: Job, scratch: Scratch, tile: Tile) -> None:
    """Row by row, so that the order of the sums does not depend on the threads."""
    width, part = job.source.width, job.pitch - 2 * LANES
    clear(scratch.offsets, part)
    for y in range(tile.top, tile.bottom):
        sums = scratch.row_sums + (tile.image * job.source.height + y) * job.system_size
        clear(sums, job.system_size)
        for left in range(0, width, part):
            count = min(part, width - left)
            _read(job, scratch, tile.image, y, left, count)
            _accumulate(job, scratch, sums, count, 1)


@routine
def _choose_prior(job: Job, scratch: Scratch, image: int) -> None:
    prior = scratch.priors + image * job.outputs * SIZE
    clear(prior, job.outputs * SIZE)
    for output in range(job.outputs):
        if job.source.colours == 1:
            prior[output * SIZE] = 1
        elif job.outputs == 3:
            prior[output * SIZE + output] = 1
        else:
            for colour in range(3):
                prior[output * SIZE + colour] = BGU_LUMA[colour]
    if job.global_prior:
        total, size = scratch.histogram, job.system_size
        clear(total, size)
        for y in range(image * job.source.height, (image + 1) * job.source.height):
            for i in range(0, size, SIZE):
                sums = load_lanes(scratch.row_sums + y * size + i, SIZE)
                store(total + i, load_lanes(total + i, SIZE) + sums)
        clear(scratch.offsets, LANES)
        strength = _GLOBAL_REGULARIZATION * (total[SIZE * SIZE - 1] + 1)
        solve(total, scratch.offsets, job.outputs, prior, strength, scratch.solutions)
        for i in range(job.outputs * SIZE):
            prior[i] = scratch.solutions[i * LANES]


@routine
def _fit_tile(job: Job, scratch: Scratch, tile: Tile) -> int:
    columns, node_size, pitch = tile.right - tile.left, job.depth * job.system_size, job.grid_pitch
    faults = 0
    for row in range(tile.top - RADIUS, tile.bottom + RADIUS):
        faults |= _splat(job, scratch, tile, row)
        newest = scratch.ring + row % TAPS * pitch
        _blur(scratch.blurred, node_size, 0, newest, columns * node_size)
        done = row - RADIUS
        if done >= tile.top:
            _blur(scratch.ring, pitch, (done - RADIUS) % TAPS, scratch.blurred, columns * node_size)
            _solve_row(job, scratch, tile, done)
    return faults


@routine
def _splat(job: Job, scratch: Scratch, tile: Tile, row: int) -> int:
    """Sum one row of cells into `scratch.blurred`, and blur it in z."""
    cell, size, columns = job.cell, job.system_size, tile.right - tile.left + 2 * RADIUS
    top, left = row * cell - cell // 2, (tile.left - RADIUS) * cell - cell // 2
    count = columns * cell
    spacing = (job.depth + RADIUS) * size  # Empty bins part each node from the next.
    for node in range(columns):
        for x in range(node * cell, (node + 1) * cell, LANES):
            store(scratch.nodes + x, broadcast(node * spacing + RADIUS * size, int32, LANES))
    clear(scratch.histogram, columns * spacing + RADIUS * size)
    faults = 0
    for y in range(top, top + cell):
        faults |= _read(job, scratch, tile.image, y, left, count)
        for x in range(0, count, LANES):
            brightness = luma(scratch.source + x, job.pitch, job.source.colours, BGU_LUMA)
            nearest_bin = convert(nearest(clamp_unit(brightness) * (job.depth - 1)), int32)
            store(scratch.offsets + x, load(scratch.nodes + x) + nearest_bin * size)
        _accumulate(job, scratch, scratch.histogram, count, cell)
    for node in range(columns):
        blurred = scratch.blurred + node * job.depth * size
        _blur(scratch.histogram + node * spacing, size, 0, blurred, job.depth * size)
    return faults


@routine
def _blur(rows: Doubles, step: int, first: int, out: Doubles, count: int) -> None:
    """Seven taps, `step` apart. They start at number `first`, and go round."""
    a = rows + first * step
    b, c = rows + (first + 1) % TAPS * step, rows + (first + 2) % TAPS * step
    d, e = rows + (first + 3) % TAPS * step, rows + (first + 4) % TAPS * step
    f, g = rows + (first + 5) % TAPS * step, rows + (first + 6) % TAPS * step
    for i in range(0, count, LANES):
        near, middle = load(c + i) + load(e + i), load(b + i) + load(f + i)
        far = load(a + i) + load(g + i)
        store(out + i, load(d + i) + near * (1 / 8) + middle * (1 / 27) + far * (1 / 64))


@inline
def _solve_row(job: Job, scratch: Scratch, tile: Tile, row: int) -> None:
    systems = (tile.right - tile.left) * job.depth
    outputs, terms = job.outputs, job.source.colours + 1
    node = (tile.image * job.rows + row) * job.columns + tile.left
    maps = job.maps + node * job.depth * outputs * terms
    prior = scratch.priors + tile.image * outputs * SIZE
    for first in range(0, systems, LANES):
        store(scratch.offsets, minimum(iota() + first, systems - 1) * job.system_size)
        solve(
            scratch.blurred, scratch.offsets, outputs, prior, job.regularization, scratch.solutions
        )
        for output in range(outputs):
            for term in range(terms):
                column = term if term < terms - 1 else SIZE - 1
                solved = scratch.solutions + (output * SIZE + column) * LANES
                for lane in range(min(LANES, systems - first)):
                    maps[((first + lane) * outputs + output) * terms + term] = solved[lane]
