"""The splat of guided upsampling's fit: adding each pixel's moments to its node and bin."""

import numpy as np
from numba import float32, float64, int32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.bgu_fit.layout import RADIUS, Job, Scratch
from kernels_cpu.rows.borders import next_run
from kernels_cpu.rows.common import clamp_unit, clear, luma, span
from kernels_cpu.rows.holes import check_weights, clear_holes
from kernels_cpu.rows.pixels import read_row
from kernels_cpu.rows.solve import SIZE
from kernels_cpu.runtime.tiles import Tile
from kernels_cpu.simd import (
    LANES,
    Doubles,
    convert,
    iota,
    keep_rolled,
    load,
    load_lanes,
    maximum,
    minimum,
    nearest,
    store,
    store_pixels,
    uniform,
    where_less,
)
from refimpl.bgu_fit import LUMA

# Adding to a system must wait for the last addition to it, so a band's pixels take several in turn.
_SYSTEMS_IN_TURN = 4


@routine
def sum_bands(job: Job, scratch: Scratch, tile: Tile) -> None:
    """Sum all the pixels of each band. The bands are fixed, so threads cannot change the order."""
    width, piece, size = job.source.width, job.pitch - 2 * LANES, job.system_size
    for x in range(piece):
        scratch.offsets[x] = x % _SYSTEMS_IN_TURN * size
    for band in range(tile.top, tile.bottom):
        clear(scratch.histogram, _SYSTEMS_IN_TURN * size)
        for y in range(band * job.band_rows, min((band + 1) * job.band_rows, job.source.height)):
            for left in range(0, width, piece):
                count = min(piece, width - left)
                _read(job, scratch, tile.image, y, left, count, 1)
                _add_pixels(job, scratch, 0, count, 1)
        total = scratch.band_sums + (tile.image * job.bands + band) * size
        add_systems(scratch.histogram, _SYSTEMS_IN_TURN, size, total)


@routine
def add_systems(systems: Doubles, count: int, size: int, out: Doubles) -> None:
    for i in range(0, size, SIZE):
        total = load_lanes(systems + i, SIZE)
        for system in range(1, count):
            total += load_lanes(systems + system * size + i, SIZE)
        store(out + i, total)


@inline
def _columns_of(job: Job, tile: Tile) -> tuple[int, int, int]:
    """Where a tile's cells start, with their margin, and which of the columns are in the image."""
    start = (tile.left - RADIUS) * job.cell - job.cell // 2
    stop = (tile.right + RADIUS) * job.cell - job.cell // 2
    return start, max(start, 0), min(stop, job.source.width)


@routine
def prepare_histogram(job: Job, scratch: Scratch, tile: Tile) -> None:
    """Empty it, and find the node of each column."""
    clear(scratch.histogram, (tile.right - tile.left + 2 * RADIUS) * job.depth * job.system_size)
    start, left, right = _columns_of(job, tile)
    node, inside = divmod(left - start, job.cell)
    for x in range(right - left):
        scratch.nodes[x] = node * job.depth * job.system_size
        node, inside = (node + 1, 0) if inside + 1 == job.cell else (node, inside + 1)


@routine
def splat(job: Job, scratch: Scratch, tile: Tile, row: int) -> tuple[int, int, int]:
    """Add a row of cells to the histogram. Return the faults, and where its bins start and stop."""
    start, left, right = _columns_of(job, tile)
    nodes, count, size = tile.right - tile.left + 2 * RADIUS, right - left, job.system_size
    lowest, highest = uniform(job.depth - 1), uniform(0)
    top = row * job.cell - job.cell // 2  # A cell is centred on its node.
    y, faults = top, 0
    while y < top + job.cell:
        run = next_run(y, top + job.cell, job.source.height, 1)
        faults |= _read(job, scratch, tile.image, run.start, left, count, run.repeats)
        for x in range(0, count, LANES):
            brightness = luma(scratch.source + x, job.pitch, job.source.colours, LUMA)
            bins = nearest(clamp_unit(brightness) * (job.depth - 1))
            store(scratch.offsets + x, load(scratch.nodes + x) + convert(bins, int32) * size)
            # `minimum` and `maximum` pass over NaN, and so over the lanes past the row's end.
            bins = where_less(convert(iota(), float32), count - x, bins, np.nan)
            lowest, highest = minimum(bins, lowest), maximum(bins, highest)
        # Neighbours mostly go to the same system. Taking one from each cell in turn avoids a wait.
        turns = min(job.cell, count)
        for turn in range(turns):
            _add_pixels(job, scratch, (start - left + turn) % turns, count, job.cell)
        _add_copies(job, scratch, 0, 0, left - start)
        _add_copies(job, scratch, count - 1, right - start, nodes * job.cell)
        y += run.repeats
    first_bin, last_bin = span(lowest, highest)
    return faults, first_bin, last_bin + 1


@routine
def _add_pixels(job: Job, scratch: Scratch, x: int, stop: int, step: int) -> None:
    while x < stop:
        _add_pixel(job, scratch, x, scratch.histogram + scratch.offsets[x], 1.0)
        x += step


@routine
def _add_copies(job: Job, scratch: Scratch, x: int, start: int, stop: int) -> None:
    """Add the edge pixel x in place of the cells' columns from `start` to `stop`."""
    in_node = scratch.histogram + (scratch.offsets[x] - scratch.nodes[x])
    while start < stop:
        node = start // job.cell
        copies = min(stop, (node + 1) * job.cell) - start
        _add_pixel(job, scratch, x, in_node + node * job.depth * job.system_size, float(copies))
        start += copies


@inline
def _add_pixel(job: Job, scratch: Scratch, x: int, system: Doubles, times: float) -> None:
    pixel, factors = load_lanes(scratch.pixels + SIZE * x, SIZE) * times, scratch.factors + x
    for column in range(SIZE):
        sums = system + column * SIZE
        store(sums, load_lanes(sums, SIZE) + pixel * factors[column * job.pitch])
    for column in range(SIZE, SIZE + job.outputs):
        keep_rolled()
        sums = system + column * SIZE
        store(sums, load_lanes(sums, SIZE) + pixel * factors[column * job.pitch])


@routine
def _read(job: Job, scratch: Scratch, image: int, y: int, left: int, count: int, times: int) -> int:
    """Read a row of each input, and lay out p and the factors. Each pixel counts so many times."""
    pitch, ones, zeros = job.pitch, uniform(1), uniform(0)
    faults = read_row(job.source, image, y, left, count, scratch.source, pitch)
    faults |= read_row(job.target, image, y, left, count, scratch.target, pitch)
    if job.weighted:
        # A bad value in the source or the target is no fault where the weight is 0.
        weights, suspected = scratch.weights, faults
        faults = read_row(job.weights, image, y, left, count, weights, pitch)
        faults |= check_weights(job.weights, weights, count)
        for inputs, planes in ((job.source, scratch.source), (job.target, scratch.target)):
            faults |= clear_holes(inputs, planes, pitch, weights, count, suspected & inputs.fault)
    for x in range(0, count, LANES):
        keep_rolled()
        red, green, blue = load(scratch.source + x), zeros, zeros
        if job.source.colours == 3:
            green, blue = load(scratch.source + pitch + x), load(scratch.source + 2 * pitch + x)
        pixel = (red, green, blue, ones)
        store_pixels(scratch.pixels + SIZE * x, pixel)
        weight = convert(load(scratch.weights + x) if job.weighted else ones, float64) * times
        for term in range(SIZE):
            store(scratch.factors + term * pitch + x, convert(pixel[term], float64) * weight)
        for output in range(job.outputs):
            keep_rolled()
            value = convert(load(scratch.target + output * pitch + x), float64)
            store(scratch.factors + (SIZE + output) * pitch + x, value * weight)
    return faults
